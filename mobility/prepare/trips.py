"""The trips that pass the rules, each with the places where it begins and ends."""

from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ..core.geometry import PlaceScheme
from ..core.schemas import COUNT, DUPLICATE_TRIPS, TEXT, TRIPS, stored_names
from ..engines.spark.engine import Engine, Report
from ..errors import MobilityError
from ..sources.layouts import comparable
from ..sources.shapes import read_boundary
from ..sources.source import Source
from .areas import scheme_facts, scheme_of
from .boundary import Boundary
from .duplicates import Ledger, count_days
from .frames import Portion, portions_of, shard_of
from .resent import set_resent_aside
from .runner import Findings, StageRunner
from .settings import Preparation
from .spatial import assign_places
from .trip_filter import ENDS, TripFilter

_SCHEMES = {"stations": "given", "polygons": "areas", "blocks": "areas"}


def build(run: StageRunner) -> Findings:
    settings, increment = run.settings, run.increment
    headers = increment.decided(lambda source: [region_method(source, settings), source.has("user_id")])
    method, has_people = headers
    run.absent_columns = () if has_people else ("user_id",)
    scheme = scheme_of(run.tables, settings.regions.rule(_SCHEMES.get(method, method)))
    zones = scheme.areas if method == "polygons" else None
    rules = TripFilter(settings.trips, settings.timezone, method == "stations", boundary_of(run), zones)

    extras, ids = list(stored_names(settings.input.extra_columns).values()), increment.ids
    has_ids = increment.source.has("trip_id")
    carried = pa.schema(
        {"file_id": COUNT, **dict.fromkeys(["trip_id"] * has_ids + ["user_id"] * has_people + extras, TEXT)}
    )

    def read(portion: Portion, report: Report) -> Iterator[pa.Table]:
        report["counts"] = []
        for rows in portion.read():
            rows = rows.append_column("file_id", ids.take(rows["file_rank"]))
            kept, reasons, days = rules.judge(rows, carried.names)
            report["counts"] += count_days(rows["file_id"], days, reasons)
            yield kept

    tasks = run.engine.in_tasks(read, *portions_of(increment.source, increment), pa.schema([*rules.schema, *carried]))
    trips = with_places(run.engine, tasks.rows, scheme).withColumn("shard", shard_of("origin_id"))
    ledger = Ledger(run, TRIPS, DUPLICATE_TRIPS)
    ledger.add(trips if has_ids else trips.withColumn("trip_id", F.lit(None).cast("string")), tasks)
    resent = set_resent_aside(ledger, has_ids)
    return run.account_for(ledger.days, **scheme_facts(scheme), headers=headers, method=method, **resent)


def boundary_of(run: StageRunner) -> Boundary | None:
    return Boundary(read_boundary(run.files["boundary"]).wkb) if run.files["boundary"] else None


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


def with_places(engine: Engine, trips: DataFrame, scheme: PlaceScheme) -> DataFrame:
    """Add `origin_id` and `destination_id`: the station, else the coordinates' place, else the zone."""
    labels = [f"{end}_{label}" for end in ENDS for label in ("zone", "name")]
    if scheme.method != "given":
        trips = assign_places(engine, trips, scheme, {f"{end}_id": f"{end}_" for end in ENDS})
    trips = trips.select(
        "*", *(F.lit(None).cast("string").alias(name) for name in sorted({*labels} - {*trips.columns}))
    )
    choices = ("zone", "name") if scheme.method == "given" else ("id", "zone")
    return trips.withColumns({f"{end}_id": F.coalesce(*(f"{end}_{name}" for name in choices)) for end in ENDS})
