"""Ready-made counts in a request, checked as `prepare` checks those in files."""

from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ...core.clock import epoch_seconds
from ...errors import MobilityError
from ...prepare.coverage import Coverage, Feed, coverage_of_counts
from ...prepare.demand_tables import VALUES, keys_of
from ...sources.counts import conflict
from ...sources.values import to_numpy
from .forecaster import Problem


def counts_and_coverage(rows: pa.Table, problem: Problem, timezone: str, as_of_s: int) -> tuple[pa.Table, Coverage]:
    """Rows that add up to the model's counts, and the steps that they cover."""
    values = [name for name in VALUES if name in rows.column_names]
    if not set(problem.columns) <= set(values) and (problem.of_pairs or values != ["trips"]):
        needed = ", ".join(["time", *keys_of(problem.columns), *problem.columns])
        raise MobilityError(f"This model needs trips, or counts with {needed}. The input has only {', '.join(values)}.")
    if as_of_s:
        rows = rows.filter(epoch_seconds(rows["time"]) < as_of_s)
    rows = _without_repeats(rows, values, timezone)
    trips = to_numpy(rows[values[0]])
    step, times_s = pd.factorize(epoch_seconds(rows["time"])[given := ~np.isnan(trips)])
    if not len(times_s):
        raise MobilityError(f"The input has no counts{' before as_of' * bool(as_of_s)}.")
    feed = Feed(times_s, np.bincount(step), np.bincount(step, trips[given]), times_s)
    if values == ["trips"] and not problem.of_pairs:
        ends, none = {"departures": "origin_id", "arrivals": "destination_id"}, np.zeros(len(rows))
        rows = pa.concat_tables(
            pa.table(
                {"time": rows["time"], "region_id": rows[ends[own]], **{n: trips if n == own else none for n in ends}}
            )
            for own in ends
        )
    rows = rows.select(["time", *keys_of(problem.columns), *problem.columns])
    return rows, coverage_of_counts(feed, problem.step_s, timezone, as_of_s)


def _without_repeats(rows: pa.Table, values: list[str], timezone: str) -> pa.Table:
    same, key = ["time", *keys_of(values)], np.zeros(len(rows), np.int64)
    for coded in (pc.dictionary_encode(rows[name].combine_chunks()) for name in same):
        key = key * len(coded.dictionary) + np.asarray(coded.indices)
    if pd.Index(key).is_unique:
        return rows
    frame = rows.select(values).to_pandas().assign(key=key).drop_duplicates()
    counted = frame[frame[values].sum(axis=1) > 0]
    for at in counted.index[counted["key"].duplicated()][:1]:
        time, *names = (rows[name][at].as_py() for name in same)
        raise conflict("The input", time.astimezone(ZoneInfo(timezone)), names)
    return rows.take(frame.sort_values(values, ascending=False).drop_duplicates("key").index.to_numpy())
