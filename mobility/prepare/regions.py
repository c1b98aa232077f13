"""The busiest places as regions, the flows between them, and the POIs around their trips' ends."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from ..core.clock import DAY_S, WEEK_HOURS
from ..core.geometry import PlaceScheme, distance_m
from ..core.splits import TEST, TRAIN, VALIDATION
from ..core.tables import OTHER
from .frames import shard_of
from .pois import nearby_pois, snap_to_lattice
from .trip_settings import PoiRules
from .trips import ENDS

_PERIODS = (TRAIN, VALIDATION, TEST)
_RECENT_HALF_LIFE_S = 365 * DAY_S
_TASK_TRIPS = 1_000_000
_COUNTS = ("departures", "arrivals")


def training_ends(trips: DataFrame, *columns: str) -> DataFrame:
    """A row for each end of a training trip: `region_id`, `columns`, and 1 in `departures` or `arrivals`."""
    origins, destinations = (
        trips.where(F.col("split") == TRAIN).select(
            F.col(f"{end}_id").alias("region_id"),
            "started_at",
            *(F.col(f"{end}_{column}").alias(column) for column in columns),
            F.lit(int(end == "origin")).alias("departures"),
            F.lit(int(end == "destination")).alias("arrivals"),
        )
        for end in ENDS
    )
    return origins.unionByName(destinations)


def place_traffic(trips: DataFrame, scheme: PlaceScheme, only_areas: bool, trained_until_s: int) -> DataFrame:
    """Each place's training departures and arrivals; for a station also its name and position."""
    half_lives = (trained_until_s - F.unix_seconds("started_at")) / _RECENT_HALF_LIFE_S
    # Whole millionths add up to the same in any order.
    recent = F.sum(F.when(F.col("arrivals") == 1, F.floor(F.exp(-np.log(2) * half_lives) * 1e6)).otherwise(0))
    totals = [
        *(F.sum(name).alias(f"train_{name}") for name in _COUNTS),
        (recent / 1e6).alias("recent_arrivals"),
    ]
    if scheme.method == "given":
        # Dockless bikes report their own position, and docks get moved and renamed: take the usual one.
        usual = [
            F.mode(F.when(F.col("lon").isNotNull(), F.struct("lon", "lat")), True).alias("at"),
            F.mode("name", True).alias("name"),
        ]
        places = training_ends(trips, "lon", "lat", "name").groupBy("region_id").agg(*totals, *usual)
        places = places.select("*", "at.lon", "at.lat").drop("at")
    else:
        places = training_ends(trips).groupBy("region_id").agg(*totals)
    return places.where(~F.col("region_id").startswith("h3:")) if only_areas else places


def busiest_regions(places: DataFrame, scheme: PlaceScheme, count: int) -> pa.Table:
    busy = F.col("train_departures") + F.col("train_arrivals")
    return _as_regions(places.orderBy(busy.desc(), "region_id").limit(count).toArrow(), scheme)


def same_regions(places: DataFrame, scheme: PlaceScheme, earlier: pa.Table) -> pa.Table:
    """An earlier run's regions with today's traffic, which may be none."""
    known = places.sparkSession.createDataFrame(earlier.select(["region_id", "name", "lon", "lat"]))
    totals = ["train_departures", "train_arrivals", "recent_arrivals"]
    return _as_regions(
        known.join(places.select("region_id", *totals), "region_id", "left").fillna(0, totals).toArrow(),
        scheme,
    )


def _as_regions(places: pa.Table, scheme: PlaceScheme) -> pa.Table:
    """The `regions` table, ranked by training origins plus destinations, and then by id."""
    busy = pc.add(places["train_departures"], places["train_arrivals"])
    top = places.append_column("busy", busy).sort_by([("busy", "descending"), ("region_id", "ascending")])
    columns: dict[str, object] = {name: top[name] for name in top.column_names} | {"rank": np.arange(1, len(top) + 1)}
    ids = np.array(top["region_id"].to_pylist(), object)
    if scheme.method == "given":
        lon, lat = np.asarray(top["lon"]), np.asarray(top["lat"])
        shapes = shapely.points(lon, lat)
        shapes[np.isnan(lon + lat)] = None
    else:
        shapes = scheme.shapes(ids)
        columns["lon"], columns["lat"] = scheme.centres(ids)
        columns["name"] = pa.array(scheme.names(ids), pa.string())
    return pa.table({**columns, "geometry": pa.array(shapely.to_wkb(shapes), pa.binary())})


def count_flows(trips: DataFrame, region_ids: list[str], trip_count: int) -> DataFrame:
    """Trips per period, origin, hour of the week and destination. Ends outside the regions go to "other"."""
    spark, ids = trips.sparkSession, [*region_ids, OTHER]
    numbered = spark.createDataFrame(pa.table({"id": ids, "number": np.arange(len(ids))}))
    for end in ENDS:
        trips = trips.join(F.broadcast(numbered.toDF(f"{end}_id", end)), f"{end}_id", "left")
    trips = trips.fillna(len(region_ids), list(ENDS))
    period = F.when(F.col("split") == TRAIN, 0).when(F.col("split") == VALIDATION, 1).otherwise(2)
    # At this grain few trips share a row, so the cost is the shuffle: it carries one number for the key.
    pair = F.col("origin") * len(ids) + F.col("destination")
    key = (pair * WEEK_HOURS + F.col("hour_of_week")) * len(_PERIODS) + period
    tasks = max(spark.sparkContext.defaultParallelism, trip_count // _TASK_TRIPS)
    flows = trips.select(key.alias("key")).repartition(tasks, "key").groupBy("key").agg(F.count("*").alias("trips"))
    per_pair = WEEK_HOURS * len(_PERIODS)
    flows = flows.withColumns(
        {
            "origin": F.expr(f"key div {per_pair * len(ids)}"),
            "destination": F.expr(f"key div {per_pair}") % len(ids),
        }
    )
    for end in ENDS:
        flows = flows.join(F.broadcast(numbered.toDF(f"{end}_id", end)), end, "inner")
    return flows.select(
        F.array(*map(F.lit, _PERIODS))[(F.col("key") % len(_PERIODS)).cast("int")].alias("split"),
        "origin_id",
        (F.expr(f"key div {len(_PERIODS)}") % WEEK_HOURS).alias("hour_of_week"),
        "destination_id",
        "trips",
        shard_of("origin_id").alias("shard"),
    )


def pois_of_regions(
    trips: DataFrame, regions: DataFrame, pois: pa.Table, scheme: PlaceScheme, rules: PoiRules
) -> DataFrame:
    """Per region, `end` and category: the POI `weight` within the radius of a mean training trip's end there.

    Ends known only by their zone count as spread evenly over it, and those known only by station are at it.
    """
    ends = training_ends(trips, "lon", "lat").join(F.broadcast(regions.select("region_id")), "region_id", "inner")
    lattice = snap_to_lattice(ends, rules.lattice_m, ["region_id"], _COUNTS)
    stand_ins = F.broadcast(trips.sparkSession.createDataFrame(_stand_ins(regions.toArrow(), scheme, rules.radius_m)))
    points = lattice.withColumn("unlocated", F.col("lon").isNull() | F.col("lat").isNull()).join(
        stand_ins, ["region_id", "unlocated"], "left"
    )
    points = points.select(
        "region_id",
        *(F.coalesce(f"spread_{axis}", axis).alias(axis) for axis in ("lon", "lat")),
        *((F.col(name) * F.coalesce("part", F.lit(1.0))).alias(name) for name in _COUNTS),
    )
    # Points are few and the join is heavy, so Spark's sizing by bytes would leave cores idle.
    points = points.repartition(4 * trips.sparkSession.sparkContext.defaultParallelism, "region_id")
    return as_mixtures(nearby_pois(points, pois, rules.radius_m, ["region_id"], _COUNTS), regions)


def as_mixtures(totals: DataFrame, regions: DataFrame) -> DataFrame:
    """The `region_pois` table, from POI weights added up over each region's departures and arrivals."""
    by_end = [
        F.struct(F.lit(end).alias("end"), F.try_divide(name, f"train_{name}").alias("weight"))
        for end, name in zip(ENDS, _COUNTS, strict=True)
    ]
    weights = totals.join(F.broadcast(regions), "region_id", "inner").select(
        "region_id", "category", F.inline(F.array(*by_end))
    )
    whole = F.sum("weight").over(Window.partitionBy("region_id", "end"))
    return weights.where(F.col("weight") > 0).withColumn("share", F.col("weight") / whole)


def _stand_ins(regions: pa.Table, scheme: PlaceScheme, spacing_m: float) -> pa.Table:
    """Points spread over each zone, each standing for a `part` of the trip ends that have no coordinates."""
    ids = np.array(regions["region_id"].to_pylist(), object)
    centres = np.column_stack([np.asarray(regions["lon"]), np.asarray(regions["lat"])])
    spreads = [centre[None] for centre in centres]
    if scheme.method == "areas":
        for index, shape in enumerate(scheme.shapes(ids)):
            west, south, east, north = shape.bounds
            across = int(np.clip(2 * distance_m(west, south, east, north) / spacing_m, 2, 50))
            lon, lat = np.meshgrid(np.linspace(west, east, across), np.linspace(south, north, across))
            inside = shapely.contains_xy(shape, lon, lat)
            spreads[index] = np.vstack([spreads[index], np.column_stack([lon[inside], lat[inside]])])
    sizes = np.array([len(spread) for spread in spreads])
    lon, lat = (pa.array(axis, from_pandas=True) for axis in np.vstack(spreads).T)
    part = np.repeat(1 / sizes, sizes)
    return pa.table(
        {
            "region_id": np.repeat(ids, sizes),
            "unlocated": part > 0,
            "spread_lon": lon,
            "spread_lat": lat,
            "part": part,
        }
    )
