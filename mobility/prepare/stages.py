"""The stages that the tasks choose from."""

from dataclasses import replace

from ..core import schemas
from ..core.schemas import Table
from ..core.stage import Stage
from .settings import Preparation

_READING = "input.reading", "timezone"
_MAIN_INPUT = *_READING, "input.selection"


def _stage(title: str, version: int, *writes: Table, **declared: tuple) -> Stage:
    return Stage(title, version, f"{__package__}.{writes[0].name}", writes, **declared)


def _areas(settings: Preparation, key: str) -> list[Stage]:
    """The stage that makes polygons, if `places` or `regions` need any."""
    method = getattr(settings, key).method
    if method == "polygons" or (method == "auto" and settings.input.zones):
        return [_stage("Zones", 1, schemas.AREAS, files=("zones",), settings=("input.columns",))]
    if method == "blocks" or (method == "auto" and key == "places" and settings.input.roads):
        sizes = f"{key}.block_sizes"
        return [_stage("Road blocks", 1, schemas.AREAS, files=("roads",), settings=("input.columns", sizes))]
    return []


def people_stages(settings: Preparation) -> list[Stage]:
    areas = _areas(settings, "places")
    polygons = (schemas.AREAS,) * len(areas)
    if settings.input.fixes:
        rules: tuple[str, ...] = (*_MAIN_INPUT, "clean", "stays")
        tables: tuple[Table, ...] = schemas.STAYS, schemas.FIX_COUNTS, schemas.RECENT_FIXES, schemas.DAILY_QUALITY
        facts = _stage("Stays", 1, *tables, files=("fixes",), settings=rules)
        facts = replace(facts, task_modules=(f"{__package__}.resuming",))
    else:
        rules = (*_MAIN_INPUT, "places.method")
        tables = schemas.INPUT_VISITS, schemas.DUPLICATE_VISITS, schemas.DAILY_QUALITY
        facts = _stage("Reading visits", 1, *tables, reads=polygons, files=("visits",), settings=rules)
    sampling = ["seed"] * bool(settings.users.sample_users)
    visits = _stage(
        "Visits",
        1,
        *(schemas.VISITS, schemas.USERS, schemas.PLACES, schemas.TRANSITIONS),
        *[schemas.FIX_DAYS] * bool(settings.input.fixes),
        reads=(*facts.writes, *polygons),
        settings=("timezone", "stays.method", "places", "users", "split", *sampling),
    )
    pois = _stage(
        "POIs", 1, schemas.PLACE_POIS, reads=(schemas.PLACES,), files=("pois",), settings=_poi_rules(settings)
    )
    return [*areas, facts, visits, pois]


def trip_stages(settings: Preparation) -> list[Stage]:
    areas = _areas(settings, "regions")
    trips = _stage(
        "Trips",
        2,
        *(schemas.TRIPS, schemas.DUPLICATE_TRIPS, schemas.DAILY_QUALITY),
        reads=(schemas.AREAS,) * len(areas),
        files=("trips", "boundary"),
        settings=(*_MAIN_INPUT, "trips.row_rules", "regions.method", "regions.h3_resolution", "regions.cell_degrees"),
    )
    regions = _stage(
        "Regions and flows",
        2,
        *(schemas.REGIONS, schemas.FLOWS, schemas.DOCK_ALIASES),
        reads=trips.writes,
        settings=("split", "trips", "regions.count", "regions.refit"),
    )
    pois = _stage("POIs", 1, schemas.REGION_POIS, reads=regions.writes, files=("pois",), settings=_poi_rules(settings))
    return [*areas, trips, regions, pois]


def _poi_rules(settings: Preparation) -> tuple[str, ...]:
    return (*_READING, "pois") if settings.input.pois else ()
