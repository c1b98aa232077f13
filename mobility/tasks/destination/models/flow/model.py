"""flow's network, and the model as it answers with NumPy."""

import math
from collections.abc import Mapping
from types import ModuleType

import numpy as np

from .....core.clock import WEEK_HOURS
from .....serving import arrays
from .....serving.arrays import Array
from ...forecaster import Forecaster
from ...regions import Regions, mixtures
from ...samples import History, Trips
from ...settings import FlowSettings
from ...slots import SLOT_NAMES, SLOT_OF_HOUR

_RINGS, _SECTORS, _NEAREST_RING_M, _FARTHEST_RING_M = 32, 16, 120, 40_000


def region_vectors(xp: ModuleType, weights: Mapping[str, Array], side: str) -> Array:  # [regions, width]
    """A free part, plus a linear map of what is known about the region, which rare regions lean on."""
    known = xp.linear(weights["features"], weights[f"{side}.known.weight"], weights[f"{side}.known.bias"])
    return weights[f"{side}.free"] + known


def forward(xp: ModuleType, weights: Mapping[str, Array], origin: Array, slot: Array, patch: Array) -> Array:
    """Logits, [batch, regions], before the corrections for pairs. `patch` has a row for each of `origin`."""

    def layer(name: str, x: Array) -> Array:
        return xp.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def mlp(name: str, x: Array) -> Array:
        return layer(f"{name}.2", xp.gelu(layer(f"{name}.0", x)))

    here, now = xp.take(region_vectors(xp, weights, "origins"), origin), xp.take(mlp("time", weights["clock"]), slot)
    query = here + now + mlp("mix", xp.concat([here, now, here * now], 1))
    there = region_vectors(xp, weights, "destinations") / math.sqrt(query.shape[1])
    logits = xp.linear(query, there, weights["bias"])
    logits += xp.take_in_rows(layer("curve", query) @ weights["spread"], patch)
    return logits


class Flow(Forecaster):
    def __init__(self, regions: Regions, settings: FlowSettings) -> None:
        super().__init__(regions, settings)
        self.constants = fixed_inputs(settings)

    def logits(self, trips: Trips, history: History) -> np.ndarray:
        slot, (origins, repeat) = SLOT_OF_HOUR[self.settings.slots][trips.hour], np.unique_inverse(trips.origin)
        patch = patches(self.regions.plane_m, origins)[repeat]
        logits = forward(arrays, self.weights | self.constants, trips.origin, slot, patch)
        return logits + self.weights["pair"][trips.origin]


def fixed_inputs(settings: FlowSettings) -> dict[str, np.ndarray]:
    """`clock` is [slots, features], and `spread` [curves, patches]."""
    clock = _clock_features(settings.slots) * ("time" not in settings.without)
    return {"clock": clock, "spread": _smooth_curves(settings.without)}


def _clock_features(slots: str) -> np.ndarray:
    """Each slot's mean of smooth features of its hours, so that a thin slot borrows from its neighbours."""
    hour = np.arange(WEEK_HOURS)
    daily, weekly = (2 * np.pi * hour[:, None] * np.arange(1, 5) / period for period in (24, WEEK_HOURS))
    # A night belongs to the day before it.
    day = np.eye(7)[(hour - 5) // 24 % 7]
    features = np.hstack([np.sin(daily), np.cos(daily), np.sin(weekly), np.cos(weekly), day])
    members = mixtures(np.eye(len(SLOT_NAMES[slots]))[SLOT_OF_HOUR[slots]].T)
    return (members @ features).astype(np.float32)


def patches(plane_m: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """[origins, regions]: the ring and sector in which the one sees the other.

    Rings widen with distance. Two more patches hold the origin itself, and pairs with no known offset.
    """
    east, north = (axis[None, :] - axis[origins, None] for axis in plane_m.T.astype(np.float32))
    edges_m = np.geomspace(_NEAREST_RING_M, _FARTHEST_RING_M, _RINGS - 1)
    ring = np.searchsorted(edges_m, np.hypot(east, north))
    sector = np.nan_to_num(np.arctan2(north, east) / (2 * np.pi) * _SECTORS).round() % _SECTORS
    patch = np.where(np.isnan(east + north), _RINGS * _SECTORS + 1, ring * _SECTORS + sector)
    patch[np.arange(len(origins)), origins] = _RINGS * _SECTORS
    return patch.astype(np.int32)


def _smooth_curves(without: tuple[str, ...]) -> np.ndarray:
    """Smooth functions of distance, alone and times smooth functions of direction, on the patches."""
    ring, sector = np.divmod(np.arange(_RINGS * _SECTORS), _SECTORS)

    def bumps(count: int) -> np.ndarray:
        return np.exp(-((ring / (_RINGS - 1) * (count - 1) - np.arange(count)[:, None]) ** 2))

    turns = [wave(2 * np.pi * times * sector / _SECTORS) for times in (1, 2, 3, 4) for wave in (np.sin, np.cos)]
    by_distance = np.vstack([bumps(16), 4 * (ring / _RINGS - 0.5)]) * ("distance" not in without)
    by_direction = np.vstack([bumps(6) * turn for turn in turns]) * ("direction" not in without)
    curves = np.pad(np.vstack([by_distance, 0.3 * by_direction]), (0, 2)).astype(np.float32)
    curves[-2:, -2:] = np.eye(2)
    return curves
