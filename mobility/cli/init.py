"""Looks at a user's files and writes a config for them."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from ..config import load_config
from ..core import storage
from ..core.progress import say
from ..core.workspace import write_text
from ..errors import MobilityError
from ..sources import shapes
from ..sources.files import File, find_files
from ..sources.layouts import FIXES, POIS, TRIPS, VISITS, holds_visits
from ..sources.pois import is_geoparquet
from ..sources.rows import REASON
from ..sources.settings import InputSettings
from ..sources.source import READERS, list_source, open_source, read_header
from ..sources.values import to_numpy

_LAYOUTS = {layout.name: layout for layout in (TRIPS, VISITS, FIXES, POIS)}
_NOTES = {
    "fixes": "raw GNSS fixes",
    "visits": "ready-made visits",
    "trips": "origin-destination trips",
    "roads": "places are the blocks between these",
    "pois": "points of interest",
    "zones": "these polygons are the places or regions",
    "boundary": "trips outside it are rejected",
}
_BOUNDARY_POLYGONS = 10  # more than this are zones


def write_config(data: Sequence[str], out: Path | None, timezone: str | None) -> Path:
    """`data` may also hold `input.key=value` settings, for files that need them."""
    overrides = [item for item in data if re.match(r"input\.[\w.]+=", item)]
    reading = load_config({"name": "init", "timezone": timezone or "UTC", "input": {"fixes": "."}}, overrides).input
    by_kind: dict[str, list[str]] = {}
    for location in (item for item in data if item not in overrides):
        by_kind.setdefault(_kind(location, reading), []).append(location)
    inputs = {kind: _one_location(kind, locations) for kind, locations in by_kind.items()}
    main = [kind for kind in inputs if kind in ("fixes", "visits", "trips")]
    if len(main) != 1:
        raise MobilityError(
            f"A config needs one of fixes, visits and trips, and these files are {', '.join(inputs) or 'none'}."
        )

    layout = _LAYOUTS[main[0]]
    files = list_source(inputs[main[0]], layout)
    source = open_source(files, layout, reading, timezone or "UTC")
    sample = next(rows for piece in source.pieces for rows in piece.read(layout))
    timezone = timezone or _zone_of(sample, inputs)
    stem = re.sub(r"\W+", "-", Path(re.sub(r"/[^/]*\*.*", "", inputs[main[0]])).name.partition(".")[0]).strip("-")
    out = out or Path(f"{stem or 'mobility'}.yaml")
    if out.exists():
        raise MobilityError(f"{out} exists already. Choose another name with --out.")
    text = _text(re.sub(r"\W+", "-", out.stem).strip("-"), timezone, inputs, reading, out.absolute().parent)
    open_source(files, layout, reading, timezone)  # swapped axes show only against the zone

    part = source.pieces[0].part
    say(f"{main[0]}: {len(files):,} file(s), about {source.estimated_rows:,} rows")
    say("  columns: " + ", ".join(f"{ours} from {part.header[at]!r}" for ours, at in part.columns.items()))
    if source.pieces[0].user_id is not None:
        say(f"  user_id comes from the path; the first is {source.pieces[0].user_id!r}")
    say(f"  {sample[REASON].null_count:,} of the first {len(sample):,} rows are readable")
    for kind in inputs.keys() - main:
        say(f"{kind}: {inputs[kind]}")
    say(f"Time zone: {timezone}. Times without an offset are taken as {reading.clock}.")
    write_text(out, text)
    say(f"Wrote {out}. Next: mobility run {out}")
    return out


def _kind(location: str, reading: InputSettings) -> str:
    try:
        file = list_source(location, FIXES)[0]
    except MobilityError:
        return _kind_of_map(find_files(location, [*shapes.FORMATS, *READERS])[0])
    if file.format in (".plt", ".gpx"):
        return "fixes"
    faults = []
    for kind, layout in _LAYOUTS.items():
        try:
            header = read_header(file, layout, reading)
        except MobilityError as fault:
            faults.append(fault)
            continue
        if kind != "visits" or holds_visits(header, reading.columns):
            return kind
    if is_geoparquet(file):
        return _kind_of_map(file)
    raise MobilityError(f"This is not fixes, visits, trips or POIs. As fixes: {faults[-2]}")


def _kind_of_map(file: File) -> str:
    if file.format in shapes.OSM_FORMATS:
        return "roads"
    found = shapes.read_features(file, "lines").shapes
    dimension = int(np.median(shapely.get_dimensions(found))) if len(found) else -1
    if dimension < 0:
        raise MobilityError(f"{file.uri} has no shapes.")
    return ("pois", "roads", "zones" if len(found) > _BOUNDARY_POLYGONS else "boundary")[dimension]


def _one_location(kind: str, locations: list[str]) -> str:
    """A shell expands *.csv into many names, and a config takes the pattern."""
    if len(locations) == 1:
        return locations[0]
    names = [str(Path(location).absolute()) for location in locations]
    start, end = os.path.commonprefix(names), os.path.commonprefix([name[::-1] for name in names])[::-1]
    pattern = f"{start}*{end.rpartition('/')[2]}"
    if {file.path for file in find_files(pattern, [*READERS, *shapes.FORMATS, ".plt", ".gpx"])} != set(names):
        raise MobilityError(f"Several of these are {kind}. Put them in a folder of their own, and name that.")
    return pattern


def _zone_of(sample: Any, inputs: dict[str, str]) -> str:
    from tzfpy import get_tz

    kept = sample.filter(sample[REASON].is_null())
    name = next(name for name in kept.column_names if name.endswith("lon"))
    points = np.column_stack([to_numpy(kept[name]), to_numpy(kept[name.replace("lon", "lat")])])
    points = points[~np.isnan(points).any(axis=1)]
    if not len(points) and "zones" in inputs:
        points = shapely.get_coordinates(shapes.read_features(shapes.list_shapes(inputs["zones"])[0], "").shapes)
    zone = len(points) and get_tz(*np.median(points, axis=0).tolist())
    if not zone or zone.startswith(("Etc/", "Antarctica/")):
        raise MobilityError("The files do not show the study area's time zone. Give it, as --timezone Asia/Shanghai.")
    return zone


def _text(name: str, timezone: str, inputs: dict[str, str], reading: InputSettings, folder: Path) -> str:
    def quoted(value: object) -> str:
        return json.dumps(value, ensure_ascii=False)

    def path(location: str) -> str:
        return location if storage.is_remote(location) else os.path.relpath(Path(location).absolute(), folder)

    is_trips = "trips" in inputs
    lines = [
        "# Paths are relative to this file. docs/configuration.md lists every key.",
        f"name: {quoted(name)}  # of the registered model and the experiment",
        f"task: {'destination' if is_trips else 'next-location'}",
        f"timezone: {timezone}  # the study area's",
        f"workspace: {quoted(f'runs/{name}')}  # tables, metrics, the report and the MLflow store",
        "input:",
        *(f"  {kind}: {quoted(path(location))}  # {_NOTES[kind]}" for kind, location in inputs.items()),
        f"  clock: {reading.clock}  # of times without an offset: local or utc",
        *(
            f"  {key}: {quoted(value)}"
            for key, value in reading.model_dump(exclude_defaults=True, exclude={"fixes", "clock"}).items()
        ),
        f"model: {'flow' if is_trips else 'habit'}  # or {'tprm' if is_trips else 'remvl'}, the paper's; or none",
        "seed: 0",
    ]
    return "\n".join(lines) + "\n"
