"""The places that people visited."""

import numpy as np
import pyarrow as pa
import shapely
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from ..core.geometry import PlaceScheme
from ..core.splits import TRAIN
from ..engines.spark.engine import to_arrow
from ..errors import MobilityError
from .frames import most_common, ratio

MAX_PLACES = 2_000_000


def describe_places(visits: DataFrame, scheme: PlaceScheme) -> pa.Table:
    """The `places` table. Whatever a model reads from it comes from the training period."""
    training = F.col("split") == TRAIN

    def mean(axis: str) -> Column:
        whole = F.round(F.col(axis) * 1e8).cast("long")  # which adds up the same in any order
        own, every = (ratio(F.sum(units), F.count(units)) for units in (F.when(training, whole), whole))
        return (F.coalesce(own, every) / 1e8).alias(axis)

    summary = visits.groupBy("place_id").agg(
        *map(mean, ("lon", "lat")),
        F.count(F.when(training, 1)).alias("train_visits"),
        F.count_distinct(F.when(training, F.col("user_id"))).alias("train_users"),
    )
    summary = summary.join(most_common(visits.where(training), "place_id", ["category"]), "place_id", "left")
    places = to_arrow(summary.limit(MAX_PLACES + 1)).sort_by("place_id")
    if len(places) > MAX_PLACES:
        raise MobilityError(f"The visits cover over {MAX_PLACES:,} places. Use larger places, or a smaller area.")
    ids = np.asarray(places["place_id"])
    columns = dict(zip(places.column_names, places.columns, strict=True))
    if scheme.method != "given":
        columns["lon"], columns["lat"] = scheme.centres(ids)
    return pa.table({**columns, "name": scheme.names(ids), "geometry": shapely.to_wkb(scheme.shapes(ids))})
