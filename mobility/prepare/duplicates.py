"""Adds new files' trips or visits to the facts, and sets repeats aside in a table of their own.

From there they come back if the file that they repeat goes, so no old file is ever read again.
"""

from collections.abc import Callable, Collection, Sequence
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ..core import delta
from ..core.schemas import Table
from ..engines.spark.engine import Tasks
from .quality import DAY_COUNTS, DUPLICATE, with_counts
from .runner import StageRunner

IS_REPEAT, WAS_REPEAT, FILE_RANK = "_is_repeat", "_was_repeat", "_file_rank"
FileDays = dict[tuple[int, date], int]  # rows that passed the other rules, by file and day


class Ledger:
    def __init__(self, run: StageRunner, facts: Table, aside: Table) -> None:
        self.run, self.facts, self.aside = run, facts, aside

    def add(self, rows: DataFrame, reading: Tasks) -> None:
        """Replace the stale files' rows with these. The tasks that read them report `counts`, from `count_days`."""
        run, increment = self.run, self.run.increment
        if increment.is_full:
            run.write(self.aside, run.schema_of(self.aside).empty_table())
        elif increment.stale:
            self._delete(among("file_id", increment.stale))
        if increment.source.pieces or increment.is_full:
            run.write(self.facts, rows, append=not increment.is_full)
        before, added = increment.days, _as_table([row for task in reading.reports() for row in task["counts"]])
        is_stale = pc.is_in(before["file_id"], pa.array(increment.stale, pa.int64()))
        self.days = with_counts(before.filter(pc.invert(is_stale)), added)
        touched = {*before.filter(is_stale)["day"].to_pylist(), *added["day"].to_pylist()}
        # Of the days that have changed:
        self.file_days: FileDays = {}
        self.days_with_repeats: set[date] = set()
        for row in self.days.filter(pc.is_in(self.days["day"], pa.array(touched, pa.date32()))).to_pylist():
            if row["reason"] in (None, DUPLICATE):
                key = row["file_id"], row["day"]
                self.file_days[key] = self.file_days.get(key, 0) + row["rows"]
            if row["reason"] == DUPLICATE:
                self.days_with_repeats.add(row["day"])

    def rows_of(self, days: Collection[date]) -> DataFrame:
        """The kept and the repeated rows of some of the days that have changed."""
        where = _file_days({file_id for file_id, day in self.file_days if day in days}, days)
        rows = self.run.read_latest(self.facts).where(where).withColumn(WAS_REPEAT, F.lit(False))
        if self.days_with_repeats.intersection(days):
            rows = rows.unionByName(self.run.read_latest(self.aside).where(where).withColumn(WAS_REPEAT, F.lit(True)))
        return rows

    def settle(self, days: Collection[date], flag: Callable[[DataFrame], DataFrame]) -> None:
        """Move the rows of these days that `flag`, which adds IS_REPEAT, finds in the wrong table."""
        if not days:
            return
        engine, ids = self.run.engine, list(self.run.increment.names)
        ranks = engine.from_arrow(pa.table({"file_id": ids, FILE_RANK: range(len(ids))}))
        rows = engine.saved(flag(self.rows_of(days).join(F.broadcast(ranks), "file_id", "left")))
        moving = rows.where(F.col(IS_REPEAT) != F.col(WAS_REPEAT)).groupBy("file_id", "start_day", IS_REPEAT).count()
        if moves := moving.collect():
            where = _file_days({move[0] for move in moves}, {move[1] for move in moves})
            self._delete(where)
            self.run.write(self.facts, rows.where(where).where(~F.col(IS_REPEAT)), append=True)
            self.run.write(self.aside, rows.where(where).where(F.col(IS_REPEAT)), append=True)
            counts = [
                (file_id, day, reason, count if is_repeat == bool(reason) else -count)
                for file_id, day, is_repeat, count in moves
                for reason in (None, DUPLICATE)
            ]
            self.days = with_counts(self.days, _as_table(counts))

    def _delete(self, where: str) -> None:
        for table in (self.facts, self.aside):
            delta.delete(self.run.tables.path(table.name), where)


def count_days(files: pa.ChunkedArray, days: pa.Array, reasons: pa.Array) -> list[tuple[object, ...]]:
    """The rows of DAY_COUNTS as plain values."""
    keys = pa.table([files, days.cast(pa.int32()), reasons], DAY_COUNTS.names[:-1])
    counts = keys.group_by(keys.column_names, use_threads=False).aggregate([([], "count_all")])
    return list(zip(*counts.to_pydict().values(), strict=True))


def _as_table(rows: Sequence[Sequence[object]]) -> pa.Table:
    return pa.Table.from_pylist([dict(zip(DAY_COUNTS.names, row, strict=True)) for row in rows], DAY_COUNTS)


def among(column: str, values: Collection[object], literal: str = "{}") -> str:
    """SQL that Spark and deltalake read alike. The range lets them skip data files however long the list is."""
    ordered = [literal.format(value) for value in sorted(values)]  # type: ignore[type-var]
    return f"{column} >= {ordered[0]} AND {column} <= {ordered[-1]} AND {column} IN ({', '.join(ordered)})"


def _file_days(files: Collection[int], days: Collection[date]) -> str:
    return among("file_id", files) + " AND " + among("start_day", days, "DATE '{}'")
