"""The trips between ready-made visits, of which only the ends are known."""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from ..core.clock import INSTANT
from ..core.geometry import distance_m, usual_travel_s
from ..sources.values import to_numpy
from .quality import LONG_SILENCE
from .trip_filter import ENDS

_UNLOCATED_TRAVEL_S = 900.0


def between_visits(visits: DataFrame, own_ids: bool, max_gap: timedelta, extras: Sequence[str]) -> DataFrame:
    """As `trace_trips`. Where a visit's end is unknown or leaves no time to travel, the start is its last sign."""
    order = Window.partitionBy("user_id").orderBy("started_at", "row", "finished_at", "place_id", "lon", "lat")
    labels = {"lon": "lon", "lat": "lat", **({"zone": "place_id"} if own_ids else {})}
    arrived = F.lead("started_at").over(order)
    is_known = F.coalesce(F.col("finished_at") < arrived, F.lit(False))
    last_sign = F.when(F.col("last_seen_at") < arrived, F.col("last_seen_at")).otherwise(F.col("started_at"))
    silence_s = F.unix_seconds(arrived) - F.unix_seconds(F.coalesce("finished_at", "last_seen_at", "started_at"))
    trips = visits.select(
        "user_id",
        F.when(is_known, F.col("finished_at")).otherwise(last_sign).alias("left_at"),
        arrived.alias("arrived_at"),
        *(F.col(column).alias(f"origin_{name}") for name, column in labels.items()),
        *(F.lead(column).over(order).alias(f"destination_{name}") for name, column in labels.items()),
        *(F.lit(None).cast("string").alias(name) for name in ("mode", "origin_name", "destination_name")),
        F.lit(None).cast("double").alias("length_m"),
        F.lit(0.0).alias("longest_gap_s"),
        (~is_known).alias("start_estimated"),
        (silence_s > max_gap.total_seconds()).alias("_is_broken"),
        *extras,
    )
    reason = F.when(F.col("_is_broken"), LONG_SILENCE).when(F.col("left_at") == F.col("arrived_at"), "too short")
    if own_ids:
        reason = reason.when(F.col("origin_zone") == F.col("destination_zone"), "did not move")
    trips = trips.where(F.col("arrived_at").isNotNull()).withColumn("reason", reason).drop("_is_broken")
    return trips.withColumnRenamed("left_at", "started_at").withColumnRenamed("arrived_at", "finished_at")


def with_estimated_starts(trips: pa.Table) -> pa.Table:
    """An estimated start leaves the usual time for the way, if there is as much. No fix shows any part of it."""
    metres = distance_m(*(to_numpy(trips[f"{end}_{axis}"]) for end in ENDS for axis in ("lon", "lat")))
    travel_s = np.maximum(np.ceil(np.nan_to_num(usual_travel_s(metres), nan=_UNLOCATED_TRAVEL_S)), 1)
    started, finished = (np.asarray(trips[name].cast(pa.int64())) for name in ("started_at", "finished_at"))
    latest = np.maximum(started, finished - travel_s.astype(np.int64) * 1_000_000)
    started = np.where(np.asarray(trips["start_estimated"]), latest, started)
    changed = {
        "started_at": pc.cast(pa.array(started, INSTANT), trips["started_at"].type),
        "longest_gap_s": (finished - started) / 1e6,
    }
    return pa.table({name: changed.get(name, trips[name]) for name in trips.column_names})
