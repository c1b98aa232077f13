"""The project's roads, zones and boundary: the lines under the maps, and names for places that have none."""

import re

import numpy as np
import pandas as pd
import shapely

from ..sources.files import list_shapes
from ..sources.layouts import ROADS
from ..sources.shapes import DRIVABLE, Features, read_features
from .maps import mercator, projected
from .parts import ReportInputs

_ROAD_M, _NEIGHBOUR_M = 1500, 400  # on the map, where a metre shrinks away from the equator
_LONGEST_NAME = 100
_COMPASS = np.array(["N", "NE", "E", "SE", "S", "SW", "W", "NW"])


class Ground:
    def __init__(self, inputs: ReportInputs) -> None:
        self.inputs, given = inputs, inputs.input
        self.roads, self.districts = self._read(given.roads, "lines"), self._read(given.boundary, "multipolygons")
        has_zones = given.zones and inputs.tables.has("areas")
        zones = shapely.from_wkb(inputs.tables.read("areas")["geometry"].to_pylist() if has_zones else [])
        outlines = shapely.boundary(np.concatenate([self.districts["shape"], projected(zones)]))
        self.lines = np.concatenate([self.roads["shape"], outlines])

    def _read(self, path: str | None, wanted: str) -> pd.DataFrame:
        found = [pd.DataFrame({"shape": [], "name": []}, dtype=object)]
        for file in list_shapes(path) if path else ():
            features = read_features(file, wanted)
            kept = shapely.get_dimensions(features.shapes) == (1 if wanted == "lines" else 2)
            if wanted == "lines" and (classes := features.column(ROADS, "road_class", self.inputs.input)) is not None:
                drivable = re.compile("|".join(DRIVABLE))
                kept &= np.array([bool(drivable.search(str(one))) for one in classes.to_pylist()], bool)
            found.append(pd.DataFrame({"shape": projected(features.shapes), "name": _names(features)})[kept])
        return pd.concat(found, ignore_index=True)

    def labels(self, places: pd.DataFrame, pois: str) -> pd.Series:
        """A distinct name for each of `places`, which come busiest first and are indexed as the table `pois` is.

        One that has none is called after a road, a named neighbour or its POIs, or else by its way from the centre.
        """
        labels, located = places["name"].astype(object).copy(), places.dropna(subset="lon")
        points = pd.Series(shapely.points(*mercator(located["lon"], located["lat"])), located.index)
        if len(nameless := points[located["name"].isna()]):
            near = _nearest(nameless, self.roads, _ROAD_M)
            near = near.where(near.notna(), _nearest(nameless, located.assign(shape=points), _NEIGHBOUR_M))
            if near.isna().any() and self.inputs.tables.has(pois):
                near = near.where(near.notna(), self._typical_pois(pois, places.index.name).reindex(near.index))
            ways, names = _from_centre(located)[nameless.index], "Near " + near.astype("string")[nameless.index]
            names = names.mask(names.duplicated(keep=False), names + " (" + ways + " of centre)")
            names = names.fillna(ways + " of the centre").replace(
                {r"^0\.0 km \w+ of": "At", r"\(0\.0 km \w+ of ": "("}, regex=True
            )
            labels[names.index] = names + self._districts(nameless)
        labels = labels.where(labels.notna(), places.index.to_series()).str[:_LONGEST_NAME]
        repeat = labels.groupby(labels).cumcount()
        return labels.where(repeat == 0, labels + " (" + (repeat + 1).astype(str) + ")")

    def _districts(self, points: pd.Series) -> np.ndarray:
        named, endings = self.districts.dropna(subset="name"), np.full(len(points), "", object)
        if len(named) > 1:
            district, inside = shapely.STRtree(points.to_numpy()).query(named["shape"].to_numpy(), "contains")
            endings[inside] = ", " + named["name"].to_numpy()[district]
        return endings

    def _typical_pois(self, table: str, key: str) -> pd.Series:
        """The category that each place has much of, and the others little."""
        rows = self.inputs.tables.query(
            f"""SELECT {key}, first_value(category ORDER BY weight / sqrt(total) DESC, category) AS category
                FROM {table} JOIN (SELECT category AS kind, sum(weight) AS total FROM {table} GROUP BY 1) totals
                ON category = kind WHERE weight > 0 GROUP BY 1"""
        )
        return rows.to_pandas().set_index(key)["category"]


def _names(features: Features) -> list[str | None]:
    """From the column `name`, or else one such as `BoroName` or `NAME_EN`."""
    columns = sorted((column for column in features.attributes.column_names if "name" in column.lower()), key=len)
    values = features.attributes[columns[0]].to_pylist() if columns else [None] * len(features.shapes)
    return [value.strip() or None if isinstance(value, str) else None for value in values]


def _nearest(points: pd.Series, shapes: pd.DataFrame, within_m: float) -> pd.Series:
    named, names = shapes.dropna(subset="name"), np.full(len(points), None)
    tree = shapely.STRtree(named["shape"].to_numpy())
    asked, found = tree.query_nearest(points.to_numpy(), within_m, all_matches=False)
    names[asked] = named["name"].to_numpy()[found]
    return pd.Series(names, points.index)


def _from_centre(places: pd.DataFrame) -> pd.Series:
    lon, lat = places[["lon", "lat"]][: max(len(places) // 10, 10)].median()  # of the busiest
    east, north = np.subtract(mercator(places["lon"], places["lat"]), np.array(mercator([lon], [lat])))
    away_km = np.hypot(east, north) * np.cos(np.radians(lat)) / 1000
    ways = _COMPASS[np.round(np.arctan2(east, north) / (np.pi / 4)).astype(int) % 8]
    return pd.Series(map("{:.1f} km {}".format, away_km, ways), places.index)
