"""Roads, zones and boundaries from OSM, GeoJSON, GeoParquet, GeoPackage and shapefiles, in WGS 84."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyogrio
import shapely
from pyarrow import fs
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import Transformer

from ..core import storage
from ..core.schemas import AREAS
from ..errors import MobilityError
from .files import File, find_files
from .layouts import ROADS, ZONES, Layout
from .settings import InputSettings
from .values import as_text

OSM_FORMATS = (".pbf", ".osm")
FORMATS = (*OSM_FORMATS, ".geojson", ".json", ".parquet", ".geoparquet", ".gpkg", ".shp", ".zip")
_MAIN_ROADS = ("motorway", "trunk", "primary", "secondary", "tertiary")
DRIVABLE = (*_MAIN_ROADS, *(f"{road}_link" for road in _MAIN_ROADS))
DRIVABLE += ("unclassified", "residential", "living_street", "road")
_FIRST_LOOK = 100  # features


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


def list_shapes(location: str) -> list[File]:
    """A shapefile's size and time include its companions', since its attributes and CRS are in those."""
    files = find_files(location, FORMATS)
    for index, file in enumerate(files):
        if companions := _companions(file):
            size, modified = sum(c.size for c in companions), max(c.mtime_ns or 0 for c in companions)
            files[index] = replace(file, size=file.size + size, modified_ns=max(file.modified_ns, modified))
    return files


def _companions(file: File) -> list[fs.FileInfo]:
    suffixes = ("dbf", "shx", "prj", "cpg") if file.format == ".shp" else ()
    found = file.system.get_file_info([f"{file.path[:-3]}{spelling}" for s in suffixes for spelling in (s, s.upper())])
    return [companion for companion in found if companion.is_file]


@contextmanager
def local_copy(file: File) -> Iterator[str]:
    """GDAL has its own way to reach object stores, so it is given local files."""
    if not storage.is_remote(file.uri):
        yield file.path
        return
    with TemporaryDirectory() as folder:
        for path in [file.path, *(companion.path for companion in _companions(file))]:
            storage.copy(replace(file, path=path).uri, Path(folder, Path(path).name))
        yield str(Path(folder, Path(file.path).name))


def reproject(shapes: np.ndarray, source: Any, target: Any) -> np.ndarray:
    project = Transformer.from_crs(source, target, always_xy=True).transform
    return shapely.transform(shapes, project, interleaved=False)


def read_features(file: File, osm_layer: str, first_look: bool = False) -> Features:
    """A first look gives the columns and a few features; none from OSM, whose ways need the whole file read."""
    is_osm, most = file.format in OSM_FORMATS, _FIRST_LOOK if first_look else None
    try:
        if "parquet" in file.format:
            stored = pyarrow.dataset.dataset(file.path, filesystem=file.system)
            table = stored.head(most) if most else stored.to_table()
            geo = json.loads((table.schema.metadata or {}).get(b"geo", "{}"))
            column = geo.get("primary_column", "geometry")
            crs = geo.get("columns", {}).get(column, {}).get("crs")
        else:
            with local_copy(file) as path:
                layer = osm_layer if is_osm else None
                with pyogrio.open_arrow(path, layer, batch_size=most or 65_536, use_pyarrow=True) as (meta, batches):
                    wanted = islice(batches, 0 if is_osm else 1) if first_look else batches
                    table = pa.Table.from_batches(wanted, batches.schema)
            column, crs = meta["geometry_name"] or "wkb_geometry", meta["crs"]
        shapes = shapely.force_2d(shapely.from_wkb(table[column].to_pylist(), on_invalid="ignore"))
    except (DataSourceError, DataLayerError, pa.ArrowException, KeyError) as error:
        raise MobilityError(f"{file.uri} cannot be read as a map: {error}") from error
    if crs:
        shapes = reproject(shapes, crs, "EPSG:4326")
    if np.any(np.abs(shapely.bounds(shapes)) > [180, 90, 180, 90]):
        raise MobilityError(
            f"{file.uri} is not in longitude and latitude, and names no other coordinate system. "
            "Save it with its CRS; a shapefile needs its .prj file."
        )
    return Features(file, shapes, table.drop_columns([column]))


def read_roads(files: list[File], settings: InputSettings) -> tuple[np.ndarray, dict[str | None, int]]:
    """The drivable lines, and how many features were kept (None) or rejected, by reason."""
    lines, counts = [], defaultdict[str | None, int](int)
    for file in files:
        features = read_features(file, "lines")
        classes = features.column(ROADS, "road_class", settings)
        is_line = np.isin(shapely.get_type_id(features.shapes), (1, 5)) & (shapely.length(features.shapes) > 0)
        drivable = is_line if classes is None else is_line & np.isin(as_text(classes).to_pylist(), DRIVABLE)
        lines.append(features.shapes[drivable])
        counts[None] += int(drivable.sum())
        counts["not a line"] += int(np.sum(~is_line))
        counts["not a drivable road"] += int(np.sum(is_line & ~drivable))
    if not counts[None]:
        raise MobilityError(f"{files[0].uri} has no drivable roads: lines of class {', '.join(DRIVABLE)}.")
    return np.concatenate(lines), dict(counts)


def read_zones(files: list[File], settings: InputSettings) -> pa.Table:
    """Polygons as the `areas` table. Features that share an id are one zone; without ids, they are numbered."""
    pieces: dict[str, list[shapely.Geometry]] = defaultdict(list)
    names: dict[str, str | None] = {}
    for file in files:
        features = read_features(file, "multipolygons")
        ids, labels = (features.column(ZONES, name, settings) for name in ("zone_id", "zone_name"))
        numbers = [str(len(names) + number) for number in range(len(features.shapes))]
        zone_ids = numbers if ids is None else as_text(ids).to_pylist()
        zone_names = [None] * len(numbers) if labels is None else as_text(labels).to_pylist()
        for zone_id, name, shape in zip(zone_ids, zone_names, features.shapes, strict=True):
            if shape is None or not shape.area:
                continue
            if zone_id is None:
                raise MobilityError(f"{file.uri} has a polygon with no id. Set input.columns.zone_id.")
            pieces[zone_id].append(shapely.make_valid(shape, method="structure", keep_collapsed=False))
            names.setdefault(zone_id, name)
    if not pieces:
        raise MobilityError(f"{files[0].uri} has no polygons.")
    shapes = [shapely.union_all(parts).wkb for parts in pieces.values()]
    return pa.table([list(names), list(names.values()), shapes], schema=AREAS.schema)
