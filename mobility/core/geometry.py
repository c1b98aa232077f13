"""Distances and place schemes, without a JVM. `prepare.places` assigns the same ids with Sedona."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import h3
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

EARTH_RADIUS_M = 6_371_000.0
METRES_PER_DEGREE = EARTH_RADIUS_M * np.pi / 180
WALK_M_S = 1.4


def distance_m(lon1: Any, lat1: Any, lon2: Any, lat2: Any) -> Any:
    """Haversine distance of numbers or arrays. The numba kernels compile this same function."""
    half = np.pi / 360
    spread = np.cos(lat1 * 2 * half) * np.cos(lat2 * 2 * half) * np.sin((lon2 - lon1) * half) ** 2
    return 2 * EARTH_RADIUS_M * np.arcsin(np.minimum(1.0, np.sqrt(np.sin((lat2 - lat1) * half) ** 2 + spread)))


def usual_travel_s(metres: Any) -> Any:
    """From door to door: on foot, across town, by motorway or by air. The numba kernels compile this too."""
    in_town = np.minimum(metres / WALK_M_S, 180 + metres / 8)
    return np.minimum(in_town, np.minimum(900 + metres / 25, 10_800 + metres / 220))


def on_sphere_m(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """[n, 3] positions whose straight-line distances are metres at a city's scale, anywhere on Earth."""
    east, north = np.radians(lon), np.radians(lat)
    unit = np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)
    return EARTH_RADIUS_M * np.stack(unit, axis=-1)


def utm_crs(lon: float, lat: float) -> str:
    zone = int((lon + 180) // 6) % 60 + 1
    return f"EPSG:{(32600 if lat >= 0 else 32700) + zone}"


@dataclass(frozen=True)
class PlaceScheme:
    """How a position becomes a place id.

    With `areas`, a position on a shared border goes to the smallest id, and one outside every area goes to
    its H3 cell. With `given`, the data brings its own ids and positions cannot be assigned.
    """

    method: Literal["h3", "grid", "areas", "given"]
    h3_resolution: int
    cell_degrees: float
    areas: pa.Table | None = None  # place_id, name, geometry

    def rule(self) -> dict[str, Any]:
        return {"method": self.method, "h3_resolution": self.h3_resolution, "cell_degrees": self.cell_degrees}

    def save(self, folder: Path) -> dict[str, Any]:
        if self.areas is not None:
            pq.write_table(self.areas, folder / "areas.parquet")
        return self.rule()

    @classmethod
    def load(cls, folder: Path, rule: dict[str, Any]) -> "PlaceScheme":
        areas = pq.read_table(folder / "areas.parquet") if rule["method"] == "areas" else None
        return cls(**rule, areas=areas)

    @cached_property
    def _areas(self) -> pd.DataFrame:
        if self.areas is None:
            return pd.DataFrame({"name": [], "shape": []})
        areas = self.areas.sort_by("place_id").to_pandas().set_index("place_id")
        return areas.assign(shape=shapely.from_wkb(areas["geometry"]))

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self._areas["shape"].to_numpy())

    @cached_property
    def _square_degrees(self) -> float:
        """Small beside nearly all areas, so that a square touches few."""
        west, south, east, north = shapely.bounds(self._tree.geometries).T
        return max(float(np.quantile(np.maximum(east - west, north - south), 0.1)) / 4, 1e-5)

    def _areas_near(self, lon: np.ndarray, lat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a position and an area that may hold it. Shapes are slow to make, so the tree is asked by square."""
        side = self._square_degrees
        square, squares = pd.factorize(np.floor(lon / side) + 1j * np.floor(lat / side))
        corners = ((axis + edge) * side for edge in (-1e-3, 1 + 1e-3) for axis in (squares.real, squares.imag))
        asked, near = self._tree.query(shapely.box(*corners))
        found = np.bincount(asked, minlength=len(squares))
        point = np.repeat(np.arange(len(lon)), found[square])
        skipped = np.cumsum(found)[square] - np.cumsum(found[square])
        return point, near[np.arange(len(point)) + skipped[point]]

    def assign(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """The place id of each position."""
        repeat, points = pd.factorize(lon + 1j * lat)
        lon, lat = points.real, points.imag
        if self.method == "grid":
            columns, rows = (np.floor(axis / self.cell_degrees).astype(int).tolist() for axis in (lon, lat))
            return np.array([f"grid:{x}:{y}" for x, y in zip(columns, rows, strict=True)], object)[repeat]
        ids = np.empty(len(points), object)
        area = np.full(len(points), len(self._areas))
        if self.method == "areas":
            point, near = self._areas_near(lon, lat)
            # Prepared shapes answer ten times as fast. These are this call's own, since threads cannot share them.
            own, used = pd.factorize(near)
            shapely.prepare(shapes := shapely.from_wkb(self._areas["geometry"].to_numpy()[used]))
            inside = shapely.intersects_xy(shapes[own], lon[point], lat[point])
            np.minimum.at(area, point[inside], near[inside])
        outside = area == len(self._areas)
        ids[~outside] = self._areas.index.to_numpy()[area[~outside]]
        positions = zip(lat[outside].tolist(), lon[outside].tolist(), strict=True)
        ids[outside] = ["h3:" + h3.latlng_to_cell(y, x, self.h3_resolution) for y, x in positions]
        return ids[repeat]

    def shapes(self, place_ids: np.ndarray) -> np.ndarray:
        """Each place's polygon; None for ids that the scheme did not make."""
        return np.array([self._shape(place_id) for place_id in place_ids], object)

    def centres(self, place_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lon and lat of a point well inside each place; NaN for ids that the scheme did not make."""
        shapes = self.shapes(place_ids)
        points = shapely.centroid(shapes)
        astray = ~shapely.contains(shapes, points)
        points[astray] = shapely.point_on_surface(shapes[astray])
        return (shapely.get_x(points) + 180) % 360 - 180, shapely.get_y(points)

    def names(self, place_ids: np.ndarray) -> list[str | None]:
        return [self._areas["name"].get(place_id) for place_id in place_ids]

    @cached_property
    def _shape_of_area(self) -> dict[str, shapely.Geometry]:
        return self._areas["shape"].to_dict()

    def _shape(self, place_id: str) -> shapely.Geometry | None:
        kind, _, cell = place_id.partition(":")
        if self.method == "given" or place_id in self._shape_of_area:
            return self._shape_of_area.get(place_id)
        if kind == "grid":
            x, y = (int(index) for index in cell.split(":"))
            return shapely.box(*(np.array([x, y, x + 1, y + 1]) * self.cell_degrees))
        if kind == "h3" and h3.is_valid_cell(cell):
            lat, lon = np.array(h3.cell_to_boundary(cell)).T
            return shapely.polygons(np.column_stack([np.unwrap(lon, period=360), lat]))
        return None
