"""GeoLife's fixes to people's trips, beside trackintel 1.4.2: time and agreement.

python benchmarks/trace_trips.py FIXES_PARQUET_FOLDER SCRATCH PYTHON_WITH_TRACKINTEL [FILES]

trackintel runs as one process per core, each on its share of the first FILES files. All eight take it some minutes.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import mobility
from mobility.core.geometry import distance_m

SAME_PLACE_M, SAME_TIME = 200, pd.Timedelta(minutes=5)


def timed(name: str, *commands: list[object]) -> tuple[float, float]:
    """Seconds by the clock and of CPU, for commands that run side by side."""
    before, started = sum(os.times()[2:4]), time.perf_counter()
    for process in [subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) for command in commands]:
        if process.wait():
            raise SystemExit(f"{name} failed.")
    wall_s, cpu_s = time.perf_counter() - started, sum(os.times()[2:4]) - before
    print(f"{name}: {wall_s:.1f} s, {cpu_s:.1f} s of CPU", flush=True)
    return wall_s, cpu_s


def matched(trips: pd.DataFrame, others: pd.DataFrame) -> pd.Series:
    """Whether the other side has a trip of that person that arrives at about that time, between the same places."""
    pairs = pd.merge_asof(
        *(rows.sort_values("arrived") for rows in (trips, others)),
        on="arrived",
        by="user_id",
        direction="nearest",
        tolerance=SAME_TIME,
        suffixes=("", "_other"),
    )
    ends = (
        [f"{end}_{axis}{side}" for side in ("", "_other") for axis in ("lon", "lat")]
        for end in ("origin", "destination")
    )
    return pd.concat([distance_m(*(pairs[name] for name in end)) < SAME_PLACE_M for end in ends], axis=1).all(axis=1)


def agreement(ours: pd.DataFrame, theirs: pd.DataFrame) -> str:
    ours = ours.assign(arrived=ours["finished_at"].dt.as_unit("us"))
    whole = theirs.dropna(subset=["origin_at", "destination_at"])
    whole = whole.assign(arrived=whole["destination_at"].dt.as_unit("us").dt.tz_convert("UTC"))
    return (
        f"we have {matched(whole, ours).mean():.1%} of trackintel's {len(whole):,} trips between two stays (it has "
        f"{len(theirs) - len(whole):,} more with an unknown end); it has {matched(ours, whole).mean():.1%} of our "
        f"{len(ours):,}"
    )


def main(fixes: str, scratch: str, peer_python: str, count: str = "8") -> None:
    folder, cores = Path(scratch, "trace-trips"), os.cpu_count() or 1
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "fixes").mkdir(parents=True)
    for part in sorted(Path(fixes).glob("*.parquet"))[: int(count)]:
        rows = pq.read_table(part, columns=["user_id", "time", "lon", "lat"])
        rows = rows.cast(pa.schema([*list(rows.schema)[:2], ("lon", "double"), ("lat", "double")]))
        # trackintel refuses a whole data set for one impossible position.
        pq.write_table(rows.filter(pc.abs(pc.field("lat")) <= 90), folder / "fixes" / part.name)
    files = sorted((folder / "fixes").iterdir())
    (config := folder / "geolife.yaml").write_text("{timezone: Asia/Shanghai, input: {fixes: fixes}}")

    def prepare(name: str, *overrides: str) -> tuple[tuple[float, float], pd.DataFrame]:
        settings = f"workspace={folder / name}", *overrides
        took = timed(name, [sys.executable, Path(__file__).parent / "parts.py", "trips", config, *settings])
        return took, mobility.open(config, *settings).table("trips")

    prepare("compiling")
    _, as_theirs = prepare("paper", "stays.method=paper", "clean.max_speed_kmh=null", "trips.max_speed_kmh=null")
    ours, by_default = prepare("default")
    outs = [folder / f"trackintel-{core}.parquet" for core in range(min(cores, len(files)))]
    peer = peer_python, Path(__file__).parent / "peers.py", "trips"
    theirs = timed("trackintel", *([*peer, out, *files[core::cores]] for core, out in enumerate(outs)))
    print(f"trackintel takes {theirs[0] / ours[0]:.1f}x our time, and {theirs[1] / ours[1]:.1f}x our CPU")
    found = pd.concat(map(pd.read_parquet, outs))
    print(f"stays.method=paper: {agreement(as_theirs, found)}\nBy default: {agreement(by_default, found)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
