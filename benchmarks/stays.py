"""GeoLife's .plt files to stays, beside trackintel 1.4.2: time, memory and agreement.

python benchmarks/stays.py FIXES_PARQUET_FOLDER SCRATCH_FOLDER PYTHON_WITH_TRACKINTEL [JOBS ...]
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from measure import measure

import mobility

PREAMBLE = b"Geolife trajectory\nWGS 84\nAltitude is in Feet\nReserved 3\n0,2,255,My Track,0,0,2,8421376\n0\n"
HERE = Path(__file__).parent


def write_plt_tree(fixes: Path, tree: Path) -> None:
    """A new file after two silent hours, which gives about as many files as the original has."""
    for part in sorted(fixes.glob("*.parquet")):
        rows = pq.read_table(part)
        # trackintel refuses a whole data set for one impossible position.
        rows = rows.filter(pc.less_equal(pc.abs(rows["lat"].cast(pa.float64())), 90))
        time = rows["time"].cast(pa.timestamp("s"))
        seconds, user = np.asarray(time.cast(pa.int64())), np.asarray(rows["user_id"])
        zeros = np.zeros(len(rows), int)
        columns = [rows["lat"], rows["lon"], zeros, zeros + 150, (seconds / 86400 + 25569).round(10)]
        lines = pa.table([*columns, time.cast(pa.date32()), time.cast(pa.time32("s"))], list("abcdefg"))
        starts = np.flatnonzero(np.r_[True, (np.abs(np.diff(seconds)) > 7200) | (user[1:] != user[:-1])])
        for start, end in zip(starts, [*starts[1:], len(rows)], strict=True):
            path = tree / user[start] / "Trajectory" / f"{seconds[start]}-{start}.plt"
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                file.write(PREAMBLE)
                pyarrow.csv.write_csv(lines[start:end], file, pyarrow.csv.WriteOptions(include_header=False))


def agreement(ours: pd.DataFrame, theirs: pd.DataFrame) -> str:
    def keys(stays: pd.DataFrame) -> set:
        return set(zip(stays["user_id"].astype(int), stays["started_at"], stays["finished_at"], strict=True))

    same = keys(ours) & keys(theirs)
    extra = ours[
        [
            key not in same
            for key in zip(ours["user_id"].astype(int), ours["started_at"], ours["finished_at"], strict=True)
        ]
    ]
    before_gap = (extra["finished_at"] == extra["last_seen_at"]).sum()
    return (
        f"{len(same):,} of trackintel's {len(theirs):,} stays ({len(same) / len(theirs):.2%}) have the same start "
        f"and end; we find {len(extra):,} others, {before_gap:,} of them just before a long gap"
    )


def main(fixes: str, scratch: str, peer_python: str, *jobs: str) -> None:
    tree, workspace, peer_stays = (Path(scratch, name) for name in ("plt", "workspace", "trackintel.parquet"))
    if not tree.exists():
        write_plt_tree(Path(fixes), tree)
    sizes = [len(path.read_bytes()) for path in tree.rglob("*.plt")]  # so that both sides find them cached
    print(f"{len(sizes):,} files, {sum(sizes) / 1e9:.2f} GB")
    shutil.rmtree(workspace, ignore_errors=True)
    config = Path(scratch, "stays.yaml")
    config.write_text("{timezone: Asia/Shanghai, workspace: workspace, input: {fixes: plt}}")
    our_stays = sys.executable, HERE / "parts.py", "stays", config
    ours, memory = measure(*our_stays)
    print(f"mobility: {ours:.1f} s, {memory:.1f} GB", flush=True)
    for count in jobs:
        theirs, memory = measure(peer_python, HERE / "peers.py", "stays", tree, peer_stays, count)
        print(f"trackintel, {count} job(s): {theirs:.1f} s, {memory:.1f} GB, {theirs / ours:.1f}x ours", flush=True)
    if jobs:
        measure(*our_stays, "stays.method=paper", "clean.max_speed_kmh=null", "clean.max_accuracy_m=null")
        print(agreement(mobility.open(config).table("stays"), pd.read_parquet(peer_stays)))


if __name__ == "__main__":
    main(*sys.argv[1:])
