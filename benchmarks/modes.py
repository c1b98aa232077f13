"""The mode rules against the labels of GeoLife's participants. Folds 1 and 2 were looked at while the rules were
written, and folds 3 and 4 are held out.

python benchmarks/modes.py GEOLIFE_FOLDER FOLD ...
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from mobility.core.clock import INSTANT
from mobility.core.geometry import distance_m
from mobility.prepare.modes import modes_of
from mobility.prepare.settings import Preparation
from mobility.prepare.trace_trips import cut_fixes
from mobility.sources.rows import REASON

MODES = np.array(["walk", "bike", "motorised"])
LABELLED_SHARE = 0.8  # of a whole trip's length
SETTINGS = Preparation(timezone="Asia/Shanghai", input={"fixes": "."})


def fixes_of(folder: Path, user: str) -> pa.Table:
    rows = pq.read_table(folder / "fixes", filters=[("user_id", "=", user)])
    columns = {"user_id": rows["user_id"], "time": rows["time"].cast(INSTANT)}
    columns |= {axis: rows[axis].cast(pa.float64()) for axis in ("lon", "lat")}
    return pa.table(columns | {"accuracy_m": pa.nulls(len(rows), "double"), REASON: pa.nulls(len(rows), "string")})


def judged(fixes: pa.Table, segments: pd.DataFrame, every_s: int) -> dict[str, pd.DataFrame]:
    """One person's labelled stretches, and their whole trips by the label that covers most of the length."""
    seconds = np.asarray(fixes["time"].cast(pa.int64())) // 1_000_000
    cut = cut_fixes(fixes.take(np.unique(seconds // every_s, return_index=True)[1]), SETTINGS)
    time, lon, lat = (column[: cut.kept.bounds[-1]] for column in cut.kept.arrays[1:])
    start, end = (pd.to_datetime(segments[name]).dt.as_unit("us").astype("int64") for name in ("start", "end"))
    first, last = np.searchsorted(time, start, side="right"), np.searchsorted(time, end) - 1
    truth = segments["mode"].where(segments["mode"].isin(MODES), "motorised").to_numpy()
    stretches = pd.DataFrame({"truth": truth, "found": modes_of(time, lon, lat, first, last).to_pylist()})

    label = np.full(len(time), "", object)  # of the step that ends at each fix
    for a, b, mode in zip(first, last, truth, strict=True):
        label[a + 1 : b + 1] = mode
    step_m = np.r_[0, distance_m(lon[:-1], lat[:-1], lon[1:], lat[1:])]
    along = np.cumsum([step_m * (label == mode) for mode in MODES] + [step_m], axis=1)
    trips, first = cut.found[1]
    metres = along[:, np.searchsorted(time, trips["finished_at"].cast(pa.int64()))] - along[:, first]
    is_labelled = np.asarray(trips["reason"].is_null()) & (metres[:-1].sum(axis=0) > LABELLED_SHARE * metres[-1])
    whole = pd.DataFrame({"truth": MODES[metres[:-1].argmax(axis=0)], "found": trips["mode"].to_pylist()})
    return {"stretches": stretches, "whole trips": whole[is_labelled]}


def main(folder: str, *folds: str) -> None:
    segments = pd.read_csv(Path(folder, "mode_segments.csv"), dtype=str)
    results: dict[tuple[int, str], list[pd.DataFrame]] = {}
    for user, own in segments[segments["test_fold"].isin(folds)].groupby("user_id"):
        fixes = fixes_of(Path(folder), user)
        for every_s in (1, 60, 240):
            for kind, rows in judged(fixes, own, every_s).items():
                results.setdefault((every_s, kind), []).append(rows)
    for (every_s, kind), parts in results.items():
        rows = pd.concat(parts, ignore_index=True)
        right, given = rows["truth"] == rows["found"], rows["found"].notna()
        recalls = ", ".join(f"{mode} {share:.1%}" for mode, share in right[given].groupby(rows["truth"]).mean().items())
        print(
            f"{len(rows):,} {kind}, fixes at least {every_s} s apart: {right.mean():.1%} right; "
            f"{1 - given.mean():.1%} have no mode, and of the rest {right[given].mean():.1%} are right ({recalls})"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
