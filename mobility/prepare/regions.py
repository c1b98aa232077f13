"""What each run derives from the trips: their periods, the busiest places as regions, and the flows between them."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ..core.clock import DAY_S
from ..core.geometry import PlaceScheme
from ..core.progress import say
from ..core.schemas import FLOWS, MIN_SHARED, REGIONS, TRIPS
from ..core.splits import TRAIN
from ..core.workspace import fingerprint
from ..engines.spark.engine import Engine, to_arrow
from ..errors import MobilityError
from .areas import scheme_of
from .docks import with_docks, write_aliases
from .extent import within_robust_extent
from .flows import count_flows
from .frames import most_common
from .periods import period_facts
from .quality import OUTSIDE_WINDOW
from .runner import Findings, StageRunner
from .trip_filter import ENDS, OUTSIDE
from .trip_periods import split_trips, with_periods

_RECENT_HALF_LIFE_S = 365 * DAY_S
_NO_TRIPS = {
    "fixes": "Nobody goes from one stop to another; check user_id, trips.min_stay and stays.radius_m",
    "pings": "No vehicle is ever occupied; check input.columns.occupied",
}
_LEAST_SHARED = 0.25  # of people's trip ends, or hardly a trip would run between shared places
COUNTS = ("departures", "arrivals")


def build(run: StageRunner) -> Findings:
    settings, stored, trips = run.settings, run.tables.facts(TRIPS.name), run.read(TRIPS)
    in_city, inside = "true", stored["rows"]
    if not inside and not settings.input.trips:
        counts = ", ".join(f"{rows:,} {why}" for _, why, rows in run.tables.record(TRIPS.name).quality if why)
        advice = (
            f"All were rejected: {counts}. Check the rules under `trips`" if counts else _NO_TRIPS[settings.input.main]
        )
        raise MobilityError(f"The {settings.input.main} hold no usable trip. {advice}.")
    if not settings.input.boundary and settings.trips.min_extent_km:
        in_city = within_robust_extent(trips, settings.trips.min_extent_km)
        inside = trips.where(in_city).count()
        run.check_kept("trips", {None: inside, OUTSIDE: stored["rows"] - inside})
    periods, facts = split_trips(
        trips.where(in_city), settings.split, settings.trips.split_each_hour, settings.timezone
    )
    periods = {name: f"{rows} AND {in_city}" for name, rows in periods.items()}
    aliases = write_aliases(run, trips.where(in_city), periods)
    trips, facts["has_aliases"] = with_docks(with_periods(trips, periods), aliases), aliases is not None
    kept = trips.count() if settings.split.train_days else inside
    facts |= period_facts(trips, F.unix_seconds("started_at"), "started_at", "origin_id", "destination_id")

    regions, facts["region_choice"] = _choose(run, trips, facts, aliases)
    ids = regions["region_id"].to_pylist()
    if not ids:
        raise MobilityError(
            f"No training trip begins or ends in a region (split {facts['split']}). "
            "Check the split, and that input.zones covers the city."
        )
    run.write(FLOWS, count_flows(run.engine, trips, ids, kept))
    run.write(REGIONS, regions)
    facts |= {
        "trips": kept,
        "in_city": in_city,
        "places": stored["places"],
        "places_digest": fingerprint(stored["places_digest"], sorted(ids)),
    }
    left_out = {None: kept - stored["rows"], OUTSIDE: stored["rows"] - inside, OUTSIDE_WINDOW: inside - kept}
    return Findings({"trips": left_out}, facts, {TRIPS.name: periods})


def _choose(
    run: StageRunner, trips: DataFrame, facts: dict[str, Any], aliases: DataFrame | None
) -> tuple[pa.Table, dict[str, Any]]:
    """The last run's regions and new ones, while they carry half the traffic of today's busiest; and their origin."""
    rules, stored = run.settings.regions, run.tables.facts(TRIPS.name)
    scheme, scheme_facts = (
        scheme_of(run.tables, stored["places"]),
        {key: stored[key] for key in ("places", "places_digest")},
    )
    choice: dict[str, Any] = {"rules": fingerprint(scheme_facts, rules.count), "until": facts["trained_until"] or 0}
    places = run.engine.saved(place_traffic(trips, scheme, stored["method"] == "polygons", choice["until"]))
    if "user_id" in trips.columns:
        places, facts["has_private_regions"] = _shared_places(run.engine, places, trips)
        choice["rules"] = fingerprint(choice["rules"], facts["has_private_regions"])
    busiest = busiest_regions(places, scheme, rules.count)
    earlier = run.tables.has(REGIONS.name) and not rules.refit and run.tables.facts(REGIONS.name).get("region_choice")
    # They must have been chosen by the same rules, and on no trip that is now held out.
    if earlier and earlier["rules"] == choice["rules"] and earlier["until"] < (facts["validation_from"] or 0):
        with suppress(MobilityError):  # something else has changed the table
            last = run.tables.read(REGIONS.name)
            if aliases is not None:  # some may have turned out to be one dock
                last = last.filter(pc.is_in(last["region_id"], to_arrow(aliases.select("region_id"))["region_id"]))
            same = same_regions(run.engine, places, scheme, last)
            regions = with_newcomers(same, busiest, rules.count)
            if 2 * _traffic(regions) >= _traffic(busiest):
                joined = len(set(regions["region_id"].to_pylist()) - set(same["region_id"].to_pylist()))
                news = f", and adding {joined}" if joined else ""
                say(f"  Keeping the last run's regions{news}; regions.refit=true chooses them again")
                return regions, choice if joined else earlier
    return busiest, choice


def _shared_places(engine: Engine, places: DataFrame, trips: DataFrame) -> tuple[DataFrame, bool]:
    """Models name their regions, so one person's home must not be one. Says if too little else was left."""
    origins, destinations = (trips.where(F.col("split") == TRAIN).select("user_id", f"{end}_id") for end in ENDS)
    ends = origins.union(destinations).toDF("user_id", "region_id")
    people = ends.groupBy("region_id").agg(F.count_distinct("user_id").alias("people"))
    places = engine.saved(places.join(people, "region_id", "left"))
    is_shared, busy = F.col("people") >= MIN_SHARED, F.col("train_departures") + F.col("train_arrivals")
    shared, every = places.agg(F.sum(F.when(is_shared, busy).otherwise(0)), F.sum(busy)).collect()[0]
    if (shared or 0) >= _LEAST_SHARED * (every or 0):
        return places.where(is_shared).drop("people"), False
    say(
        f"  Only {shared / every:.0%} of the trips' ends are where {MIN_SHARED} people go, so private places are "
        "regions too, and models are tagged holds_user_data. Larger regions would avoid that."
    )
    return places.drop("people"), True


def with_newcomers(kept: pa.Table, busiest: pa.Table, count: int) -> pa.Table:
    """The busiest other places join while there is room. Regions with no training trip left make room for them."""
    in_use = pc.greater(pc.add(kept["train_departures"], kept["train_arrivals"]), 0)
    new = busiest.filter(pc.invert(pc.is_in(busiest["region_id"], kept["region_id"])))
    new = new.select(kept.column_names).cast(kept.schema)
    return _ranked(pa.concat_tables([kept.filter(in_use), new, kept.filter(pc.invert(in_use))])[:count])


def _traffic(regions: pa.Table) -> int:
    return sum(regions["train_departures"].to_pylist() + regions["train_arrivals"].to_pylist())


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
        *(F.sum(name).alias(f"train_{name}") for name in COUNTS),
        (recent / 1e6).alias("recent_arrivals"),
    ]
    places = training_ends(trips).groupBy("region_id").agg(*totals)
    if scheme.method == "given":
        # Dockless bikes report their own position, and docks get moved and renamed: take the usual one.
        ends = training_ends(trips, "lon", "lat", "name")
        # Halfway between two whole numbers is the same on any engine.
        medians = ((F.median(F.round(F.col(axis) * 1e9)) / 1e9).alias(axis) for axis in ("lon", "lat"))
        middles = ends.groupBy("region_id").agg(*medians)
        places = places.join(middles, "region_id").join(most_common(ends, "region_id", ["name"]), "region_id", "left")
    return places.where(~F.col("region_id").startswith("h3:")) if only_areas else places


def busiest_regions(places: DataFrame, scheme: PlaceScheme, count: int) -> pa.Table:
    busy = F.col("train_departures") + F.col("train_arrivals")
    return _as_regions(to_arrow(places.orderBy(busy.desc(), "region_id").limit(count)), scheme)


def same_regions(engine: Engine, places: DataFrame, scheme: PlaceScheme, earlier: pa.Table) -> pa.Table:
    """An earlier run's regions with today's traffic, which may be none."""
    labels, totals = ["name", "lon", "lat"], ["train_departures", "train_arrivals", "recent_arrivals"]
    known = engine.from_arrow(earlier.select(["region_id", *labels]).rename_columns({x: f"last_{x}" for x in labels}))
    latest = (F.coalesce(x, f"last_{x}").alias(x) for x in labels if x in places.columns)
    same = known.join(places, "region_id", "left").select("region_id", *latest, *totals)
    return _as_regions(to_arrow(same.fillna(0, totals)), scheme)


def _ranked(regions: pa.Table) -> pa.Table:
    """By training origins plus destinations, and then by id."""
    busy = pc.add(regions["train_departures"], regions["train_arrivals"])
    top = regions.append_column("busy", busy).sort_by([("busy", "descending"), ("region_id", "ascending")])
    others = [name for name in regions.column_names if name != "rank"]
    return top.select(others).append_column("rank", [np.arange(1, len(top) + 1)])


def _as_regions(places: pa.Table, scheme: PlaceScheme) -> pa.Table:
    """The `regions` table."""
    top = _ranked(places)
    columns: dict[str, object] = {name: top[name] for name in top.column_names}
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
