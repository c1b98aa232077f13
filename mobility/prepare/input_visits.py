"""Ready-made visits, such as check-ins, as their files give them."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from ..core.schemas import AREAS, INPUT_VISITS
from ..engines.spark.engine import Report
from ..errors import MobilityError
from ..sources.rows import REASON
from .frames import Portion, portions_of
from .quality import DUPLICATE, added_up
from .runner import Findings, StageRunner

_SCHEMA = INPUT_VISITS.schema.append(pa.field(REASON, pa.string()))


def build(run: StageRunner) -> Findings:
    source = run.source
    given = [column for column in ("split", "is_target") if source.has(column)]
    for column in given:
        if part := source.file_without(column):
            raise MobilityError(f"{part.file.uri} has no {column} column, and the other files do. Give it to all.")
    # Visits keep their own ids unless they have none, or the config asks for other places.
    own_ids = run.settings.places.method == "auto" and AREAS not in run.stage.reads
    own_ids = own_ids and not source.file_without("place_id")
    if not own_ids and (part := source.file_without("lon") or source.file_without("lat")):
        raise MobilityError(
            f"{part.file.uri} has no coordinates, so its visits cannot be put in cells, blocks or zones. "
            "To use its own ids, give every file a place_id and leave places.method, roads and zones unset."
        )
    read = run.engine.in_tasks(_numbered, *portions_of(source), _SCHEMA)
    rows = run.engine.saved(flag_unusable(read.rows, own_ids, bool(given)))
    counts = added_up([rows.groupBy(REASON).count().collect()])
    run.check_kept(counts)
    run.write(INPUT_VISITS, rows.where(F.col(REASON).isNull()))
    return Findings({"visits": counts}, {"own_ids": own_ids, "given": given})


def _numbered(portion: Portion, report: Report) -> Iterator[pa.Table]:
    """`row` keeps their order in the files."""
    before = portion.number << 40
    for rows in portion.read():
        yield rows.append_column("row", [before + np.arange(len(rows))]).select(_SCHEMA.names).cast(_SCHEMA)
        before += len(rows)


def flag_unusable(rows: DataFrame, own_ids: bool, as_given: bool) -> DataFrame:
    """Give `reject_reason` to visits without a place and, unless they are a benchmark's, to repeats."""
    if own_ids:
        unplaced = F.when(F.col("place_id").isNull(), "missing place")
    else:
        unplaced = F.when(F.col("lon").isNull() | F.col("lat").isNull(), "missing coordinates")
    rows = rows.withColumn(REASON, F.coalesce(REASON, unplaced))
    if as_given:
        return rows
    same = Window.partitionBy(REASON, "user_id", "started_at", "place_id", "lon", "lat")
    repeated = F.row_number().over(same.orderBy(F.desc("finished_at"), F.desc("last_seen_at"), "category", "row")) > 1
    return rows.withColumn(REASON, F.coalesce(REASON, F.when(repeated, DUPLICATE)))
