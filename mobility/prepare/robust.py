"""The loops of `stays.method: robust`, which does not take every fix at its word. See `kernels` for the arguments.

Each rule reads only the fixes around it, and `resuming` relies on how far. docs/tables.md gives them in words.
"""

import math
from typing import Any

import numba
import numpy as np

from ..core.geometry import METRES_PER_DEGREE, WALK_M_S, usual_travel_s
from .kernels import kernel, metres_between, surely_within

_SECOND = 1_000_000  # ticks
_MINUTE = 60 * _SECOND
_SHORTEST_STOP = 5 * _MINUTE
_LONGEST_HOP = 45 * _MINUTE
_FEW_FIXES = 3
MOST_HOP_FIXES = 3000  # 50 minutes of one a second
_JITTER = 1.5  # radii: one fix that strays no further ends no stay
_OUT_OF_TOWN_M = 50_000
_OFF_THE_MAP_M = 300_000
_LONGEST_WALK_M = 10_000
_DETOUR = 1.3  # of streets, over the straight line
_HEAVIEST_FIX = 20 * _MINUTE
_usual_travel_s = numba.njit(usual_travel_s)


@numba.njit
def _usual_travel(metres: float) -> float:
    return _SECOND * _usual_travel_s(metres)


@numba.njit
def _fastest_travel(metres: float) -> float:
    """Ticks from a standstill: on a clear street or motorway, by fast train or by air."""
    return _SECOND * min(20 + metres / 15, 60 + metres / 35, 600 + metres / 85, 1200 + metres / 260)


@numba.njit
def _is_hop(metres: float, fixes: int, going: int, there: int, returning: int, still: int, at_night: bool) -> bool:
    """Whether a wrong position explains an absence better than an errand does. `still` is its longest halt."""
    away, fastest = going + there + returning, _fastest_travel(metres)
    spare = away - 2 * _usual_travel(metres)
    spare_on_foot = away - 2 * _SECOND * metres / WALK_M_S
    if fixes == 1 and (at_night or (spare_on_foot < 10 * _MINUTE and spare < 20 * _MINUTE)):
        return True
    both_sudden, one_sudden = max(going, returning) < fastest, min(going, returning) < fastest
    if metres > _OUT_OF_TOWN_M:
        return (both_sudden and still == there) or (fixes <= _FEW_FIXES and (one_sudden or there < _LONGEST_HOP))
    if away < 2 * fastest + _SHORTEST_STOP or (still < _SHORTEST_STOP and spare < _SHORTEST_STOP):
        return True
    return (both_sudden and there < _LONGEST_HOP) or (one_sudden and there < _LONGEST_HOP / 3)


@numba.njit
def _absence(
    time: np.ndarray, lon: np.ndarray, lat: np.ndarray, before: int, fix: int, end: int, radius_m: float
) -> tuple[int, float, int]:
    """The fix that is back at `before`, how far the absence went, and its longest halt.

    The first is 0 if none is back by `end`, or if fixes on the way show real travel.
    """
    out_m = nearest_m = furthest_m = metres_between(lon, lat, before, fix)
    halt, still = fix, 0
    for after in range(fix + 1, end):
        if nearest_m < radius_m or furthest_m > 2 * nearest_m:
            break
        if not surely_within(lon[after] - lon[halt], lat[after] - lat[halt], radius_m / 2, 1.0):
            metres = metres_between(lon, lat, before, after)
            if metres < max(radius_m, out_m / 5):
                jumps = 2 * metres_between(lon, lat, after - 1, after) > nearest_m
                return after if jumps else 0, furthest_m, still
            nearest_m, furthest_m, halt = min(nearest_m, metres), max(furthest_m, metres), after
        still = max(still, time[after] - time[halt])
    return 0, furthest_m, still


@kernel
def mark_hops(
    hop: np.ndarray,
    bounds: np.ndarray,
    time: np.ndarray,
    lon: np.ndarray,
    lat: np.ndarray,
    context: np.ndarray,
    night: np.ndarray,
    radius_m: float,
    most_fixes: int,
) -> None:
    """Fixes that jump away from someone at rest and come back, with none on the way: a tower, or a second device."""
    for user in range(len(bounds) - 1):
        first, end = bounds[user], bounds[user + 1]
        earlier, before = first, first + max(context[user] - 1, 0)
        for fix in range(before + 1, end):
            if not (hop[fix] or surely_within(lon[fix] - lon[before], lat[fix] - lat[before], radius_m, 1.0)):
                after, metres, still = _absence(time, lon, lat, before, fix, min(fix + most_fixes + 1, end), radius_m)
                if after and (
                    time[after] - time[before] > _LONGEST_HOP  # too sparse to tell
                    or metres_between(lon, lat, earlier, before) < radius_m
                    or metres_between(lon, lat, after, min(after + 1, end - 1)) < radius_m
                ):
                    legs = time[fix] - time[before], time[after - 1] - time[fix], time[after] - time[after - 1]
                    hop[fix:after] = _is_hop(metres, after - fix, *legs, still, night[fix])
            if not hop[fix]:
                earlier, before = before, fix


@numba.njit
def _departure(
    time: np.ndarray, lon: np.ndarray, lat: np.ndarray, previous: int, first: int, following: int, beyond: int
) -> int:
    """When someone left the spot of the fixes from `first` to before `following`. Silence is first spent on travel.

    `previous` comes before the spot and `beyond` after `following`, or they repeat their neighbours if none does.
    """
    last = following - 1
    metres = metres_between(lon, lat, last, following)
    travel = _usual_travel(metres)
    if time[last] - time[first] < _SHORTEST_STOP:  # never seen at rest, so perhaps just passing
        came_m = metres_between(lon, lat, previous, last)
        speed_m_s = _SECOND * max(
            came_m / max(time[last] - time[previous], 1),
            metres_between(lon, lat, following, beyond) / max(time[beyond] - time[following], 1),
        )
        if metres > _OFF_THE_MAP_M and (previous == first or came_m > _OFF_THE_MAP_M):
            travel = time[following] - time[last]
        elif speed_m_s > (WALK_M_S / 2 if metres < _LONGEST_WALK_M else 2 * WALK_M_S):
            travel = max(travel, _SECOND * _DETOUR * metres / speed_m_s)
    # After the last fix, since a stay that finishes at its last fix is one that nothing has ended.
    return min(time[last] + max(int((time[following] - time[last] - travel) / _SECOND), 1) * _SECOND, time[following])


@numba.njit
def _wrapped(degrees: float) -> float:
    return degrees - 360 if degrees > 180 else degrees + 360 if degrees < -180 else degrees


@numba.njit
def _within(east: float, north: float, cos_lat: float, degrees: float) -> bool:
    return (east * cos_lat) ** 2 + north**2 < degrees**2


@numba.njit
def _keeps(
    stop: Any, time: np.ndarray, lon: np.ndarray, lat: np.ndarray, radius: float, least: Any, weights: Any
) -> bool:
    """Settle a stop as a stay or, failing that, as the end of a trip. `least` has how long each must last."""
    first, centre_lon, centre_lat = stop.first, stop.lon, stop.lat
    stop.is_stay = _settle(stop, time, lon, lat, radius, least[0], weights)
    if not stop.is_stay:
        stop.first, stop.lon, stop.lat = first, centre_lon, centre_lat
    return stop.is_stay or _settle(stop, time, lon, lat, radius, least[1], weights)


@numba.njit
def _settle(
    stop: Any, time: np.ndarray, lon: np.ndarray, lat: np.ndarray, radius: float, min_duration: int, weights: Any
) -> bool:
    """Give a stop its final centre and start, and say whether it lasts. `weights` are in all, and the last fix's.

    The wait for the next fix must not show in the centre, so the last fix weighs what the others lack of a stay.
    """
    change = max(min_duration - (time[stop.last] - time[stop.first]), _SECOND) - weights[1]
    pull = change / (weights[0] + change)
    stop.lon = _wrapped(stop.lon + pull * _wrapped(lon[stop.last] - stop.lon))
    stop.lat += pull * (lat[stop.last] - stop.lat)
    cos_lat = math.cos(math.radians(stop.lat))
    while stop.first < stop.last:  # it may have begun on the way there
        if _within(_wrapped(lon[stop.first] - stop.lon), lat[stop.first] - stop.lat, cos_lat, radius):
            break
        stop.first += 1
    return stop.finished - time[stop.first] >= min_duration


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
    """Fill `found` with stays and with stops of `min_stop`, and count them.

    A spot lasts until a fix is `radius_m` from its centre, in which each fix weighs as long as it was the latest.
    It joins the stop before if their centres are that close, and there was no time for an errand in between.
    """
    count, radius, least = 0, radius_m / METRES_PER_DEGREE, (min_duration, min_stop)
    for user in range(len(bounds) - 1):
        begin, end = bounds[user], bounds[user + 1]
        first = begin + context[user]
        stop_weight, last_weight = 0.0, 0  # the stop in found[count] has weight while it may still grow
        while first < end:
            fix, silent, lasted, cos_lat = first, True, 0, math.cos(math.radians(lat[first]))
            weight = east = north = x = y = 0.0  # weighted sums, and the latest fix, as offsets from the first
            for fix in range(first + 1, end + 1):
                silent = fix == end or time[fix] - time[fix - 1] > max_gap
                lasted = _SECOND if silent else min(time[fix] - time[fix - 1], _HEAVIEST_FIX)
                weight, east, north = weight + lasted, east + x * lasted, north + y * lasted
                if silent:
                    break
                x, y = _wrapped(lon[fix] - lon[first]), lat[fix] - lat[first]
                if not _within(x * weight - east, y * weight - north, cos_lat, radius * weight):
                    strays = _within(x * weight - east, y * weight - north, cos_lat, _JITTER * radius * weight)
                    if not strays or fix + 1 == end or time[fix + 1] - time[fix] > max_gap:
                        break
                    x, y = _wrapped(lon[fix + 1] - lon[first]), lat[fix + 1] - lat[first]
                    if not _within(x * weight - east, y * weight - north, cos_lat, radius * weight):
                        break
            centre_lon, centre_lat = _wrapped(lon[first] + east / weight), lat[first] + north / weight

            stop, joins = found[count], False
            if stop_weight and time[first] - time[stop.last] <= (max_gap if first == stop.last + 1 else _SHORTEST_STOP):
                x, y = _wrapped(centre_lon - stop.lon), centre_lat - stop.lat
                joins = _within(x, y, cos_lat, radius)
            else:
                is_restart[first] = True
            if joins or time[fix - 1 if silent else fix] - time[first] >= min(_SHORTEST_STOP, min_duration):
                previous, beyond = max(first - 1, begin), min(fix + 1, end - 1)
                finished = time[fix - 1] if silent else _departure(time, lon, lat, previous, first, fix, beyond)
                if joins:
                    stop_weight += weight
                    stop.lon = _wrapped(stop.lon + x * weight / stop_weight)
                    stop.lat += y * weight / stop_weight
                else:
                    if stop_weight:
                        count += _keeps(stop, time, lon, lat, radius, least, (stop_weight, last_weight))
                    stop, stop_weight, is_restart[first] = found[count], weight, True
                    stop.first, stop.lon, stop.lat = first, centre_lon, centre_lat
                stop.last, stop.finished, last_weight = fix - 1, finished, lasted
            first = fix
        if stop_weight:
            count += _keeps(found[count], time, lon, lat, radius, least, (stop_weight, last_weight))
    return count
