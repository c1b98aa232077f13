"""The loops over fixes, compiled. Fixes are sorted by user and time; user u's are bounds[u] to bounds[u + 1].
Where a trace is resumed, its first context[u] fixes have been judged already, and are only looked back on.

They are plain loops into arrays that the caller made, since array expressions and lists take seconds to compile.
"""

import math
from typing import Any

import numba
import numpy as np

from ..core.geometry import METRES_PER_DEGREE, distance_m
from ..core.jit import cached_njit

kernel: Any = cached_njit(nogil=True, error_model="numpy")
_distance_m = numba.njit(distance_m)
_LONGEST_SPIKE = 3  # fixes
_SMALLEST_JUMP_M = 200.0


@numba.njit
def surely_within(east: float, north: float, metres: float, cos_lat: float) -> bool:
    """Whether an offset in degrees is shorter than this, by a bound that needs no trigonometry."""
    widest = cos_lat + math.radians(abs(north))
    return (east * widest) ** 2 + north**2 < (metres / METRES_PER_DEGREE) ** 2


@numba.njit
def metres_between(lon: np.ndarray, lat: np.ndarray, a: int, b: int) -> float:
    return _distance_m(lon[a], lat[a], lon[b], lat[b])


@kernel
def drop(
    rejected: np.ndarray, bounds: np.ndarray, time: np.ndarray, lon: np.ndarray, lat: np.ndarray, position: np.ndarray
) -> None:
    """Move the other fixes to the front, and `bounds` with them."""
    kept = first = 0
    for user in range(1, len(bounds)):
        for fix in range(first, bounds[user]):
            time[kept], lon[kept], lat[kept], position[kept] = time[fix], lon[fix], lat[fix], position[fix]
            kept += not rejected[fix]
        first, bounds[user] = bounds[user], kept


@kernel
def mark_duplicates(
    duplicate: np.ndarray,
    bounds: np.ndarray,
    time: np.ndarray,
    lon: np.ndarray,
    lat: np.ndarray,
    accuracy: np.ndarray,
    elsewhere: np.ndarray,
) -> None:
    """Of a user's fixes at one instant, the most accurate survives, then the one furthest west and south.

    Those that lie far from their survivor are also marked in `elsewhere`.
    """
    for user in range(len(bounds) - 1):
        first, end = bounds[user], bounds[user + 1]
        while first < end:
            best, after = first, first + 1
            while after < end and time[after] == time[first]:
                if (accuracy[after], lon[after], lat[after]) < (accuracy[best], lon[best], lat[best]):
                    best = after
                after += 1
            for fix in range(first, after):
                if fix != best:
                    duplicate[fix] = True
                    if not surely_within(lon[fix] - lon[best], lat[fix] - lat[best], _SMALLEST_JUMP_M, 1.0):
                        elsewhere[fix] = metres_between(lon, lat, fix, best) >= _SMALLEST_JUMP_M
            first = after


@numba.njit
def _too_fast(time: np.ndarray, lon: np.ndarray, lat: np.ndarray, a: int, b: int, metres_per_tick: float) -> bool:
    return metres_between(lon, lat, a, b) >= max(_SMALLEST_JUMP_M, (time[b] - time[a]) * metres_per_tick)


@kernel
def mark_spikes(
    spike: np.ndarray,
    bounds: np.ndarray,
    time: np.ndarray,
    lon: np.ndarray,
    lat: np.ndarray,
    context: np.ndarray,
    metres_per_tick: float,
) -> None:
    """Up to three fixes that leave the track impossibly fast and come back, or that hang off one of its ends."""
    for user in range(len(bounds) - 1):
        first, end = bounds[user], bounds[user + 1]
        before, kept = first + max(context[user] - 1, 0), end - first
        for fix in range(before + 1, end):
            if spike[fix]:
                continue
            if not surely_within(lon[fix] - lon[before], lat[fix] - lat[before], _SMALLEST_JUMP_M, 1.0):
                out_m = metres_between(lon, lat, before, fix)
                for after in range(fix + 1, min(fix + _LONGEST_SPIKE + 1, end)):
                    if (
                        out_m >= _SMALLEST_JUMP_M
                        and 2 * metres_between(lon, lat, before, after)
                        < min(out_m, metres_between(lon, lat, after - 1, after))
                        and not _too_fast(time, lon, lat, before, after, metres_per_tick)
                        and (
                            _too_fast(time, lon, lat, before, fix, metres_per_tick)
                            or _too_fast(time, lon, lat, after - 1, after, metres_per_tick)
                        )
                    ):
                        spike[fix:after] = True
                        kept -= after - fix
                        break
            if not spike[fix]:
                before = fix
        # At an end there is no way back to compare with, so the shorter side of the jump is blamed.
        head, tail = first, end - 1
        for _ in range(min(_LONGEST_SPIKE, (kept - 1) // 2)):
            after, before = head + 1, tail - 1
            while spike[after]:
                after += 1
            while spike[before]:
                before -= 1
            if not context[user] and _too_fast(time, lon, lat, head, after, metres_per_tick):
                spike[first:after] = True
            if _too_fast(time, lon, lat, before, tail, metres_per_tick):
                spike[tail:end] = True
            head, tail = after, before


@kernel
def mark_periods(starts: np.ndarray, bounds: np.ndarray, time: np.ndarray, ticks: int) -> None:
    """Each user's first fix in every period of this length."""
    for user in range(len(bounds) - 1):
        ends = 0
        for fix in range(bounds[user], bounds[user + 1]):
            if fix == bounds[user] or time[fix] >= ends:
                starts[fix], ends = True, (time[fix] // ticks + 1) * ticks


@kernel
def find_stays(
    found: np.ndarray,
    bounds: np.ndarray,
    time: np.ndarray,
    lon: np.ndarray,
    lat: np.ndarray,
    context: np.ndarray,
    is_restart: np.ndarray,
    radius_m: float,
    min_duration: int,
    max_gap: int,
    min_stop: int,
) -> int:
    """Fill `found` with stays and with stops of `min_stop`, and count them. The paper's last until a fix is
    `radius_m` from their first.

    `is_restart` marks the fixes from which a new search would find the same.
    """
    count = 0
    for user in range(len(bounds) - 1):
        anchor, end = bounds[user] + context[user], bounds[user + 1]
        while anchor < end:
            is_restart[anchor] = True
            fix, silent, cos_lat = anchor + 1, True, math.cos(math.radians(lat[anchor]))
            while fix < end and time[fix] - time[fix - 1] <= max_gap:
                near = surely_within(lon[fix] - lon[anchor], lat[fix] - lat[anchor], radius_m, cos_lat)
                if not near and _distance_m(lon[anchor], lat[anchor], lon[fix], lat[fix]) >= radius_m:
                    silent = False
                    break
                fix += 1
            finished = time[fix - 1 if silent else fix]
            if finished - time[anchor] >= min(min_duration, min_stop):
                east = north = 0.0
                for inside in range(anchor, fix):
                    # Offsets from the anchor, so that the mean holds across the date line.
                    east += (lon[inside] - lon[anchor] + 180) % 360 - 180
                    north += lat[inside]
                centre, stay = lon[anchor] + east / (fix - anchor), found[count]
                stay.first, stay.last, stay.finished = anchor, fix - 1, finished
                stay.lon, stay.lat = centre - 360 * round(centre / 360), north / (fix - anchor)
                stay.is_stay = finished - time[anchor] >= min_duration
                count += 1
            anchor = fix
    return count
