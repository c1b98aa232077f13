"""The stages of the next-location task. Spark is imported only by a stage that has to run."""

from ..core.progress import say
from ..core.tables import SCHEMAS
from ..errors import MobilityError
from ..sources.files import signature
from ..sources.layouts import FIXES, VISITS
from ..sources.pois import list_pois, read_pois
from ..sources.rows import REASON
from ..sources.source import Source, open_source
from .limits import refuse_early
from .schemes import make_scheme
from .settings import Preparation
from .stage import SHORT_ROWS, Output, StageRunner

_FIXES_PER_STAY = 30  # about, in sparse traces
_VISIT_TABLES = ["visits", "users", "places", "transitions"]


def prepare_next_location(run: StageRunner) -> None:
    visits = (_from_fixes if run.settings.input.fixes else _from_visits)(run)
    _pois_of_places(run, visits)
    kept = run.tables.read("users", ["kept"])["kept"].to_pylist()
    say(f"  users: {sum(kept):,} of {len(kept):,} kept; split {run.tables.facts('visits')['split']}")


def prepare_stays(run: StageRunner) -> str:
    settings = run.settings
    files = run.main_files(FIXES)

    def build() -> Output:
        source = open_source(files, FIXES, settings.input, settings.timezone).without(run.forgotten)
        refuse_early(source)
        run.is_short = source.estimated_rows < SHORT_ROWS * _FIXES_PER_STAY  # only stays become rows in the JVM
        from .stays import detect_stays

        return detect_stays(run.spark, source, settings)

    inputs = [
        signature(files),
        run.forgotten,
        settings.input.reading(),
        settings.timezone,
        settings.clean,
        settings.stays,
    ]
    return run.stage("Stays", ["stays", "fix_days"], inputs, build)


def _method(settings: Preparation) -> str:
    if settings.places.method != "auto":
        return settings.places.method
    return "polygons" if settings.input.zones else "blocks" if settings.input.roads else "h3"


def _rules(settings: Preparation) -> list[object]:
    return [settings.timezone, settings.users, settings.split, settings.users.sample_users and settings.seed]


def _from_fixes(run: StageRunner) -> str:
    settings = run.settings
    stays = prepare_stays(run)
    run.is_short = run.tables.count("stays") < SHORT_ROWS
    scheme, facts = make_scheme(run, _method(settings), settings.places)

    def build() -> Output:
        from .visits import visit_tables

        rows = run.read("stays").selectExpr("*", "CAST(NULL AS STRING) AS category")
        output = visit_tables(rows, run.read("fix_days"), scheme, settings, set())
        return Output(output.tables, facts={**facts, **output.facts})

    return run.stage("Visits", _VISIT_TABLES, [stays, facts, _rules(settings)], build)


def _visits_method(source: Source, settings: Preparation) -> str:
    """Visits keep their own ids unless they have none, or the config asks for other places."""
    inputs = settings.input
    asked = settings.places.method != "auto" or inputs.roads or inputs.zones
    if not asked and not source.file_without("place_id"):
        return "given"
    if part := source.file_without("lon") or source.file_without("lat"):
        raise MobilityError(
            f"{part.file.uri} has no coordinates, so its visits cannot be put in {_method(settings)} places. "
            "To use its own ids, give every file a place_id and leave places.method, roads and zones unset."
        )
    return _method(settings)


def _from_visits(run: StageRunner) -> str:
    settings = run.settings
    files = run.main_files(VISITS)
    source = open_source(files, VISITS, settings.input, settings.timezone).without(run.forgotten)
    given = {column for column in ("split", "is_target") if source.has(column)}
    for column in given:
        if part := source.file_without(column):
            raise MobilityError(f"{part.file.uri} has no {column} column, and the other files do. Give it to all.")
    scheme, facts = make_scheme(run, _visits_method(source, settings), settings.places)

    def build() -> Output:
        from .frames import count_reasons
        from .visits import read_visits, visit_tables

        rows = read_visits(run.spark, source, scheme, bool(given))
        output = visit_tables(rows.where(rows[REASON].isNull()), None, scheme, settings, given)
        return Output(output.tables, {"visits": count_reasons(rows)}, {**facts, **output.facts})

    return run.stage(
        "Visits",
        _VISIT_TABLES,
        [signature(files), run.forgotten, settings.input.reading(), facts, _rules(settings)],
        build,
    )


def _pois_of_places(run: StageRunner, visits: str) -> None:
    settings = run.settings
    files = list_pois(settings.input.pois) if settings.input.pois else []

    def build() -> Output:
        if not files:
            return Output({"place_pois": SCHEMAS["place_pois"].empty_table()})
        from .pois import nearby_pois

        pois, counts = read_pois(files, settings.input, settings.timezone)
        around = nearby_pois(run.read("places"), pois, settings.pois.radius_m, ["place_id"])
        return Output({"place_pois": around}, {"pois": counts})

    run.stage("POIs", ["place_pois"], [visits, signature(files), settings.pois.radius_m], build)
