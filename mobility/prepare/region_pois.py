"""The POI categories around the ends of each region's trips."""

import numpy as np
import pyarrow as pa
import shapely
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from ..core.geometry import METRES_PER_DEGREE, PlaceScheme, distance_m
from ..core.schemas import DOCK_ALIASES, REGION_POIS, REGIONS, TRIPS
from ..engines.spark.engine import Engine
from ..sources.pois import read_pois
from .areas import scheme_of
from .docks import with_docks
from .frames import ratio
from .regions import COUNTS, training_ends
from .runner import Findings, StageRunner
from .spatial import nearby_pois
from .trip_filter import ENDS
from .trip_periods import with_periods
from .trip_settings import PoiRules


def build(run: StageRunner) -> Findings:
    if not run.files["pois"]:
        run.write(REGION_POIS, REGION_POIS.schema.empty_table())
        return Findings()
    pois, counts = read_pois(run.files["pois"], run.settings.input, run.settings.timezone)
    trips, regions = with_periods(run.read(TRIPS), run.tables.periods(TRIPS.name)), run.tables.read(REGIONS.name)
    trips = with_docks(trips, run.read(DOCK_ALIASES) if run.tables.facts(REGIONS.name)["has_aliases"] else None)
    scheme = scheme_of(run.tables, run.tables.facts(REGIONS.name)["places"])
    run.write(REGION_POIS, pois_of_regions(run.engine, trips, regions, pois, scheme, run.settings.pois))
    return Findings({"pois": counts})


def pois_of_regions(
    engine: Engine, trips: DataFrame, regions: pa.Table, pois: pa.Table, scheme: PlaceScheme, rules: PoiRules
) -> DataFrame:
    """Per region, `end` and category: the POI `weight` within the radius of a mean training trip's end there.

    Ends known only by their zone count as spread evenly over it, and those known only by station are at it.
    """
    traffic = F.broadcast(engine.from_arrow(regions.select(["region_id", *(f"train_{name}" for name in COUNTS)])))
    ends = training_ends(trips, "lon", "lat")
    lattice = snap_to_lattice(ends, rules.lattice_m).join(traffic.select("region_id"), "region_id", "inner")
    stand_ins = F.broadcast(engine.from_arrow(_stand_ins(regions, scheme, rules.radius_m)))
    points = lattice.withColumn("unlocated", F.col("lon").isNull() | F.col("lat").isNull()).join(
        stand_ins, ["region_id", "unlocated"], "left"
    )
    points = points.select(
        "region_id",
        *(F.coalesce(f"spread_{axis}", axis).alias(axis) for axis in ("lon", "lat")),
        *((F.col(name) * F.coalesce("part", F.lit(1.0))).alias(name) for name in COUNTS),
    )
    return as_mixtures(nearby_pois(engine, points, pois, rules.radius_m, "region_id", COUNTS), traffic)


def snap_to_lattice(ends: DataFrame, spacing_m: float) -> DataFrame:
    """One row per region and lattice square, at its ends' mean position, with their counts added up."""

    def mean(axis: str) -> Column:
        # Whole numbers add up to the same in any order, so a rerun finds the same POIs.
        return (ratio(F.sum(F.floor(F.col(axis) * 1e7).cast("long")), F.count(axis)) / 1e7).alias(axis)

    step = spacing_m / METRES_PER_DEGREE
    row = F.floor(F.col("lat") / step)
    column = F.floor(F.col("lon") * F.cos(F.radians(row * step)) / step)
    return (
        ends.groupBy("region_id", row.alias("row"), column.alias("column"))
        .agg(mean("lon"), mean("lat"), *(F.sum(name).alias(name) for name in COUNTS))
        .select("region_id", "lon", "lat", *COUNTS)
    )


def as_mixtures(totals: DataFrame, regions: DataFrame) -> DataFrame:
    """The `region_pois` table, from POI weights added up over each region's departures and arrivals."""
    by_end = [
        F.struct(F.lit(end).alias("end"), ratio(F.col(name), F.col(f"train_{name}")).alias("weight"))
        for end, name in zip(ENDS, COUNTS, strict=True)
    ]
    weights = totals.join(regions, "region_id", "inner").select("region_id", "category", F.inline(F.array(*by_end)))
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
