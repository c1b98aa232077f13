"""The regions that a model can name, numbered from the busiest."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.geometry import distance_m, on_sphere_m
from ...sources.values import to_numpy

if TYPE_CHECKING:
    from ...core.tables import Tables


@dataclass(frozen=True)
class Regions:
    ids: np.ndarray
    names: np.ndarray
    lon: np.ndarray  # NaN for stations without a position
    lat: np.ndarray
    categories: np.ndarray
    origin_pois: np.ndarray  # [regions, categories]: the POI weight near a mean trip's start
    destination_pois: np.ndarray  # and near its end

    @classmethod
    def read(cls, tables: Tables) -> Regions:
        regions = tables.read("regions", ["region_id", "name", "lon", "lat", "rank"]).sort_by("rank")
        pois = tables.read("region_pois")
        categories = pc.unique(pois["category"]).sort()
        weights = np.zeros((2, len(regions), len(categories)), np.float32)
        cells = (
            np.asarray(pc.equal(pois["end"], "destination")).astype(int),
            np.asarray(pc.index_in(pois["region_id"], regions["region_id"])),
            np.asarray(pc.index_in(pois["category"], categories)),
        )
        weights[cells] = np.asarray(pois["weight"])
        # A region where no training trip began, or none ended, has the same surroundings at both ends.
        weights = np.where(weights.any(axis=2, keepdims=True), weights, weights[::-1])
        ids, names, labels = (
            np.array(text.to_pylist(), object) for text in (regions["region_id"], regions["name"], categories)
        )
        return cls(ids, names, to_numpy(regions["lon"]), to_numpy(regions["lat"]), labels, *weights)

    def __len__(self) -> int:
        return len(self.ids)

    def number(self, ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """The number of each id; `len(self)` for one that is not a region's."""
        return np.asarray(pc.index_in(ids, pa.array(self.ids, pa.string())).fill_null(len(self)))

    def nearest(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """The number of the region closest to each position; `len(self)` where that cannot be told."""
        found, located = np.full(len(lon), len(self)), ~np.isnan(lon + lat)
        if len(self._located) and located.any():
            found[located] = self._located[self._tree.query(on_sphere_m(lon[located], lat[located]))[1]]
        return found

    @cached_property
    def _located(self) -> np.ndarray:
        return np.flatnonzero(~np.isnan(self.lon + self.lat))

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree  # slow to import, and most requests need none

        return KDTree(on_sphere_m(self.lon[self._located], self.lat[self._located]))

    @cached_property
    def plane_m(self) -> np.ndarray:
        """[regions, 2]: metres east and north of the busiest region with a position; NaN without one."""
        centre = self._located[0] if len(self._located) else 0
        lon, lat = self.lon[centre], self.lat[centre]
        east = distance_m(lon, self.lat, self.lon, self.lat) * np.sign((self.lon - lon + 180) % 360 - 180)
        return np.column_stack([east, distance_m(lon, lat, lon, self.lat) * np.sign(self.lat - lat)])


def mixtures(weights: np.ndarray) -> np.ndarray:
    """Each row as shares of its total; a row of zeros stays so."""
    totals = weights.sum(axis=-1, keepdims=True)
    return weights / np.where(totals > 0, totals, 1)


def principal_components(rows: np.ndarray, count: int) -> np.ndarray:
    """[rows, at most `count`], scaled together to a mean variance of 1."""
    if not rows.shape[1]:
        return rows
    left, sizes, _ = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)
    scores = left[:, :count] * sizes[:count]
    scores *= np.sign(scores[np.abs(scores).argmax(axis=0), np.arange(scores.shape[1])])
    return scores / max(scores.std(), 1e-6)
