"""Ready-made visits, such as check-ins, as their files give them."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from ..core.clock import local_days
from ..core.schemas import AREAS, DUPLICATE_VISITS, INPUT_VISITS
from ..engines.spark.engine import Report
from ..errors import MobilityError
from ..sources.rows import REASON
from ..sources.source import Source
from .duplicates import FILE_RANK, IS_REPEAT, WAS_REPEAT, Ledger, count_days
from .frames import Portion, portions_of
from .runner import Findings, StageRunner


def build(run: StageRunner) -> Findings:
    increment, schema, timezone = run.increment, run.schema_of(INPUT_VISITS), run.settings.timezone
    may_keep_ids = run.settings.places.method == "auto" and AREAS not in run.stage.reads
    headers = increment.decided(partial(_what_the_files_give, may_keep_ids))
    if headers["given"] and (increment.new or increment.stale):
        increment.start_over("A benchmark's visits keep their order across all its files")
    ids = increment.ids

    def read(portion: Portion, report: Report) -> Iterator[pa.Table]:
        before, report["counts"] = portion.number << 40, []
        for rows in portion.read():
            reasons = pc.coalesce(rows[REASON], _unplaced(rows, headers["own_ids"]))
            added = {
                "row": (before + np.arange(len(rows))) * bool(headers["given"]),  # which breaks a benchmark's ties
                "file_id": ids.take(rows["file_rank"]),
                "start_day": local_days(rows["started_at"], timezone),
            }
            before += len(rows)
            report["counts"] += count_days(added["file_id"], added["start_day"], reasons)
            yield pa.table([added[n] if n in added else rows[n] for n in schema.names], schema=schema).filter(
                reasons.is_null()
            )

    tasks = run.engine.in_tasks(read, *portions_of(increment.source, increment), schema)
    ledger = Ledger(run, INPUT_VISITS, DUPLICATE_VISITS)
    ledger.add(tasks.rows, tasks)
    if not headers["given"]:
        ledger.settle({day for _, day in ledger.file_days}, flag_repeats)
    return run.account_for(ledger.days, headers=headers, **headers)


def _what_the_files_give(may_keep_ids: bool, source: Source) -> dict[str, Any]:
    given = [column for column in ("split", "is_target") if source.has(column)]
    for column in given:
        if part := source.file_without(column):
            raise MobilityError(f"{part.file.uri} has no {column} column, and the other files do. Give it to all.")
    # Visits keep their own ids unless they have none, or the config asks for other places.
    own_ids = may_keep_ids and not source.file_without("place_id")
    if not own_ids and (part := source.file_without("lon") or source.file_without("lat")):
        raise MobilityError(
            f"{part.file.uri} has no coordinates, so its visits cannot be put in cells, blocks or zones. "
            "To use its own ids, give every file a place_id and leave places.method, roads and zones unset."
        )
    return {"own_ids": own_ids, "given": given}


def _unplaced(rows: pa.Table, own_ids: bool) -> pa.ChunkedArray:
    if own_ids:
        return pc.if_else(rows["place_id"].is_null(), "missing place", None)
    return pc.if_else(pc.or_(rows["lon"].is_null(), rows["lat"].is_null()), "missing coordinates", None)


def flag_repeats(visits: DataFrame) -> DataFrame:
    """Of a user's visits to one place from one instant, the longest is kept."""
    same = ["user_id", "started_at", "place_id", "lon", "lat"]
    first: list[Column | str] = [F.desc("finished_at"), F.desc("last_seen_at"), "category", FILE_RANK]
    rest = [
        name for name in visits.columns if name not in (*same, "finished_at", "last_seen_at", *first[2:], WAS_REPEAT)
    ]
    return visits.withColumn(
        IS_REPEAT, F.row_number().over(Window.partitionBy(*same).orderBy(*first, *rest, WAS_REPEAT)) > 1
    )
