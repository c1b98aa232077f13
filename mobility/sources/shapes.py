"""Roads, zones and boundaries from OSM, GeoJSON, GeoParquet, GeoPackage and shapefiles, in WGS 84."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import Transformer

from ..core import storage
from ..core.progress import say
from ..core.schemas import AREAS
from ..errors import MobilityError
from .files import LAYER, OSM, File
from .layouts import ROADS, ZONES, Layout, comparable
from .settings import InputSettings
from .values import as_text, as_zone_ids, plain, to_numpy

_MAIN_ROADS = ("motorway", "trunk", "primary", "secondary", "tertiary")
DRIVABLE = (*_MAIN_ROADS, *(f"{road}_link" for road in _MAIN_ROADS))
DRIVABLE += ("unclassified", "residential", "living_street", "road")
_FIRST_LOOK = 100  # features
_GEOMETRIES = {"points": "Point", "lines": "Line|Curve$", "multipolygons": "Polygon|Surface"}  # by OSM's layer
_FEATURE_ID = "fid"
_ROW_NUMBERS = (_FEATURE_ID, "objectid", "ogcfid")
_LIKE_AN_ID = re.compile(r"((?i:(^|[\W_])(id|no|num|number|key)|code|geoid)|ID|[a-z]Id)\d*$")


@dataclass(frozen=True)
class Features:
    file: File
    shapes: np.ndarray
    attributes: pa.Table

    def column(self, layout: Layout, name: str, settings: InputSettings) -> pa.Array | None:
        position = layout.match(self.attributes.column_names, settings.columns).get(name)
        if position is None and name in settings.columns:
            raise MobilityError(
                f"input.columns maps {name} to {settings.columns[name]!r}, but {self.file.uri} has only "
                f"{', '.join(self.attributes.column_names)}."
            )
        return None if position is None else self.attributes.column(position).combine_chunks()


@contextmanager
def _local_copy(file: File) -> Iterator[str]:
    """GDAL reads an object store, an archive or a name with ! or ? in its own way, so it is given plain files."""
    if not (storage.is_remote(file.uri) or file.archive or re.search(r"[!?#;{}]", file.path)):
        yield file.path
        return
    with TemporaryDirectory() as folder:
        for part in (file,) if file.archive else file.stored_in or (file,):
            with part.open() as stored:
                Path(folder, f"map{part.format}").write_bytes(stored.read())
        yield str(Path(folder, f"map{file.format}"))


def reproject(shapes: np.ndarray, source: Any, target: Any) -> np.ndarray:
    project = Transformer.from_crs(source, target, always_xy=True).transform
    return shapely.transform(shapes, project, interleaved=False)


def _layer(file: File, path: str, wanted: str) -> str | None:
    if file.layer or file.format in OSM:
        return file.layer or wanted
    layers = dict(pyogrio.list_layers(path)) if file.format in (".gpkg", ".zip") else {}
    maps = [name for name, geometry in layers.items() if geometry]
    fitting = [name for name in maps if re.search(f"Unknown|{_GEOMETRIES.get(wanted, '')}", layers[name])] or maps
    if len(fitting) > 1:
        raise MobilityError(
            f"{file.uri} has the layers {', '.join(fitting)}. Name one, as {file.uri + LAYER + fitting[0]!r}."
        )
    return next(iter(fitting), None)


def _read_with_gdal(file: File, wanted: str, first_look: bool) -> tuple[pa.Table, Any, Any]:
    """The attributes, with the features' own ids among them; the shapes as WKB; and the CRS."""
    with _local_copy(file) as path:
        layer, rows = _layer(file, path, wanted), _FIRST_LOOK if first_look else 65_536
        with pyogrio.open_arrow(path, layer, batch_size=rows, return_fids=True, use_pyarrow=True) as (meta, batches):
            # OSM's ways need the whole file read, so a first look gets none.
            read = islice(batches, file.format not in OSM) if first_look else batches
            table = pa.Table.from_batches(read, batches.schema)
        column = meta["geometry_name"] or "wkb_geometry"
        shapes = table[column].to_pylist()
        if any(wkb and int.from_bytes(wkb[1:5], "little" if wkb[0] else "big") % 65_536 % 1000 > 7 for wkb in shapes):
            # Arcs, which only this way of reading turns into lines.
            shapes = pyogrio.raw.read(path, layer, columns=[], max_features=len(table))[2]
    attributes = table.drop_columns([column])
    names = [_FEATURE_ID if name == "OGC_FID" else name for name in attributes.column_names]
    if names[0] in names[1:]:
        return attributes.remove_column(0), shapes, meta["crs"]
    return attributes.rename_columns(names), shapes, meta["crs"]


def read_features(file: File, wanted: str, first_look: bool = False) -> Features:
    """`wanted` is points, lines, multipolygons or nothing. A first look gives the columns and a few features."""
    try:
        if "parquet" in file.format:
            with file.open() as stored:
                table = pq.ParquetFile(stored).read()[: _FIRST_LOOK if first_look else None]
            geo = json.loads((table.schema.metadata or {}).get(b"geo", "{}"))
            column = geo.get("primary_column", "geometry")
            crs = geo.get("columns", {}).get(column, {}).get("crs")
            attributes, wkb = table.drop_columns([column]), table[column].to_pylist()
        else:
            attributes, wkb, crs = _read_with_gdal(file, wanted, first_look)
        shapes = shapely.force_2d(shapely.from_wkb(wkb, on_invalid="fix"))
    except (DataSourceError, DataLayerError, pa.ArrowException, KeyError, TypeError, NotImplementedError) as error:
        raise MobilityError(f"{file.uri} cannot be read as a map: {error}") from error
    if crs:
        shapes = reproject(shapes, crs, "EPSG:4326")
    if np.any(np.abs(shapely.bounds(shapes)) > [180, 90, 180, 90]):
        raise MobilityError(
            f"{file.uri} is not in longitude and latitude, and names no other coordinate system. "
            "Save it with its CRS; a shapefile needs its .prj file."
        )
    return Features(file, shapes, attributes)


def read_roads(files: list[File], settings: InputSettings) -> tuple[np.ndarray, dict[str | None, int]]:
    """The drivable lines, and how many features were kept (None) or rejected, by reason."""
    lines, counts = [], defaultdict[str | None, int](int)
    for file in files:
        features = read_features(file, "lines")
        classes = features.column(ROADS, "road_class", settings)
        is_line = np.isin(shapely.get_type_id(features.shapes), (1, 5)) & (shapely.length(features.shapes) > 0)
        drivable = is_line.copy()
        if classes is not None:  # OSMnx gives a merged road a list of classes
            words = (re.findall(r"\w+", str(one)) for one in classes.to_pylist())
            drivable &= np.array([any(word in DRIVABLE for word in one) for one in words], bool)
        lines.append(features.shapes[drivable])
        counts[None] += int(drivable.sum())
        counts["not a line"] += int(np.sum(~is_line))
        counts["not a drivable road"] += int(np.sum(is_line & ~drivable))
    if not counts[None]:
        raise MobilityError(f"{files[0].uri} has no drivable roads: lines of class {', '.join(DRIVABLE)}.")
    return np.concatenate(lines), dict(counts)


def zone_id_column(features: Features, settings: InputSettings) -> str | None:
    """The one column that can be the zones' ids, or None if nothing tells them apart."""
    table = features.attributes.filter(shapely.area(features.shapes) > 0)
    features.column(ZONES, "zone_id", settings)
    at = ZONES.match(table.column_names, settings.columns).get("zone_id")
    if at is not None and "zone_id" in settings.columns:
        return table.column_names[at]
    values = {
        name: as_text(column.combine_chunks()).to_pylist()
        for name, column in zip(table.column_names, table.columns, strict=True)
        if _could_be_ids(column)
    }
    distinct = [name for name, ids in values.items() if len(set(ids) - {None}) == len(table)]
    counted = [[str(start + row) for row in range(len(features.shapes))] for start in (0, 1)]
    counted = [list(compress(numbers, shapely.area(features.shapes) > 0)) for numbers in counted]
    numbers = [name for name in distinct if comparable(name) in _ROW_NUMBERS and values[name] in counted]
    own = table.column_names[0] if features.file.format == ".gpkg" else _FEATURE_ID  # a primary key has any name
    alike = [name for name in values if name not in numbers and (_LIKE_AN_ID.search(name) or name == own)]
    alike = alike if at is None else [table.column_names[at]]
    chosen = alike or [name for name in distinct if name not in numbers] or numbers[-1:]
    if not chosen or not len(table):
        return None
    doubt = f"could take its zones' ids from {' or '.join(chosen)}"
    if len(chosen) == 1 and chosen[0] not in distinct:
        doubt, ids = f"has polygons that share a {chosen[0]} or have none", values.get(chosen[0], [None])
        # TLC's LocationID runs 55, 56, 56, 58 where its OBJECTID, which the trips use, runs 55, 56, 57, 58.
        for name in distinct:
            if ids[-1] == values[name][-1] and all(values[name][ids.index(one)] == one for one in set(ids)):
                return name
    elif len(chosen) == 1 and (alike or comparable(chosen[0]) in ("name", "zone", "label", *_ROW_NUMBERS)):
        return chosen[0]
    raise MobilityError(
        f"{features.file.uri} {doubt}. Set input.columns.zone_id; polygons that share an id then become one zone. "
        f"These differ for every polygon: {', '.join(distinct) or 'none'}."
    )


def _could_be_ids(column: pa.ChunkedArray) -> bool:
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        return bool(np.all(np.nan_to_num(to_numpy(column)) % 1 == 0))
    return pa.types.is_integer(column.type) or pa.types.is_string(plain(column.combine_chunks()).type)


def read_zones(files: list[File], settings: InputSettings) -> pa.Table:
    """Polygons as the `areas` table."""
    pieces: dict[str, list[shapely.Geometry]] = defaultdict(list)
    names: dict[str, str | None] = {}
    for file in files:
        features, earlier = read_features(file, "multipolygons"), set(names)
        column, labels = zone_id_column(features, settings), features.column(ZONES, "zone_name", settings)
        say(f"  Zone ids of {file.relative}: {column or 'row numbers'}")
        ids = features.attributes[column].combine_chunks() if column else pa.array(range(len(features.shapes)))
        zone_names = [None] * len(ids) if labels is None else as_text(labels).to_pylist()
        for zone_id, name, shape in zip(as_zone_ids(ids).to_pylist(), zone_names, features.shapes, strict=True):
            if shape is None or not shape.area:
                continue
            if zone_id is None or (zone_id in earlier and "zone_id" not in settings.columns):
                raise MobilityError(f"{file.uri} has a polygon with no id of its own. Set input.columns.zone_id.")
            pieces[zone_id].append(shapely.make_valid(shape, method="structure", keep_collapsed=False))
            names.setdefault(zone_id, name)
    if not pieces:
        raise MobilityError(f"{files[0].uri} has no polygons.")
    shapes = [shapely.union_all(parts).wkb for parts in pieces.values()]
    return pa.table([list(names), list(names.values()), shapes], schema=AREAS.schema)


def read_boundary(files: list[File]) -> shapely.Geometry:
    """All the polygons as one. They need no ids."""
    shapes = np.concatenate([read_features(file, "multipolygons").shapes for file in files])
    if not len(polygons := shapes[shapely.area(shapes) > 0]):
        raise MobilityError(f"{files[0].uri} has no polygons.")
    return shapely.union_all(shapely.make_valid(polygons, method="structure", keep_collapsed=False))
