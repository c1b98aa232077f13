"""Times the destination task on resampled trips. They yield timings only, never accuracy.

python benchmarks/trips_scale.py resample conf/nyc.yaml 70000000 FOLDER
python benchmarks/trips_scale.py prepare conf/nyc.yaml FOLDER
python benchmarks/trips_scale.py train conf/nyc.yaml FOLDER [key=value ...]
"""

import json
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import mobility
from mobility.clock import DAY_S, HOUR_S
from mobility.geometry import METRES_PER_DEGREE

WEEKS, WEEK_S = 26, 7 * DAY_S
FIRST_MONDAY_S = int(np.datetime64("2015-01-05", "s").astype(int))
JITTER_M, JITTER_S = 30, HOUR_S


def resample(config: str, count: str, folder: str) -> None:
    """Draw raw trips, faults and all, into half a year. Each keeps about its place and time of week."""
    source = pq.read_table(mobility.open(config).config.input.trips).to_pandas()
    started_s, finished_s = (
        source[f"{end}_datetime"].to_numpy("datetime64[s]").astype(int) for end in ("pickup", "dropoff")
    )
    random = np.random.default_rng(0)
    (Path(folder) / "resampled").mkdir(parents=True)
    for week, size in enumerate(np.diff(np.linspace(0, int(count), WEEKS + 1).astype(int))):
        rows = random.integers(len(source), size=size)
        into_week_s = (started_s[rows] - FIRST_MONDAY_S + random.normal(0, JITTER_S, size).astype(int)) % WEEK_S
        order = np.argsort(into_week_s)
        rows, start_s = rows[order], FIRST_MONDAY_S + week * WEEK_S + into_week_s[order]
        columns = {
            "tpep_pickup_datetime": start_s.astype("datetime64[s]"),
            "tpep_dropoff_datetime": (start_s + finished_s[rows] - started_s[rows]).astype("datetime64[s]"),
        }
        for name in (f"{end}_{axis}" for end in ("pickup", "dropoff") for axis in ("longitude", "latitude")):
            degrees = source[name].to_numpy()[rows]
            columns[name] = degrees + (degrees != 0) * random.normal(0, JITTER_M / METRES_PER_DEGREE, size)
        pq.write_table(pa.table(columns), Path(folder) / "resampled" / f"week-{week:02}.parquet", use_dictionary=False)


def measure(command: str, config: str, folder: str, *overrides: str) -> None:
    """Run the real command, and report its wall time and the peak memory of all its processes together."""
    workspace = Path(folder) / "workspace"
    if command == "prepare":
        shutil.rmtree(workspace, ignore_errors=True)
    settings = [f"input.trips={Path(folder) / 'resampled'}", f"workspace={workspace}", "input.synthetic=true"]
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-m", "mobility", command, config, *settings, *overrides], stdout=subprocess.DEVNULL
    )
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
        time.sleep(0.5)
    if process.returncode:
        sys.exit(process.returncode)
    figures = {"seconds": round(time.perf_counter() - started), "peak_gb": round(peak / 1e9, 1)}
    if command == "train":
        figures["training_s"] = round(json.loads((workspace / "metrics.json").read_text())["training_s"])
    print(json.dumps(figures))


if __name__ == "__main__":
    if len(sys.argv) < 4 or sys.argv[1] not in ("resample", "prepare", "train"):
        sys.exit(__doc__)
    resample(*sys.argv[2:]) if sys.argv[1] == "resample" else measure(*sys.argv[1:])
