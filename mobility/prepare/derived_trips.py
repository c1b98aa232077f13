"""The `trips` of fixes, pings or visits: those of the facts that pass the rules, with their places and purposes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from ..core.schemas import AREAS, INPUT_VISITS, PING_TRIPS, STAYS, TEXT, TRACE_TRIPS, stored_names
from ..engines.spark.engine import spark_schema
from ..sources.rows import REASON
from ..sources.values import to_numpy
from .areas import scheme_facts, scheme_for
from .fallbacks import FALLBACK, fallback_points
from .frames import gathered, shard_of
from .purposes import with_purposes
from .runner import Findings, StageRunner
from .trip_filter import ENDS, TripFilter
from .trips import boundary_of, with_places
from .visit_trips import between_visits, with_estimated_starts

_ADDED = pa.schema({REASON: TEXT, "hour_of_week": pa.int16(), "start_day": pa.date32()})


def build(run: StageRunner) -> Findings:
    settings, engine, (table,) = run.settings, run.engine, run.stage.writes
    stays, fallbacks, own_ids = None, [], False
    if settings.input.pings:
        rows = run.read(PING_TRIPS)
    elif settings.input.fixes:
        rows, stays = run.read(TRACE_TRIPS), run.read(STAYS)
        if settings.stays.method == "robust" and (fallbacks := fallback_points(stays)):
            points = engine.spark.createDataFrame(fallbacks, "lon double, lat double")
            stays = stays.join(points, ["lon", "lat"], "left_anti")
    else:
        stays, own_ids = run.read(INPUT_VISITS), run.tables.facts(INPUT_VISITS.name)["own_ids"]
        extras = list(stored_names(settings.input.extra_columns).values())
        rows = between_visits(stays, own_ids, settings.stays.max_gap, extras)

    rules = TripFilter(settings.trips, settings.timezone, own_ids, boundary_of(run))
    rows = engine.saved(_Judge(rules, settings.input.main, fallbacks).of(rows.drop("since", "settled")))
    counts = {None: 0, **dict(map(tuple, rows.groupBy(REASON).count().collect()))}
    scheme = scheme_for(run, own_ids)
    trips = with_places(engine, rows.where(F.col(REASON).isNull()), scheme)
    added = {
        "trip_id": F.lit(None).cast("string"),
        "shard": shard_of("origin_id"),
        "has_gap": F.col("longest_gap_s") > settings.trips.max_gap.total_seconds(),
    }
    trips = trips.withColumns(added)
    run.write(table, trips if stays is None else with_purposes(trips, stays, settings, own_ids))
    method = "polygons" if AREAS in run.stage.reads and "zones" in run.files else scheme.method
    return Findings(
        {"trips": counts},
        {**scheme_facts(scheme), "method": method, "rows": counts[None], "fallbacks": list(map(list, fallbacks))},
    )


@dataclass(frozen=True)
class _Judge:
    """Adds the local calendar and `reject_reason`, by the rules that ready-made trips meet and a trace's own."""

    rules: TripFilter
    source: str
    fallbacks: list[tuple[float, float]]

    def of(self, trips: DataFrame) -> DataFrame:
        return trips.mapInArrow(self._judged, StructType([*trips.schema, *spark_schema(_ADDED)]))

    def _judged(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for trips in gathered(batches):
            trips = with_estimated_starts(trips) if self.source == "visits" else trips
            reason = trips["reason"].cast(TEXT)
            for why, broken in self._checks(trips):
                reason = pc.coalesce(reason, pc.if_else(broken, why, None))
            reason = self.rules.reasons(trips.append_column(REASON, reason)).dictionary_decode()
            yield from self.rules.with_calendar(trips.append_column(REASON, reason)).to_batches()

    def _checks(self, trips: pa.Table) -> Iterator[tuple[str, np.ndarray]]:
        if self.source == "pings":  # one ride may have ended in the silence, and another begun
            yield "gap in the pings", to_numpy(trips["longest_gap_s"]) > self.rules.rules.max_gap.total_seconds()
        for end in ENDS if self.fallbacks else ():
            position = to_numpy(trips[f"{end}_lon"]) + 1j * to_numpy(trips[f"{end}_lat"])
            yield FALLBACK, np.isin(position, [complex(*point) for point in self.fallbacks])
