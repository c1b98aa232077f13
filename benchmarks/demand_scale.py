"""Time and memory of the demand task on synthetic hourly counts, and how long one forecast takes.

python benchmarks/demand_scale.py FOLDER REGIONS...     each over 180 days, and then one day more
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from measure import measure

import mobility

DAYS, RECENT_DAYS, FIRST_DAY = 180, 28, pd.Timestamp("2024-01-01", tz="UTC")
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def write_days(folder: Path, regions: int, first: int, end: int) -> None:
    sizes, random = np.random.default_rng(0).lognormal(1, 1.2, regions), np.random.default_rng(first)
    time = pd.date_range(FIRST_DAY + pd.Timedelta(days=first), periods=24 * (end - first), freq="h")
    city = (1.1 - np.cos(2 * np.pi * time.hour / 24)) * np.where(time.weekday < 5, 1, 0.6)
    rates = np.outer(city * np.repeat(random.lognormal(0, 0.2, len(time) // 6), 6), sizes).ravel()
    ids = pd.Categorical.from_codes(np.tile(np.arange(regions), len(time)), [f"r{n}" for n in range(regions)])
    counts = {name: random.poisson(rates).astype(np.int32) for name in ("departures", "arrivals")}
    pd.DataFrame({"time": time.repeat(regions), "region_id": ids, **counts}).to_parquet(folder / f"{first:03}.parquet")


def run(folder: Path, regions: int) -> None:
    (files := folder / "counts").mkdir(parents=True)
    for first in range(0, DAYS, 10):
        write_days(files, regions, first, first + 10)
    config = folder / "demand.yaml"
    config.write_text(yaml.safe_dump({"timezone": "UTC", "input": {"counts": "counts", "synthetic": True}}))
    for command in ("prepare", "train", "report", "one more day", "score"):
        if command == "one more day":
            write_days(files, regions, DAYS, DAYS + 1)
        arguments = "prepare" if command == "one more day" else command, config
        before = sum(os.times()[2:4])
        seconds, peak = measure(sys.executable, "-m", "mobility", *arguments, **QUIET)
        cpu_s = sum(os.times()[2:4]) - before
        print(f"{regions:,} regions, {command}: {seconds:.1f} s, {cpu_s:.1f} s of CPU, {peak:.1f} GB", flush=True)
    model, since = mobility.open(config).model(), FIRST_DAY + pd.Timedelta(days=DAYS + 1 - RECENT_DAYS)
    recent, times = pd.read_parquet(files, filters=[("time", ">=", since)]).astype({"region_id": object}), []
    for _ in range(1 + 2000 // regions):
        started = time.perf_counter(), time.process_time()
        model.predict(recent)
        times.append((time.perf_counter() - started[0], time.process_time() - started[1]))
    wall_ms, cpu_ms = 1000 * np.median(times, axis=0)
    print(f"{regions:,} regions, 24 hours from {RECENT_DAYS} days of counts: {wall_ms:.0f} ms, {cpu_ms:.0f} ms of CPU")


if __name__ == "__main__":
    for size in sys.argv[2:]:
        run(Path(sys.argv[1], size), int(size))
