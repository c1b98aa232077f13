"""The loops over fixes, compiled. Fixes are sorted by user and time; user u's are bounds[u] to bounds[u + 1]."""

import numba
import numpy as np

from ..core.geometry import METRES_PER_DEGREE, distance_m

_distance_m = numba.njit(distance_m)
_LONGEST_SPIKE = 3  # fixes
_SMALLEST_SPIKE_M = 200.0


@numba.njit(inline="always")
def _apart(lon: np.ndarray, lat: np.ndarray, a: int, b: int, metres: float) -> bool:
    """Whether two fixes are at least this far apart. Most are so close that a bound settles it."""
    if (abs(lon[a] - lon[b]) + abs(lat[a] - lat[b])) * METRES_PER_DEGREE < metres:
        return False
    return _distance_m(lon[a], lat[a], lon[b], lat[b]) >= metres


@numba.njit(cache=True)
def find_duplicates(
    user: np.ndarray, time: np.ndarray, lon: np.ndarray, lat: np.ndarray, accuracy: np.ndarray
) -> np.ndarray:
    """Of a user's fixes at one instant, the most accurate survives, then the one furthest west and south."""
    duplicate = np.zeros(len(time), np.bool_)
    best = 0
    for fix in range(1, len(time)):
        if time[fix] != time[best] or user[fix] != user[best]:
            best = fix
        elif (accuracy[fix], lon[fix], lat[fix]) < (accuracy[best], lon[best], lat[best]):
            duplicate[best], best = True, fix
        else:
            duplicate[fix] = True
    return duplicate


@numba.njit(cache=True)
def find_spikes(
    bounds: np.ndarray, time: np.ndarray, lon: np.ndarray, lat: np.ndarray, metres_per_tick: float
) -> np.ndarray:
    """Up to three fixes that leave the track impossibly fast and come back, or that hang off one of its ends."""

    def impossible(a: int, b: int) -> bool:
        return _apart(lon, lat, a, b, max(_SMALLEST_SPIKE_M, (time[b] - time[a]) * metres_per_tick))

    def metres(a: int, b: int) -> float:
        return _distance_m(lon[a], lat[a], lon[b], lat[b])

    spike = np.zeros(len(time), np.bool_)
    for user in range(len(bounds) - 1):
        first, end = bounds[user], bounds[user + 1]
        before = first
        for fix in range(first + 1, end):
            if spike[fix]:
                continue
            if _apart(lon, lat, before, fix, _SMALLEST_SPIKE_M):
                for after in range(fix + 1, min(fix + _LONGEST_SPIKE + 1, end)):
                    returns = 2 * metres(before, after) < min(metres(before, fix), metres(after - 1, after))
                    too_fast = impossible(before, fix) or impossible(after - 1, after)
                    if returns and too_fast and not impossible(before, after):
                        spike[fix:after] = True
                        break
            if not spike[fix]:
                before = fix
        kept = first + np.flatnonzero(~spike[first:end])
        # At an end there is no way back to compare with, so the shorter side of the jump is blamed.
        for size in range(1, min(_LONGEST_SPIKE, (len(kept) - 1) // 2) + 1):
            if impossible(kept[size - 1], kept[size]):
                spike[kept[:size]] = True
            if impossible(kept[-size - 1], kept[-size]):
                spike[kept[-size:]] = True
    return spike


@numba.njit(cache=True)
def find_stays(
    bounds: np.ndarray,
    time: np.ndarray,
    lon: np.ndarray,
    lat: np.ndarray,
    radius_m: float,
    min_duration: int,
    max_gap: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Per stay: its first fix, its last fix inside and the fix that ends it; and its mean lon and lat."""
    fixes, centres = [], []
    for user in range(len(bounds) - 1):
        anchor, end = bounds[user], bounds[user + 1]
        for fix in range(anchor + 1, end + 1):
            silent = fix == end or time[fix] - time[fix - 1] > max_gap
            if not silent and not _apart(lon, lat, anchor, fix, radius_m):
                continue
            closing = fix - 1 if silent else fix
            if time[closing] - time[anchor] >= min_duration:
                # Offsets from the anchor, so that the mean holds across the date line.
                east = ((lon[anchor:fix] - lon[anchor] + 180) % 360 - 180).mean()
                centre = lon[anchor] + east
                fixes.append((anchor, fix - 1, closing))
                centres.append((centre - 360 * round(centre / 360), lat[anchor:fix].mean()))
            anchor = fix
    if not fixes:
        return np.zeros((0, 3), np.int64), np.zeros((0, 2))
    return np.array(fixes), np.array(centres)
