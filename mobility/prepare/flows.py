"""Trips counted by period, origin, hour of the week and destination."""

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ..core.clock import WEEK_HOURS
from ..core.schemas import OTHER
from ..core.splits import TEST, TRAIN, VALIDATION
from ..engines.spark.engine import Engine
from .frames import shard_of
from .trip_filter import ENDS

_PERIODS = (TRAIN, VALIDATION, TEST)
_TASK_TRIPS = 1_000_000


def count_flows(engine: Engine, trips: DataFrame, region_ids: list[str], trip_count: int) -> DataFrame:
    """Ends outside the regions go to "other"."""
    ids = [*region_ids, OTHER]
    numbered = engine.from_arrow(pa.table({"id": ids, "number": np.arange(len(ids))}))
    for end in ENDS:
        trips = trips.join(F.broadcast(numbered.toDF(f"{end}_id", end)), f"{end}_id", "left")
    trips = trips.fillna(len(region_ids), list(ENDS))
    period = F.when(F.col("split") == TRAIN, 0).when(F.col("split") == VALIDATION, 1).otherwise(2)
    # At this grain few trips share a row, so the cost is the shuffle: it carries one number for the key.
    pair = F.col("origin") * len(ids) + F.col("destination")
    key = (pair * WEEK_HOURS + F.col("hour_of_week")) * len(_PERIODS) + period
    tasks = engine.partitions(trip_count, _TASK_TRIPS)
    flows = trips.select(key.alias("key")).repartition(tasks, "key").groupBy("key").agg(F.count("*").alias("trips"))
    per_pair = WEEK_HOURS * len(_PERIODS)
    flows = flows.withColumns(
        {
            "origin": F.expr(f"key div {per_pair * len(ids)}"),
            "destination": F.expr(f"key div {per_pair}") % len(ids),
        }
    )
    for end in ENDS:  # after an inner join, Sail would take the flows for the small side and hold them in memory
        flows = flows.join(F.broadcast(numbered.toDF(f"{end}_id", end)), end, "left")
    period = F.col("key") % len(_PERIODS)
    return flows.select(
        F.when(period == 0, TRAIN).when(period == 1, VALIDATION).otherwise(TEST).alias("split"),
        "origin_id",
        (F.expr(f"key div {len(_PERIODS)}") % WEEK_HOURS).alias("hour_of_week"),
        "destination_id",
        "trips",
        shard_of("origin_id").alias("shard"),
    )
