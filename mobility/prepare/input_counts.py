"""Ready-made counts, as their files give them."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial, reduce
from operator import add
from zoneinfo import ZoneInfo

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from ..core.clock import local_days
from ..core.progress import say
from ..engines.spark.engine import Report
from ..errors import MobilityError
from ..sources.counts import as_counted, conflict, values_in
from ..sources.rows import REASON
from ..sources.source import Source
from .demand_tables import DUPLICATE_COUNTS, INPUT_COUNTS, absent_beside, keys_of
from .duplicates import FILE_RANK, IS_REPEAT, WAS_REPEAT, Ledger, count_days
from .frames import Portion, portions_of
from .runner import Findings, StageRunner


def build(run: StageRunner) -> Findings:
    increment, timezone = run.increment, run.settings.timezone
    values, ids = increment.decided(_what_is_counted), increment.ids
    run.absent_columns = absent_beside(values)
    schema = run.schema_of(INPUT_COUNTS)

    def read(portion: Portion, report: Report) -> Iterator[pa.Table]:
        report["counts"], report["unread"] = [], 0
        for typed in portion.read():
            rows, files = as_counted(typed, values), ids.take(typed["file_rank"])
            added = {"started_at": rows["time"], "start_day": local_days(rows["time"], timezone), "file_id": files}
            report["counts"] += count_days(files, added["start_day"], rows[REASON])
            kept = pa.table({n: added[n] if n in added else rows[n] for n in schema.names}).filter(
                rows[REASON].is_null()
            )
            report["unread"] += sum(kept[name].null_count for name in values)
            yield kept.cast(schema)

    tasks = run.engine.in_tasks(read, *portions_of(increment.source, increment), schema)
    ledger = Ledger(run, INPUT_COUNTS, DUPLICATE_COUNTS)
    ledger.add(tasks.rows, tasks)
    if unread := sum(report["unread"] for report in tasks.reports()):
        say(f"  {unread:,} counts are empty, negative or not numbers, and are taken as unknown")
    same = ["started_at", *keys_of(values)]
    if days := {day for _, day in ledger.file_days}:
        repeated = ledger.rows_of(days).groupBy("start_day", F.xxhash64(*same)).count().where(F.col("count") > 1)
        if days := {row[0] for row in repeated.select("start_day").distinct().collect()}:
            _refuse_conflicts(run, ledger.rows_of(days), same, values)
        ledger.settle(days | ledger.days_with_repeats, partial(_flag_repeats, same, values))
    return run.account_for(ledger.days, headers=values)


def _what_is_counted(source: Source) -> list[str]:
    kinds = {tuple(values_in(piece.part.columns)): piece.part.file.uri for piece in source.pieces}
    if len(kinds) > 1:
        found = "; ".join(f"{uri} counts {' and '.join(values)}" for values, uri in kinds.items())
        raise MobilityError(f"The files must all count the same, but {found}.")
    return list(next(iter(kinds)))


def _total(values: list[str]) -> Column:
    return reduce(add, (F.coalesce(name, F.lit(0)) for name in values))


def _refuse_conflicts(run: StageRunner, rows: DataFrame, same: list[str], values: list[str]) -> None:
    """Within one file, nothing says whether two counts add up or one corrects the other."""
    distinct = rows.where(_total(values) > 0).select("file_id", *same, *values).distinct()
    found = distinct.groupBy("file_id", *same).count().where(F.col("count") > 1).orderBy(*same, "file_id").limit(1)
    for row in found.withColumn("started_at", F.unix_seconds("started_at")).collect():
        time = datetime.fromtimestamp(row["started_at"], ZoneInfo(run.settings.timezone))
        raise conflict(run.increment.names[row["file_id"]], time, [row[key] for key in same[1:]])


def _flag_repeats(same: list[str], values: list[str], rows: DataFrame) -> DataFrame:
    """The file whose name sorts last is kept, since it may correct a step that was still filling."""
    order = Window.partitionBy(*same).orderBy(
        F.desc(FILE_RANK), _total(values).desc(), *map(F.desc, values), WAS_REPEAT
    )
    return rows.withColumn(IS_REPEAT, F.row_number().over(order) > 1)
