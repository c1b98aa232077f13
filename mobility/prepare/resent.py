"""Trips that were sent twice: those that share an id, and those of a file that repeats another's rows.

Other equal rows can be real, where times and places are rounded.
"""

from collections import Counter, defaultdict
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from .duplicates import FILE_RANK, IS_REPEAT, WAS_REPEAT, Ledger

_SAME = ["started_at", "finished_at", *(f"{e}_{c}" for e in ("origin", "destination") for c in ("id", "lon", "lat"))]
_DERIVED = ["file_id", FILE_RANK, "start_day", "hour_of_week", "shard", "trip_id"]
_LEAST_REPEATED = 0.9  # a file may come again with a few rows corrected
Pair = tuple[int, int]  # two files' ids, the lower first


def set_resent_aside(ledger: Ledger, has_ids: bool) -> dict[str, Any]:
    """Returns what the next increment needs, above all the pairs of files of which one repeats the other."""
    increment = ledger.run.increment
    earlier = increment.record.facts if increment.record and not increment.is_full else {}
    has_ids = has_ids or earlier.get("has_ids", False)
    pairs = [(a, b) for a, b in earlier.get("resent", ()) if not {a, b} & increment.stale]
    if likely := _likely_pairs(ledger):
        pairs += _repeating(ledger, likely)
    paired = {file_id for pair in pairs for file_id in pair}
    files_on = Counter(day for file_id, day in ledger.file_days if file_id in paired)
    days = ledger.days_with_repeats | {day for day, files in files_on.items() if files > 1}
    if has_ids and ledger.file_days:
        ids = ledger.rows_of({day for _, day in ledger.file_days}).where(F.col("trip_id").isNotNull())
        repeated = ids.groupBy("start_day", "trip_id").count().where(F.col("count") > 1)
        days |= {row[0] for row in repeated.select("start_day").distinct().collect()}
    ledger.settle(days, partial(_flag, has_ids, _earlier_partners(ledger, pairs) if pairs and days else None))
    return {"resent": sorted(pairs), "has_ids": has_ids}


def _flag(has_ids: bool, pairs: DataFrame | None, trips: DataFrame) -> DataFrame:
    """Of the copies of a trip, the one in the file whose name sorts first is kept."""
    ties = [name for name in trips.columns if name not in (*_SAME, *_DERIVED, WAS_REPEAT)] + [WAS_REPEAT]
    repeat = F.lit(False)
    if has_ids:
        same_id = Window.partitionBy("start_day", "trip_id").orderBy(FILE_RANK, F.xxhash64(*_SAME), *ties)
        repeat = F.col("trip_id").isNotNull() & (F.row_number().over(same_id) > 1)
    if pairs is None:
        return trips.withColumn(IS_REPEAT, repeat)
    # A file's second equal row matches only the other's second. Windows, unlike large joins, can spill on Sail.
    trips = _keyed(trips).join(F.broadcast(pairs), "file_id", "left")
    trips = trips.withColumn("_nth", F.row_number().over(Window.partitionBy("file_id", "_key").orderBy(*ties)))
    holders = F.collect_list("file_id").over(Window.partitionBy("_key", "_nth"))
    trips = trips.withColumn("_holders", holders)
    copied = F.coalesce(F.arrays_overlap("_holders", "_repeats"), F.lit(False))
    return trips.withColumn(IS_REPEAT, repeat | copied).drop("_holders", "_repeats")


def _likely_pairs(ledger: Ledger) -> list[Pair]:
    """A cheap first test. On most of their shared days, one file's first or last trip must be in the other."""
    days_of, new = defaultdict[int, set](set), ledger.run.increment.new
    for file_id, day in ledger.file_days:
        days_of[file_id].add(day)
    shared = {day for day, files in Counter(day for _, day in ledger.file_days).items() if files > 1}
    if not shared or not new:
        return []
    rows = ledger.rows_of(shared).select("file_id", "start_day", "started_at", "finished_at", "origin_id", "origin_lon")
    edges = _spans(rows).select(
        F.col("_other").alias("_edge_of"), F.explode(F.array("_first", "_last")).alias("started_at")
    )
    at_edges = rows.join(
        F.broadcast(ledger.run.engine.saved(edges)), "started_at", "inner"
    )  # saved, so Sail knows its size
    at_edges = ledger.run.engine.saved(at_edges.withColumn("_key", F.xxhash64(*rows.columns[2:])))
    own = at_edges.where(F.col("file_id") == F.col("_edge_of")).select("_edge_of", "_key").distinct()
    found = at_edges.join(own, ["_edge_of", "_key"], "inner").where(F.col("file_id") != F.col("_edge_of"))
    hits = defaultdict(set)
    for a, b, day in found.select("file_id", "_edge_of", "start_day").distinct().collect():
        hits[min(a, b), max(a, b)].add(day)

    def weight(pair: Pair, days: set) -> int:
        return sum(min(ledger.file_days[file_id, day] for file_id in pair) for day in days)

    return [
        pair
        for pair, days in hits.items()
        if new.intersection(pair) and 2 * weight(pair, days) >= weight(pair, days_of[pair[0]] & days_of[pair[1]])
    ]


def _repeating(ledger: Ledger, likely: list[Pair]) -> list[Pair]:
    """Those in which one file has nearly all of the other's trips, over the hours of each day that both cover."""
    first, second = zip(*likely, strict=True)
    pairs = ledger.run.engine.from_arrow(pa.table({"file_id": first + second, "_other": second + first}))
    files = {*first, *second}
    files_on = Counter(day for file_id, day in ledger.file_days if file_id in files)
    rows = ledger.rows_of({day for day, count in files_on.items() if count > 1}).where(F.col("file_id").isin(*files))
    spans = ledger.run.engine.saved(_spans(rows).join(pairs, "_other", "inner"))
    within = rows.select("file_id", "start_day", "started_at").join(
        F.broadcast(spans), ["file_id", "start_day"], "inner"
    )
    within = within.where(F.col("started_at").between(F.col("_first"), F.col("_last")))
    counted = (
        within.groupBy("file_id", "_other").agg(F.count("*"), F.min("started_at") == F.max("started_at")).collect()
    )
    sizes = defaultdict[Pair, tuple[int, bool]](lambda: (0, True), {(a, b): (n, once) for a, b, n, once in counted})
    copies = _keyed(rows).groupBy("_key", "file_id").agg(F.count("*").alias("n"))
    holders = copies.groupBy("_key").agg(F.collect_list(F.struct("file_id", "n")).alias("all")).where(F.size("all") > 1)
    both = holders.select("all", F.explode("all").alias("a")).select("a", F.explode("all").alias("b"))
    both = both.select(
        F.col("a.file_id").alias("one"), F.col("b.file_id").alias("other"), F.least("a.n", "b.n").alias("n")
    )
    found = []
    for a, b, matched in both.groupBy("one", "other").agg(F.sum("n")).collect():
        counts, at_one_instant = zip(sizes[a, b], sizes[b, a], strict=True)
        # Files that only meet at one rounded time must agree on all of it.
        if (a, b) in likely and matched >= _LEAST_REPEATED * (max if all(at_one_instant) else min)(counts):
            found.append((a, b))
    return found


def _spans(rows: DataFrame) -> DataFrame:
    spans = rows.groupBy(F.col("file_id").alias("_other"), "start_day")
    return spans.agg(F.min("started_at").alias("_first"), F.max("started_at").alias("_last"))


def _keyed(rows: DataFrame) -> DataFrame:
    """Rows with different ids never match."""
    return rows.withColumn("_key", F.xxhash64(*_SAME, "trip_id"))


def _earlier_partners(ledger: Ledger, pairs: list[Pair]) -> DataFrame:
    """For each file, those that it `_repeats`."""
    rank = {file_id: rank for rank, file_id in enumerate(ledger.run.increment.names)}
    first, second = zip(*(sorted(pair, key=rank.__getitem__) for pair in pairs), strict=True)
    ordered = ledger.run.engine.from_arrow(pa.table({"file_id": second, "_other": first}))
    return ledger.run.engine.saved(ordered.groupBy("file_id").agg(F.collect_list("_other").alias("_repeats")))
