"""The stages of the destination task. Each imports Spark only if it has to run."""

from contextlib import ExitStack
from typing import Any

import pyarrow as pa
import shapely

from ..core.geometry import PlaceScheme
from ..core.progress import say
from ..core.tables import SCHEMAS
from ..core.workspace import fingerprint
from ..errors import MobilityError
from ..sources.files import signature
from ..sources.layouts import TRIPS, comparable
from ..sources.pois import list_pois, read_pois
from ..sources.rows import REASON
from ..sources.shapes import list_shapes, read_zones
from ..sources.source import Source, open_source
from .quality import OUTSIDE_WINDOW
from .schemes import make_scheme
from .settings import Preparation
from .stage import Output, StageRunner


def prepare_destination(run: StageRunner) -> None:
    settings, inputs = run.settings, run.settings.input
    files = run.main_files(TRIPS)
    poi_files = list_pois(inputs.pois) if inputs.pois else []
    boundary_files = list_shapes(inputs.boundary) if inputs.boundary else []
    source = open_source(files, TRIPS, inputs, settings.timezone)
    method = region_method(source, settings)
    scheme, place_facts = make_scheme(run, "given" if method == "stations" else method, settings.regions)

    made_from = [signature(files), signature(boundary_files), inputs.reading(), settings.timezone]
    with ExitStack() as cached:
        trips = run.stage(
            "Trips",
            ["trips"],
            [*made_from, settings.trips, settings.split, place_facts],
            lambda: _trips(run, source, scheme, method, cached),
        )
    regions = run.stage(
        "Regions and flows",
        ["flows", "regions"],
        [trips, settings.regions.count, settings.regions.refit],
        lambda: _flows(run, scheme, method, place_facts),
    )
    run.stage(
        "POIs",
        ["region_pois"],
        [regions, signature(poi_files), settings.pois],
        lambda: _pois(run, scheme),
    )


def region_method(source: Source, settings: Preparation) -> str:
    """The method that `regions.method` comes to for these files, all of which must suit it."""
    method = settings.regions.method
    if method == "auto":
        labels = (
            piece.part.header[position]
            for piece in source.pieces
            for ours, position in piece.part.columns.items()
            if ours == "origin_zone"
        )
        named = source.has("origin_name") or any("station" in comparable(label) for label in labels)
        method = "polygons" if settings.input.zones else "stations" if named else "grid"
    for end in ("origin", "destination"):
        usable = {"stations": ("zone", "name"), "polygons": ("lon", "zone")}.get(method, ("lon",))
        if not (part := source.file_without(*(f"{end}_{column}" for column in usable))):
            continue
        if method == "stations":
            raise MobilityError(
                f"{part.file.uri} names no {end} station. Map input.columns.{end}_zone or {end}_name to its "
                "station column, or set regions.method: grid."
            )
        label = part.header[part.columns.get(f"{end}_zone", part.columns.get(f"{end}_name", 0))]
        raise MobilityError(
            f"{part.file.uri} has zone ids ({label}) and no coordinates, so it cannot use regions.method: "
            f"{method}. Set regions.method: polygons and point input.zones at the zones' shapes, such as "
            "TLC's taxi_zones shapefile; or set regions.method: stations to use the ids without a map."
        )
    return method


def _trips(run: StageRunner, source: Source, scheme: PlaceScheme, method: str, cached: ExitStack) -> Output:
    settings, boundary = run.settings, None
    if settings.input.boundary:
        # Its polygons need no ids, so the zones' column names do not apply.
        outlines = read_zones(list_shapes(settings.input.boundary), settings.input.model_copy(update={"columns": {}}))
        boundary = shapely.union_all(shapely.from_wkb(outlines["geometry"]))

    from pyspark import StorageLevel

    from .frames import count_reasons, read_source, shard_of
    from .trip_periods import with_periods
    from .trips import TripFilter, flag_outside, robust_extent, with_places

    zones = scheme.areas if method == "polygons" else None
    screen = TripFilter(settings.trips, settings.timezone, method == "stations", boundary, zones)
    rows = read_source(run.spark, source, screen.schema, screen).persist(StorageLevel.DISK_ONLY)
    cached.callback(rows.unpersist)
    extent = None
    if boundary is None and settings.trips.min_extent_km:
        extent = robust_extent(rows, settings.trips.min_extent_km)
    flagged = flag_outside(rows, extent) if extent else rows
    counts = dict(count_reasons(flagged))
    if not counts[None]:
        reasons = ", ".join(f"{rows:,} {reason}" for reason, rows in counts.items() if reason)
        raise MobilityError(
            f"No trip in {settings.input.trips} can be used: {reasons}. "
            "Check input.columns, input.boundary, input.zones and the rules under trips."
        )
    kept = flagged.where(flagged[REASON].isNull())
    kept, facts = with_periods(kept, settings.split, settings.trips.split_each_hour, settings.timezone)
    if settings.split.train_days:
        within = kept.count()
        counts |= {None: within, OUTSIDE_WINDOW: counts[None] - within}
    trips = with_places(kept, scheme).withColumn("shard", shard_of("origin_id"))
    return Output({"trips": trips}, {"trips": counts}, {**facts, "extent": extent, "trips": counts[None]})


def _flows(run: StageRunner, scheme: PlaceScheme, method: str, place_facts: dict[str, Any]) -> Output:
    from .periods import period_facts
    from .regions import busiest_regions, count_flows, place_traffic, same_regions

    trips, facts = run.read("trips"), run.tables.facts("trips")
    facts |= period_facts(trips, "started_at", "origin_id", "destination_id")
    rules = run.settings.regions
    choice: dict[str, Any] = {"rules": fingerprint(place_facts, rules.count), "until": facts["trained_until"] or 0}
    places = place_traffic(trips, scheme, method == "polygons", choice["until"]).persist()
    regions = busiest_regions(places, scheme, rules.count)
    if earlier := _earlier_choice(run, choice["rules"], facts["validation_from"]):
        kept = same_regions(places, scheme, run.tables.read("regions"))
        if 2 * _traffic(kept) >= _traffic(regions):
            regions, choice = kept, earlier
            say("  Keeping the last run's regions; regions.refit=true chooses them again")
    places.unpersist()
    facts["region_choice"] = choice
    ids = regions["region_id"].to_pylist()
    if not ids:
        raise MobilityError(
            f"No training trip begins or ends in a region (split {facts['split']}). "
            "Check the split, and that input.zones covers the city."
        )
    facts |= {**place_facts, "places_digest": fingerprint(place_facts["places_digest"], sorted(ids))}
    facts["follows"] = _fingerprint_of(run, "trips")
    flows = count_flows(trips, ids, facts["trips"])
    return Output({"flows": flows, "regions": regions}, facts=facts)


def _earlier_choice(run: StageRunner, rules: str, validation_from: int | None) -> dict[str, Any] | None:
    """How the stored regions were chosen, if by the same rules and on no trip that is now held out."""
    stamp = None if run.settings.regions.refit else run.tables.stamp("regions")
    choice = stamp.facts.get("region_choice") if stamp else None
    return choice if choice and choice["rules"] == rules and choice["until"] < (validation_from or 0) else None


def _traffic(regions: pa.Table) -> int:
    return sum(regions["train_departures"].to_pylist() + regions["train_arrivals"].to_pylist())


def _pois(run: StageRunner, scheme: PlaceScheme) -> Output:
    settings, facts = run.settings, {"follows": _fingerprint_of(run, "regions")}
    if not settings.input.pois:
        return Output({"region_pois": SCHEMAS["region_pois"].empty_table()}, facts=facts)
    pois, counts = read_pois(list_pois(settings.input.pois), settings.input, settings.timezone)

    from .regions import pois_of_regions

    mixtures = pois_of_regions(run.read("trips"), run.read("regions"), pois, scheme, settings.pois)
    return Output({"region_pois": mixtures}, {"pois": counts}, facts)


def _fingerprint_of(run: StageRunner, table: str) -> str | None:
    """Stored with the next stage's tables, so that training can tell when a run stopped between the two."""
    stamp = run.tables.stamp(table)
    return stamp.fingerprint if stamp else None
