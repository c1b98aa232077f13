"""The zones that an aggregate counts by: the user's own, else the workspace's places."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from ..core.geometry import PlaceScheme
from ..core.schemas import AREAS, OTHER
from ..core.tables import Tables
from ..errors import MobilityError
from ..sources.settings import InputSettings
from .files import GEOMETRY
from .layers import Geometries


@dataclass(frozen=True)
class Zones:
    scheme: PlaceScheme
    places: Geometries  # the workspace's own
    are_stored: bool  # whether the ids in the tables are theirs already
    are_users: bool  # then all that lies outside them is `other`

    @classmethod
    def of(cls, tables: Tables, rule: dict, settings: InputSettings, location: str | None) -> "Zones":
        """Those in the file at `location`, else those that the tables were made with by this rule."""
        if location:
            from ..sources.files import list_shapes
            from ..sources.shapes import read_zones

            areas = read_zones(list_shapes(location), settings)
            return cls(PlaceScheme(**{**rule, "method": "areas"}, areas=areas), Geometries(tables), False, True)
        areas = tables.read(AREAS.name) if rule["method"] == "areas" else None
        return cls(PlaceScheme(**rule, areas=areas), Geometries(tables), True, has_users_zones(tables, rule))

    def ids(self, rows: pa.Table, prefix: str = "") -> pd.Categorical:
        """Of the rows' PREFIXid if that will do, else of their position or their place's centre."""
        if self.are_stored and f"{prefix}id" in rows.column_names:
            ids = rows[f"{prefix}id"].dictionary_encode().to_pandas().array
        else:
            lon, lat = self.places.positions(rows, prefix).T
            located, found = ~np.isnan(lon + lat), np.full(len(rows), None)
            if len(rows) and not located.any():
                raise MobilityError("These rows have no coordinates, so they cannot be put in zones.")
            found[located] = self.scheme.assign(lon[located], lat[located])
            ids = pd.Categorical(found)
        known = ids.categories.drop(OTHER, errors="ignore")
        if self.are_users and self.scheme.areas is not None:
            known = known.intersection(self.scheme.areas["place_id"].to_pylist())
        return ids.set_categories([*known, OTHER]).fillna(OTHER)

    def geometries(self, ids: np.ndarray) -> Geometries:
        if self.scheme.method == "given":
            return self.places
        ids = pd.unique(ids)
        lon, lat = self.scheme.centres(ids)
        shapes = pd.DataFrame({"lon": lon, "lat": lat, GEOMETRY: shapely.to_wkb(self.scheme.shapes(ids))}, ids)
        return Geometries(regions=shapes)


def has_users_zones(tables: Tables, rule: dict) -> bool:
    return rule["method"] == "areas" and tables.record(AREAS.name) is tables.manifest.stages.get("Zones")
