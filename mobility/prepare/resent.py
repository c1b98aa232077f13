"""Trips that were sent twice: those that share an id, and those of a file that repeats another's rows.

Other equal rows can be real, where times and places are rounded.
"""

from collections import Counter, defaultdict
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from .duplicates import FILE_RANK, IS_REPEAT, WAS_REPEAT, Ledger

_SAME = ["started_at", "finished_at", *(f"{e}_{c}" for e in ("origin", "destination") for c in ("id", "lon", "lat"))]
_LEAST_REPEATED = 0.9  # a file may come again with a few rows corrected
Pair = tuple[int, int]  # two files' ids, the lower first


def set_resent_aside(ledger: Ledger, has_ids: bool) -> list[Pair]:
    """Returns the pairs of files of which one repeats the other, for the next increment."""
    increment = ledger.run.increment
    earlier = increment.record.facts["resent"] if increment.record and not increment.is_full else []
    pairs = [(a, b) for a, b in earlier if not {a, b} & increment.stale]
    if likely := _likely_pairs(ledger):
        pairs += _repeating(ledger, likely)
    paired = {file_id for pair in pairs for file_id in pair}
    files_on = Counter(day for file_id, day in ledger.file_days if file_id in paired)
    days = ledger.days_with_repeats | {day for day, files in files_on.items() if files > 1}
    if has_ids and ledger.file_days:
        ids = ledger.rows_of({day for _, day in ledger.file_days}).where(F.col("trip_id").isNotNull())
        repeated = ids.groupBy("start_day", "trip_id").count().where(F.col("count") > 1)
        days |= {row[0] for row in repeated.select("start_day").distinct().collect()}
    ledger.settle(days, partial(flag_resent, pairs=_both_ways(ledger, pairs) if pairs else None))
    return sorted(pairs)


def flag_resent(trips: DataFrame, pairs: DataFrame | None) -> DataFrame:
    """Of the copies of a trip, the one in the file whose name sorts first is kept."""
    content = [name for name in trips.columns if name not in (FILE_RANK, WAS_REPEAT)]
    same_id = Window.partitionBy("start_day", "trip_id").orderBy(FILE_RANK, *content, WAS_REPEAT)
    repeat = F.col("trip_id").isNotNull() & (F.row_number().over(same_id) > 1)
    if pairs is None:
        return trips.withColumn(IS_REPEAT, repeat)
    trips = _numbered(trips, *content, WAS_REPEAT)
    later = _matches(trips, pairs, FILE_RANK).where(F.col(FILE_RANK) > F.col(f"_other{FILE_RANK}"))
    copies = later.select("file_id", "_key", "_nth", F.lit(True).alias("_copied")).distinct()
    return trips.join(copies, ["file_id", "_key", "_nth"], "left").withColumn(
        IS_REPEAT, repeat | F.col("_copied").isNotNull()
    )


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
    at_edges = rows.join(F.broadcast(edges), "started_at", "inner")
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
    pairs, files = _both_ways(ledger, likely), {file_id for pair in likely for file_id in pair}
    files_on = Counter(day for file_id, day in ledger.file_days if file_id in files)
    rows = ledger.rows_of({day for day, count in files_on.items() if count > 1}).where(F.col("file_id").isin(*files))
    within = rows.join(F.broadcast(pairs), "file_id", "inner").join(_spans(rows), ["_other", "start_day"], "inner")
    within = within.where(F.col("started_at").between(F.col("_first"), F.col("_last"))).groupBy("file_id", "_other")
    counted = within.agg(F.count("*"), F.min("started_at") == F.max("started_at")).collect()
    sizes = defaultdict[Pair, tuple[int, bool]](lambda: (0, True), {(a, b): (n, once) for a, b, n, once in counted})
    found = []
    for a, b, matched in _matches(_numbered(rows, "trip_id"), pairs).groupBy("file_id", "_other").count().collect():
        counts, at_one_instant = zip(sizes[a, b], sizes[b, a], strict=True)
        # Files that only meet at one rounded time must agree on all of it.
        if a < b and matched >= _LEAST_REPEATED * (max if all(at_one_instant) else min)(counts):
            found.append((a, b))
    return found


def _spans(rows: DataFrame) -> DataFrame:
    spans = rows.groupBy(F.col("file_id").alias("_other"), "start_day")
    return spans.agg(F.min("started_at").alias("_first"), F.max("started_at").alias("_last"))


def _numbered(rows: DataFrame, *ties: str) -> DataFrame:
    """A file's second equal row matches only the other file's second. Rows with different ids never match."""
    rows = rows.withColumn("_key", F.xxhash64(*_SAME, "trip_id"))
    return rows.withColumn("_nth", F.row_number().over(Window.partitionBy("file_id", "_key").orderBy(*ties)))


def _matches(rows: DataFrame, pairs: DataFrame, *carried: str) -> DataFrame:
    ours = rows.select("_key", "_nth", "file_id", *carried)
    theirs = ours.toDF("_key", "_nth", "_other", *(f"_other{name}" for name in carried))
    return ours.join(F.broadcast(pairs), "file_id", "inner").join(theirs, ["_other", "_key", "_nth"], "inner")


def _both_ways(ledger: Ledger, pairs: list[Pair]) -> DataFrame:
    first, second = zip(*pairs, strict=True)
    return ledger.run.engine.from_arrow(pa.table({"file_id": first + second, "_other": second + first}))
