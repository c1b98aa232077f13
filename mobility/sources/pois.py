"""Points of interest from CSV, Parquet, OSM and other map files."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import shapely

from ..errors import MobilityError
from .files import MAPS, OSM, File, say_left_out
from .layouts import POIS
from .rows import REASON, typed_rows
from .settings import InputSettings
from .shapes import read_features
from .source import open_source
from .times import Clock
from .values import as_text, to_numpy

_OSM_KEYS = ("amenity", "shop", "tourism", "leisure", "office", "craft", "historic", "aeroway", "railway")
_OSM_TAG = re.compile(r'"([^"]+)"=>"((?:[^"\\]|\\.)*)"')
_OSM_STOPS = {"aerodrome", "terminal", "gate", "heliport", "station", "halt", "subway_entrance", "tram_stop"}
# Mapped in great numbers, and nobody's destination.
_OSM_FURNITURE = {
    *("bench", "waste_basket", "waste_disposal", "recycling", "bicycle_parking", "parking_space", "clock"),
    *("parking_entrance", "post_box", "telephone", "vending_machine", "drinking_water", "information", "no"),
}


def check_pois(files: list[File], settings: InputSettings, timezone: str) -> None:
    for file in _without_notes(files):
        next(_rows_of(file, settings, timezone, first_look=True), None)


def read_pois(files: list[File], settings: InputSettings, timezone: str) -> tuple[pa.Table, dict[str | None, int]]:
    """`lon, lat, category, weight` of the usable POIs, and how many were kept (None) or rejected, by reason.

    Every weight is 1 unless the files have a `poi_weight` column.
    """
    kept, counts = [], Counter[str | None]({None: 0})
    for file in _without_notes(files):
        for rows, weighted in _rows_of(file, settings, timezone):
            weight = to_numpy(rows["poi_weight"]) if weighted else np.ones(len(rows))
            reason = pc.coalesce(
                rows[REASON],
                pc.if_else(rows["poi_category"].is_null(), "missing category", None),
                pc.if_else(pa.array(weight > 0), None, "no positive weight"),
            )
            counts.update(reason.to_pylist())
            columns = {name: rows[f"poi_{name}"] for name in ("lon", "lat", "category")}
            kept.append(pa.table({**columns, "weight": weight}).filter(reason.is_null()))
    if not counts[None]:
        reasons = "".join(f"; {rows:,} {reason}" for reason, rows in counts.items() if reason)
        raise MobilityError(f"{files[0].uri} has no usable POIs{reasons}. Check input.columns, or remove input.pois.")
    return pa.concat_tables(kept), dict(counts)


def _without_notes(files: list[File]) -> list[File]:
    data = [file for file in files if file.format != ".txt"] or files
    say_left_out([file.relative for file in files if file not in data])
    return data


def _rows_of(
    file: File, settings: InputSettings, timezone: str, first_look: bool = False
) -> Iterator[tuple[pa.Table, bool]]:
    """Typed rows, and whether they come with weights."""
    if not is_map(file):
        source = open_source([file], POIS, settings, timezone)
        if first_look:
            return
        for raw in (raw for piece in source.pieces for raw in piece.raw() if "poi_weight" in raw):
            _check_weights(raw["poi_weight"], file)
        yield source.read_all(), source.has("poi_weight")
        return
    is_osm = file.format in OSM
    for layer in ("points", "multipolygons") if is_osm else ("",):
        features = read_features(file, layer, first_look)
        points = shapely.point_on_surface(features.shapes)
        points[shapely.is_empty(points)] = None
        raw = {"poi_lon": pa.array(shapely.get_x(points)), "poi_lat": pa.array(shapely.get_y(points))}
        if is_osm:
            categories = pa.array(map(_osm_category, features.attributes.to_pylist()), pa.string())
            yield (
                typed_rows({**raw, "poi_category": categories}, POIS, Clock("UTC")).filter(categories.is_valid()),
                False,
            )
            continue
        for name in ("poi_category", "poi_weight"):
            if (values := features.column(POIS, name, settings)) is not None:
                raw[name] = values
        if "poi_category" not in raw:
            raise MobilityError(
                f"{file.uri} has no category. Its properties are "
                f"{', '.join(features.attributes.column_names)}. "
                "Name one in input.columns.poi_category."
            )
        yield typed_rows(raw, POIS, Clock("UTC")), "poi_weight" in raw


def _check_weights(weights: pa.Array, file: File) -> None:
    """Elsewhere a comma is a decimal mark, but popularity does run into thousands."""
    text = as_text(weights)
    if len(unclear := text.filter(pc.match_substring_regex(text, r"^[1-9]\d{0,2}(,\d{3})+(\.\d+)?$"))):
        raise MobilityError(
            f"{file.uri} has the weight {unclear[0].as_py()!r}, whose comma may mark thousands or decimals. "
            "Write the weights without commas."
        )


def is_map(file: File) -> bool:
    if file.format != ".parquet":
        return file.format in MAPS
    try:
        with file.open() as stored:
            return b"geo" in (pq.read_schema(stored).metadata or {})
    except pa.ArrowException:
        return False  # the tabular reader says what is wrong with it


def _osm_category(feature: dict[str, str | None]) -> str | None:
    """Such as "cafe", "bakery shop" or "office". GDAL gives some tags a column and packs the rest in one."""
    tags = {**feature, **dict(_OSM_TAG.findall(feature.get("other_tags") or ""))}
    for key in _OSM_KEYS:
        value = (tags.get(key) or "no").split(";")[0].strip()
        if value in _OSM_FURNITURE or (key in ("aeroway", "railway") and value not in _OSM_STOPS):
            continue
        if key == "office" or value == "yes":
            return key
        return value.replace("_", " ") + (" shop" if key == "shop" else "")
    return None
