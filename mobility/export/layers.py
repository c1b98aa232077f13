"""Gives a table's rows the geometry that a GIS user would expect."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from ..core.tables import Tables
from ..sources.values import to_numpy
from .files import GEOMETRY

_ENDS = (("origin_", "destination_"), ("from_place_", "to_place_"))
_SORTED_UP_TO = 2_000_000


def table_batches(tables: Tables, name: str) -> Iterator[pa.Table]:
    """A small table whole and sorted; a large one in its stored order."""
    if tables.count(name) <= _SORTED_UP_TO:
        return iter([tables.sorted(name)])
    return map(tables.as_shown, tables.scan(name, None))


class Geometries:
    def __init__(self, tables: Tables | None = None, regions: pd.DataFrame | None = None) -> None:
        """Of the tables' regions or places; or of these regions, by id."""
        name, self._key = ("places", "place_id") if tables and not tables.has("regions") else ("regions", "region_id")
        self._places = tables.read(name).to_pandas().set_index(self._key) if tables and tables.has(name) else regions

    def add(self, rows: pa.Table) -> pa.Table:
        """Its own polygon, else its point, else a line between its ends, else its region's shape."""
        names = rows.column_names
        if "shard" in names:
            rows = rows.drop_columns("shard")
        if "lon" in names:
            shapes = _wkb(self.positions(rows, ""), shapely.points)
            if GEOMETRY in names:
                return rows.drop_columns(GEOMETRY).append_column(GEOMETRY, pc.coalesce(rows[GEOMETRY], shapes))
        elif ends := next((ends for ends in _ENDS if f"{ends[0]}id" in names), None):
            shapes = _wkb(np.stack([self.positions(rows, end) for end in ends], axis=1), shapely.linestrings)
        elif GEOMETRY not in names and self._key in names and self._places is not None:
            shapes = pa.array(self._lookup(rows[self._key])[GEOMETRY], pa.binary(), from_pandas=True)
        else:
            return rows
        return rows.append_column(GEOMETRY, shapes)

    def _lookup(self, ids: pa.ChunkedArray) -> pd.DataFrame:
        assert self._places is not None
        return self._places.reindex(np.asarray(ids))

    def positions(self, rows: pa.Table, prefix: str) -> np.ndarray:
        """[rows, 2]: the row's own coordinates, else the centre of the place that it names."""
        position = np.full((len(rows), 2), np.nan)
        if f"{prefix}lon" in rows.column_names:
            position = np.column_stack([to_numpy(rows[f"{prefix}{axis}"]) for axis in ("lon", "lat")])
        if f"{prefix}id" in rows.column_names and self._places is not None and np.isnan(position).any():
            position = np.where(
                np.isnan(position), self._lookup(rows[f"{prefix}id"])[["lon", "lat"]].to_numpy(), position
            )
        return position


def _wkb(coordinates: np.ndarray, make: Callable[[np.ndarray], np.ndarray]) -> pa.Array:
    known = ~np.isnan(coordinates).any(axis=tuple(range(1, coordinates.ndim)))
    shapes = np.full(len(coordinates), None)
    if known.any():
        shapes[known] = shapely.to_wkb(make(coordinates[known]))
    return pa.array(shapes, pa.binary())
