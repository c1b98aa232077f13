"""How far apart consecutive fixes are, which tells whether the stay rule suits the data."""

import numpy as np

from ..core.geometry import distance_m

GAP_EDGES_S = (2, 10, 60, 300, 600, 1200, 2700, 7200, 21600, 86400)
STEP_EDGES_M = (5, 10, 20, 50, 100, 200, 500, 1000, 2000, 10_000)
_PAIRS_PER_USER = 5000


def count_intervals(bounds: np.ndarray, time: np.ndarray, lon: np.ndarray, lat: np.ndarray) -> dict[str, np.ndarray]:
    """Pairs of fixes up to each edge, and beyond the last. Long traces are sampled evenly, and weighted."""
    pairs = np.maximum(np.diff(bounds) - 1, 0)
    stride = pairs // _PAIRS_PER_USER + 1
    drawn = pairs // stride
    first, weight = np.repeat(bounds[:-1], drawn), np.repeat(stride, drawn)
    first += (np.arange(len(first)) - np.repeat(np.cumsum(drawn) - drawn, drawn)) * weight
    apart = {
        "gaps": (GAP_EDGES_S, time[first + 1] // 1_000_000 - time[first] // 1_000_000),
        "steps": (STEP_EDGES_M, distance_m(lon[first], lat[first], lon[first + 1], lat[first + 1])),
    }
    return {
        name: np.bincount(np.searchsorted(edges, values), weight, len(edges) + 1).astype(np.int64)
        for name, (edges, values) in apart.items()
    }
