"""Looks at a user's files and writes a config for them."""

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import shapely

from ..config import load_config
from ..core import storage
from ..core.progress import say
from ..core.task import Task
from ..core.workspace import write_text
from ..errors import MobilityError
from ..prepare.demand_settings import NO_HOLIDAYS, country_of
from ..sources import shapes
from ..sources.axes import centre_of, is_inhabited
from ..sources.files import MAPS, OSM, TABLES, TRACKS, File, find_files, list_pois, list_shapes, list_source
from ..sources.known_ahead_files import read_known_ahead
from ..sources.layouts import COUNTS, FIXES, PINGS, POIS, ROADS, TRIPS, VISITS, ZONES, Layout, holds_visits
from ..sources.pois import is_map
from ..sources.rows import REASON
from ..sources.settings import MAIN_INPUTS, InputSettings
from ..sources.source import Piece, Source, open_source, read_header
from ..sources.times import Clock
from ..sources.unnamed import header_of_pings
from ..tasks import DEMAND, TASKS

_LAYOUTS = {layout.name: layout for layout in (COUNTS, TRIPS, VISITS, PINGS, FIXES, POIS)}
_NOTES = {
    "fixes": "raw GNSS fixes",
    "visits": "ready-made visits",
    "pings": "vehicles' positions; a trip is a run of occupied ones",
    "trips": "origin-destination trips",
    "counts": "trips by step, and by region or pair",
    "known_ahead": "columns that are known in advance",
    "roads": "places are the blocks between these",
    "pois": "points of interest",
    "zones": "these polygons are the places or regions",
    "boundary": "trips outside it are rejected",
}
_ROWS_PER_VOTE = 1000
_BOUNDARY_POLYGONS = 10  # more than this are zones


def write_config(data: Sequence[str], out: Path | None, timezone: str | None, task: str | None = None) -> Path:
    """`data` may also hold `input.key=value` settings, for files that need them."""
    overrides = [item for item in data if re.match(r"input\.[\w.]+=", item)]
    reading = load_config({"name": "init", "timezone": timezone or "UTC", "input": {"fixes": "."}}, overrides).input
    by_kind: dict[str, list[str]] = {}
    unknown: dict[str, MobilityError] = {}
    for location in (item for item in data if item not in overrides):
        try:
            kind = _kind(location, reading)
        except MobilityError as error:
            if reading.header or not (header := header_of_pings(_first_file(location), reading, timezone)):
                unknown[location] = error
                continue
            say(f"{location} has no header. Its columns look like {', '.join(header)}; if not, give input.header.")
            kind, reading = "pings", reading.model_copy(update={"header": header})
        by_kind.setdefault(kind, []).append(location)
    task = task or next((name for name, each in TASKS.items() if by_kind.keys() & set(each.inputs)), None)
    for location, fault in unknown.items():
        # Demand may take any table that has times.
        if task != DEMAND.name or not by_kind.keys() & set(MAIN_INPUTS):
            raise fault
        by_kind.setdefault("known_ahead", []).append(location)
    inputs = {kind: _one_location(kind, locations) for kind, locations in by_kind.items()}
    main = [kind for kind in inputs if kind in MAIN_INPUTS]
    if len(main) != 1:
        raise MobilityError(
            f"A config needs one of {', '.join(MAIN_INPUTS)}, and these files are {', '.join(inputs) or 'none'}."
        )
    if task not in (able := [name for name, each in TASKS.items() if main[0] in each.inputs]):
        raise MobilityError(f"From {main[0]}, the task can be {' or '.join(able)}, and not {task!r}.")

    layout = _LAYOUTS[main[0]]
    files = list_source(inputs[main[0]], layout)
    timezone = timezone or _zone_of(open_source(files, layout, reading, "UTC"), inputs)
    source = open_source(files, layout, reading, timezone)
    stem = re.sub(r"\W+", "-", Path(re.sub(r"/[^/]*\*.*", "", inputs[main[0]])).name.partition(".")[0]).strip("-")
    out = out or Path(f"{stem or 'mobility'}.yaml")
    if out.exists():
        raise MobilityError(f"{out} exists already. Choose another name with --out.")
    text = _text(
        re.sub(r"\W+", "-", out.stem).strip("-"), TASKS[task], timezone, inputs, reading, out.absolute().parent
    )

    say(f"{main[0]}: {len(files):,} file(s), about {source.estimated_rows:,} rows")
    _show_table(source, timezone)
    for kind in (kind for kind in inputs if kind not in main):
        say(f"{kind}: {inputs[kind]}")
        if kind == "known_ahead":
            names = read_known_ahead(list_source(inputs[kind], COUNTS), reading, timezone).column_names
            say("  columns: " + ", ".join(repr(name[1:-1]) for name in names if name.startswith("[")))
            continue
        file = (list_pois if kind == "pois" else list_shapes)(inputs[kind])[0]
        if is_map(file):
            _show_map(kind, file, reading)
        else:
            _show_table(open_source([file], POIS, reading, timezone), timezone)
    say(f"Time zone: {timezone}")
    write_text(out, text)
    say(f"Wrote {out}. Next: mobility run {out}")
    return out


def _show_table(source: Source, timezone: str) -> None:
    """What was chosen for each way of naming the columns, and what the first row then comes to."""
    by_names: dict[tuple[tuple[tuple[str, str], ...], Clock], Piece] = {}
    for piece in source.pieces:
        names = tuple((ours, piece.part.header[at]) for ours, at in piece.part.columns.items())
        by_names.setdefault((names, piece.clock), piece)
    for (names, clock), piece in by_names.items():
        if len(by_names) > 1:
            say(f"  in {piece.part.file.relative} and its like")
        say("  columns: " + ", ".join(f"{ours} from {theirs!r}" for ours, theirs in names))
        if piece.user_id is not None:
            say(f"  {source.layout.owner} comes from the path; the first is {piece.user_id!r}")
        if not (rows := piece.first_rows(source.layout)):
            continue
        usable = rows.filter(rows[REASON].is_null())
        for time in (ours for ours, _ in names if source.layout.columns[ours].kind == "time"):
            first = next((moment for moment in usable[time].to_pylist() if moment), None)
            say(
                f"  {time} is in {clock.of(time).timezone} unless it is an epoch or has an offset"
                + (f", with dates {clock.date_order}" if clock.date_order else "")
                + (f"; the first is {first.astimezone(ZoneInfo(timezone))}" if first else "")
            )
        reasons = Counter(rows[REASON].drop_null().to_pylist())
        rejected = "".join(f"; {count:,} {reason}" for reason, count in reasons.items())
        say(f"  {len(usable):,} of the first {len(rows):,} rows are readable{rejected}")


def _show_map(kind: str, file: File, reading: InputSettings) -> None:
    features = shapes.read_features(
        file, {"roads": "lines", "pois": "points"}.get(kind, "multipolygons"), kind != "zones"
    )
    names = features.attributes.column_names
    layout = {"roads": ROADS, "pois": POIS, "zones": ZONES}.get(kind, Layout(kind, {}, []))
    chosen = {ours: names[at] for ours, at in layout.match(names, reading.columns).items()}
    if kind == "zones":
        chosen["zone_id"] = shapes.zone_id_column(features, reading) or "the row number"
    if chosen:
        say("  columns: " + ", ".join(f"{ours} from {theirs!r}" for ours, theirs in chosen.items()))
    elif kind == "roads":
        say("  no column gives a road's class, so every line counts")


def _first_file(location: str) -> File:
    files = find_files(location, [*TABLES, *TRACKS, *(suffix for suffix in MAPS if suffix != ".zip")])
    return min(files, key=lambda file: (file.format in MAPS and file.format != ".parquet", file.format == ".txt"))


def _kind(location: str, reading: InputSettings) -> str:
    file = _first_file(location)
    if file.format in TRACKS:
        return "fixes"
    if file.format == ".parquet" and is_map(file) and (kind := _kind_of_map(file)) != "pois":
        return kind  # lines and polygons may have times and categories too
    faults = {}
    for kind, layout in _LAYOUTS.items() if file.format in TABLES else ():
        try:
            header = read_header(file, layout, reading)
        except MobilityError as fault:
            faults[kind] = fault
            continue
        # Rows of people are not POIs, though they have a position and a category.
        of_people = {"user_id", "started_at"} & set(VISITS.match(header, reading.columns))
        if kind == "pois" and of_people:
            raise MobilityError(f"This is not POIs, since it has users or times. As visits: {faults['visits']}")
        if kind == "counts" and "user_id" in of_people:
            continue
        if kind != "visits" or holds_visits(header, reading.columns):
            return kind
    if is_map(file):
        return _kind_of_map(list_shapes(location)[0])
    raise MobilityError(f"This is not fixes, visits, pings, trips, counts or POIs. As fixes: {faults['fixes']}")


def _kind_of_map(file: File) -> str:
    if file.format in OSM:
        return "roads"
    found = shapes.read_features(file, "", first_look=True).shapes
    dimension = int(np.median(shapely.get_dimensions(found))) if len(found) else -1
    if dimension < 0:
        raise MobilityError(f"{file.uri} has no shapes.")
    return ("pois", "roads", "zones" if len(found) > _BOUNDARY_POLYGONS else "boundary")[dimension]


def _one_location(kind: str, locations: list[str]) -> str:
    """A shell expands *.csv into many names, and a config takes the pattern."""
    if len(locations) == 1:
        return locations[0]
    paths = [Path(location).absolute().parts for location in locations]
    parts = []
    for names in zip(*paths, strict=False):
        start, end = os.path.commonprefix(names), os.path.commonprefix([name[::-1] for name in names])[::-1]
        shared = min(map(len, names)) - len(start)
        parts.append(start if len(set(names)) == 1 else f"{start}*{end[max(len(end) - shared, 0) :]}")
    pattern, formats = str(Path(*parts)), [*TABLES, *TRACKS, *MAPS]
    given = {file.uri for location in locations for file in find_files(location, formats)}
    if {file.uri for file in find_files(pattern, formats)} != given:
        raise MobilityError(f"Several of these are {kind}. Put them in a folder of their own, and name that.")
    return pattern


def _zone_of(source: Source, inputs: dict[str, str]) -> str:
    """The zone that most of the rows lie in."""
    from tzfpy import get_tz

    zones = Counter[str]()
    for piece in source.pieces[:: len(source.pieces) // 12 + 1]:
        for rows in islice(piece.read(source.layout), 1):
            for start in range(0, len(rows), _ROWS_PER_VOTE):
                if (centre := centre_of(rows[start : start + _ROWS_PER_VOTE])) is not None:
                    zones[get_tz(*centre.tolist())] += min(_ROWS_PER_VOTE, len(rows) - start)
    if not zones and "zones" in inputs:
        polygons = shapes.read_features(list_shapes(inputs["zones"])[0], "multipolygons").shapes
        zones[get_tz(*np.median(shapely.get_coordinates(polygons), axis=0).tolist())] = 1
    zone = max(zones, key=zones.__getitem__, default=None)
    if not zone or not is_inhabited(zone):
        raise MobilityError("The files do not show the study area's time zone. Give it, as --timezone Asia/Shanghai.")
    return zone


def _text(name: str, task: Task, timezone: str, inputs: dict[str, str], reading: InputSettings, folder: Path) -> str:
    def quoted(value: object) -> str:
        return json.dumps(value, ensure_ascii=False)

    def path(location: str) -> str:
        return location if storage.is_remote(location) else os.path.relpath(Path(location).absolute(), folder)

    others = [each.name for each in TASKS.values() if each is not task and inputs.keys() & set(each.inputs)]
    demand = [
        "demand:",
        f"  holidays: {quoted(country_of(timezone) or NO_HOLIDAYS)}  # a country, a part of one such as DE-BY, or none",
        "  horizon: 24  # steps ahead",
        "  # step: 1h  # 15min to 1d; by default an hour, or the counts' own if that is longer",
    ]
    lines = [
        "# Paths are relative to this file. docs/configuration.md lists every key.",
        f"name: {quoted(name)}  # of the registered model and the experiment",
        f"task: {task.name}" + f"  # or {' or '.join(others)}, with its own model" * bool(others),
        f"timezone: {timezone}  # the study area's",
        f"workspace: {quoted(f'runs/{name}')}  # tables, metrics, the report and the MLflow store",
        "input:",
        *(f"  {kind}: {quoted(path(location))}  # {_NOTES[kind]}" for kind, location in inputs.items()),
        f"  clock: {reading.clock}  # of times without an offset: local or utc",
        *(
            f"  {key}: {quoted(value)}"
            for key, value in reading.model_dump(exclude_defaults=True, exclude={"fixes", "clock"}).items()
        ),
        *demand * (task is DEMAND),
        f"model: {task.default_model}  # or "
        + "".join(f"{name}, the paper's; or " for name in task.papers_models[:1])
        + "none",
        "seed: 0",
    ]
    return "\n".join(lines) + "\n"
