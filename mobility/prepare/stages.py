"""The stages that the tasks choose from."""

from ..core import schemas
from ..core.schemas import Table
from ..core.stage import Stage
from . import demand_tables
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


def _trace_facts(settings: Preparation) -> Stage:
    """One pass over fixes or pings. Its tables end with the counts, the recent rows and `daily_quality`."""
    if settings.input.pings:
        title, rules = "Pings", ["clean"]
        tables = [schemas.PING_TRIPS, schemas.PING_COUNTS, schemas.RECENT_PINGS]
    else:
        title, rules = "Stays", ["clean", "stays", "trips.min_stay"]
        tables = [schemas.STAYS, schemas.TRACE_TRIPS, schemas.FIX_COUNTS, schemas.RECENT_FIXES]
    return Stage(
        title,
        2,
        f"{__package__}.trace_facts",
        (*tables, schemas.DAILY_QUALITY),
        files=(settings.input.main,),
        settings=(*_MAIN_INPUT, *rules),
        task_modules=(f"{__package__}.resuming", f"{__package__}.trace_trips"),
    )


def _derived_trips(settings: Preparation, facts: Stage, areas: list[Stage], key: str) -> Stage:
    """`key` says whether their ends are `places` or `regions`."""
    return Stage(
        "Trips",
        1,
        f"{__package__}.derived_trips",
        (schemas.VEHICLE_TRIPS if settings.input.pings else schemas.PERSON_TRIPS,),
        reads=(*facts.writes, *[schemas.AREAS] * len(areas)),
        files=("boundary",),
        settings=("task", "timezone", "stays", "trips.row_rules", *_cells(key)),
    )


def _cells(key: str) -> tuple[str, ...]:
    return f"{key}.method", f"{key}.h3_resolution", f"{key}.cell_degrees"


def people_stages(settings: Preparation) -> list[Stage]:
    areas = _areas(settings, "places")
    polygons = (schemas.AREAS,) * len(areas)
    if settings.input.fixes:
        facts = _trace_facts(settings)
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
        "POIs",
        2,
        *(schemas.PLACE_POIS, schemas.PUBLIC_PLACES),
        reads=(schemas.PLACES, *polygons),
        files=("pois",),
        settings=(*_poi_rules(settings), "places"),
    )
    return [*areas, facts, visits, pois, _derived_trips(settings, facts, areas, "places")]


def stages_to_trips(settings: Preparation) -> list[Stage]:
    """From ready-made trips, pings or fixes. The last one writes `trips`, whose ends are what regions are made of."""
    areas = _areas(settings, "regions")
    if not settings.input.trips:
        facts = _trace_facts(settings)
        return [*areas, facts, _derived_trips(settings, facts, areas, "regions")]
    trips = _stage(
        "Trips",
        4,
        *(schemas.TRIPS, schemas.DUPLICATE_TRIPS, schemas.DAILY_QUALITY),
        reads=(schemas.AREAS,) * len(areas),
        files=("trips", "boundary"),
        settings=(*_MAIN_INPUT, "trips.row_rules", *_cells("regions")),
    )
    return [*areas, trips]


def regions_stage(trips: Stage) -> Stage:
    return _stage(
        "Regions and flows",
        3,
        *(schemas.REGIONS, schemas.FLOWS, schemas.DOCK_ALIASES),
        reads=trips.writes,
        settings=("split", "trips", "regions.count", "regions.refit"),
    )


def trip_stages(settings: Preparation) -> list[Stage]:
    stages = stages_to_trips(settings)
    regions = regions_stage(stages[-1])
    pois = _stage("POIs", 1, schemas.REGION_POIS, reads=regions.writes, files=("pois",), settings=_poi_rules(settings))
    return [*stages, regions, pois]


def demand_stages(settings: Preparation) -> list[Stage]:
    inputs, outline = settings.input, [demand_tables.OUTLINE] * bool(settings.input.boundary)
    if inputs.counts:
        facts = demand_tables.INPUT_COUNTS, demand_tables.DUPLICATE_COUNTS, schemas.DAILY_QUALITY
        stages = [
            *_areas(settings, "regions"),
            _stage("Reading counts", 1, *facts, files=("counts",), settings=_MAIN_INPUT),
        ]
        reads = tuple(table for stage in stages for table in stage.writes)
    else:
        stages, reads = trip_stages(settings), (schemas.TRIPS, schemas.FLOWS)
    tables, rules = (demand_tables.COUNTS, demand_tables.STEPS, *outline), ("timezone", "split", "demand", "regions")
    stages.append(_stage("Counts", 1, *tables, reads=reads, files=("boundary",), settings=rules))
    ahead = _stage("Known ahead", 1, demand_tables.KNOWN_AHEAD, files=("known_ahead",), settings=_READING)
    return stages + [ahead] * bool(inputs.known_ahead)


def _poi_rules(settings: Preparation) -> tuple[str, ...]:
    return (*_READING, "pois") if settings.input.pois else ()
