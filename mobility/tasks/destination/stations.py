"""The ids, names and positions by which a stored model knows its docks."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ...core.docks import Docks, Station
from ...core.geometry import PlaceScheme
from ...core.schemas import DOCK_ALIASES
from ...core.splits import TEST
from ...sources.values import to_numpy
from .regions import Regions

if TYPE_CHECKING:
    from ...core.tables import Tables

_FILE = "stations.json"


def save_stations(folder: Path, tables: Tables) -> None:
    """In the order in which they were last used, but without the times."""
    if tables.has(DOCK_ALIASES.name) and tables.count(DOCK_ALIASES.name):
        known = tables.query(
            f"""SELECT station_id, name, lon, lat, region_id FROM {DOCK_ALIASES.name} WHERE split != '{TEST}'
                GROUP BY 1, 2, 3, 4, 5 ORDER BY max(last_seen_at), 1, 2, 3, 4"""
        )
        (folder / _FILE).write_text(json.dumps([list(row.values()) for row in known.to_pylist()]))


def load_stations(folder: Path, regions: Regions | None = None) -> Docks:
    """A model that was trained without aliases knows its regions alone."""
    rows = zip(regions.ids, regions.names, regions.lon, regions.lat, regions.ids, strict=True) if regions else ()
    known = json.loads((folder / _FILE).read_text()) if (folder / _FILE).exists() else rows
    return Docks(
        Station(id, name, lon=_degrees(lon), lat=_degrees(lat), last_s=order, dock=dock)
        for order, (id, name, lon, lat, dock) in enumerate(known)
    )


def _degrees(stored: float | None) -> float:
    return np.nan if stored is None else float(stored)


def end_ids(trips: pa.Table, end: str, scheme: PlaceScheme, docks: Docks) -> np.ndarray:
    """The place ids that `prepare` would give one end of some trips, or None."""
    lon, lat = (to_numpy(trips[f"{end}_{axis}"]) for axis in ("lon", "lat"))
    if scheme.method == "given":
        return dock_ids(docks, trips[f"{end}_zone"], trips[f"{end}_name"], lon, lat)
    ids, located = np.array(pc.coalesce(trips[f"{end}_zone"], trips[f"{end}_name"]), object), ~np.isnan(lon + lat)
    ids[located] = scheme.assign(lon[located], lat[located])
    return ids


def dock_ids(
    docks: Docks, ids: pa.ChunkedArray, names: pa.ChunkedArray, lon: np.ndarray, lat: np.ndarray
) -> np.ndarray:
    """The dock of each row, or None. An id that no file had may be a region's own, such as "72 (2)"."""
    rows = zip(ids.to_pylist(), names.to_pylist(), *(np.round(axis, 4).astype(str) for axis in (lon, lat)), strict=True)
    repeat, asked = pd.factorize(pd.Series(list(rows), dtype=object))
    found = [
        docks.dock_asked_for(Station(id, name, float(x), float(y))) or (None if name else id)
        for id, name, x, y in asked
    ]
    return np.array(found, object)[repeat]
