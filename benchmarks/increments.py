"""One more day on top of many, beside the full run: whole processes, on synthetic fixes and trips.

python benchmarks/increments.py FOLDER --rows 1000000 --days 180
"""

import argparse
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import yaml
from measure import measure

from mobility.sources.synthetic.city import TIMEZONE, City
from mobility.sources.synthetic.people import simulate_people
from mobility.sources.synthetic.trips import simulate_trips

FACTS_ONLY = """
import sys, mobility
from mobility.prepare.runner import StageRunner
project = mobility.open(sys.argv[1])
with project.workspace.locked():
    StageRunner(project.task.stages(project.config)[:1], project.config, project.workspace).run()
"""
TIMES = ("time", "started_at", "finished_at")


def one_week(kind: str, rows: int) -> list[pa.Table]:
    """Seven days of about `rows` each, as jittered copies of a small simulation."""
    small = simulate_people(City(), 100, 7).fixes if kind == "fixes" else simulate_trips(7)
    times, random = [name for name in TIMES if name in small], np.random.default_rng(0)
    small = small.assign(**{name: pd.to_datetime(small[name]).dt.as_unit("us") for name in times})
    small = small.sort_values(times[0])
    copies, day = max(round(7 * rows / len(small)), 1), (small[times[0]] - small[times[0]].min().floor("D")).dt.days
    week = []
    for number in range(7):
        own = small[day == number]
        big = pa.Table.from_pandas(own, preserve_index=False).take(np.arange(len(own)).repeat(copies))
        columns = dict(zip(big.column_names, big.columns, strict=True))
        for name in (name for name in columns if name.endswith(("lon", "lat"))):
            degrees = columns[name].to_numpy()
            columns[name] = (degrees + (degrees != 0) * random.normal(0, 1e-4, len(big))).astype(np.float32)
        if kind == "fixes":
            people = own["user_id"].str[-3:].astype(int).to_numpy()[:, None] * copies + np.arange(copies)
            columns["user_id"] = people.ravel().astype(np.int32)
        week.append(pa.table(columns))
    return week


def write_day(week: list[pa.Table], day: int, folder: Path) -> int:
    rows, later = week[day % 7], pa.scalar(pd.Timedelta(weeks=day // 7), pa.duration("us"))
    rows = pa.table({name: pc.add(rows[name], later) if name in TIMES else rows[name] for name in rows.column_names})
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(rows, folder / f"{day:05}.parquet", **plain)
    return len(rows)


def time_one(kind: str, week: list[pa.Table], days: int, folder: Path, with_derived: bool) -> str:
    (inbox := folder / kind).mkdir()
    total = sum(write_day(week, day, inbox) for day in range(days))
    config = folder / "daily.yaml"
    config.write_text(yaml.safe_dump({"timezone": TIMEZONE, "input": {kind: kind, "synthetic": True}}))
    quiet = {"stderr": subprocess.DEVNULL}
    full_s, full_gb = measure(sys.executable, "-c", FACTS_ONLY, config, **quiet)
    more = []
    for day in range(days, days + 3):
        write_day(week, day, inbox)
        more.append(measure(sys.executable, "-c", FACTS_ONLY, config, **quiet)[0])
    one_s = statistics.median(more)
    derived = (
        f"{measure(sys.executable, '-m', 'mobility', 'prepare', config, **quiet)[0]:.1f} s" if with_derived else ""
    )
    full = f"{full_s:.1f} s, {full_gb:.1f} GB"
    return f"| {kind} | {days:,} | {total:,} | {full} | {one_s:.1f} s | 1/{full_s / one_s:.1f} | {derived} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for scratch files, which are removed")
    parser.add_argument("--rows", type=int, default=1_000_000, help="a day")
    parser.add_argument("--days", type=int, nargs="+", default=[180, 1800])
    parser.add_argument("--kinds", nargs="+", default=["fixes", "trips"], choices=["fixes", "trips"])
    parser.add_argument("--facts-only", action="store_true", help="leave out the derived tables")
    given = parser.parse_args()
    print(
        "| Input | Days | Rows | Facts, in full | Facts, one more day | Share | Derived tables |\n" + "|---" * 7 + "|"
    )
    for kind in given.kinds:
        week = one_week(kind, given.rows)
        for days in given.days:
            (folder := given.folder / f"{kind}-{days}").mkdir(parents=True)
            try:
                print(time_one(kind, week, days, folder, not given.facts_only), flush=True)
            finally:
                shutil.rmtree(folder)


if __name__ == "__main__":
    main()
