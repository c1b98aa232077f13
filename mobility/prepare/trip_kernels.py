"""The loops that measure trips and judge a taxi's flag, compiled. See `kernels` for the arguments."""

import math

import numba
import numpy as np

from ..core.geometry import METRES_PER_DEGREE
from .kernels import kernel, metres_between

_SECOND = 1_000_000  # ticks
_FLAT_DEGREES = 0.01  # over less, the Earth's curve does not show
_MOST_FLICKERS = 3  # pings in a row
_QUICKEST_CHANGE = 10 * _SECOND  # of passengers
_SHORT_BREAK, _LONGEST_BREAK = 30 * _SECOND, 300 * _SECOND
_CRAWL_M_S = 1.0
_ONE_CORNER = 0.7  # the straight line, as a share of a way with one right angle


@kernel
def measure(
    found: np.ndarray,
    time: np.ndarray,
    lon: np.ndarray,
    lat: np.ndarray,
    first: np.ndarray,
    last: np.ndarray,
) -> None:
    """Fill `found` with the way along each trip's fixes, from `first` to `last`, and its longest step and wait."""
    for trip in range(len(first)):
        length_m, longest_m, longest, level, cos_lat = 0.0, 0.0, 0, math.inf, 0.0
        for fix in range(first[trip], last[trip]):
            east, north = lon[fix + 1] - lon[fix], lat[fix + 1] - lat[fix]
            if abs(east) + abs(north) > _FLAT_DEGREES:
                metres = metres_between(lon, lat, fix, fix + 1)
            else:
                if abs(lat[fix] - level) > _FLAT_DEGREES:
                    level, cos_lat = lat[fix], math.cos(math.radians(lat[fix]))
                metres = math.sqrt((east * cos_lat) ** 2 + north**2) * METRES_PER_DEGREE
            length_m, longest_m = length_m + metres, max(longest_m, metres)
            longest = max(longest, time[fix + 1] - time[fix])
        found[0, trip], found[1, trip], found[2, trip] = length_m, longest_m, longest / _SECOND


@kernel
def reach(fixes: np.ndarray, bounds: np.ndarray, step: int, time: np.ndarray, ticks: int) -> None:
    """Move each fix towards its bound, by at most this long."""
    for at in range(len(fixes)):
        start = time[fixes[at]]
        while fixes[at] != bounds[at] and abs(time[fixes[at] + step] - start) <= ticks:
            fixes[at] += step


@numba.njit
def _drives_through(time: np.ndarray, lon: np.ndarray, lat: np.ndarray, earlier: int, later: int) -> bool:
    """Whether a vehicle kept moving, kept its course, and kept the beat of its pings, to which a meter adds its own."""
    way_m, beat = 0.0, min(time[earlier + 1] - time[earlier], time[later] - time[later - 1])
    for ping in range(earlier, later):
        metres, lasted = metres_between(lon, lat, ping, ping + 1), time[ping + 1] - time[ping]
        if earlier < ping < later - 1 and (metres * _SECOND < _CRAWL_M_S * lasted or 2 * lasted < beat):
            return False
        way_m += metres
    return metres_between(lon, lat, earlier, later) > _ONE_CORNER * way_m


@kernel
def mark_flickers(
    flicker: np.ndarray,
    bounds: np.ndarray,
    time: np.ndarray,
    lon: np.ndarray,
    lat: np.ndarray,
    context: np.ndarray,
    occupied: np.ndarray,
) -> None:
    """Vacant pings inside a ride that leave no time for one passenger to get out and another in.

    The break is over in seconds; or the vehicle drives through it, and it is short or has a single ping.
    """
    for vehicle in range(len(bounds) - 1):
        first, end = bounds[vehicle], bounds[vehicle + 1]
        for ping in range(first + max(context[vehicle], 1), end):
            if occupied[ping] or not occupied[ping - 1]:
                continue
            before, after = ping - 1, ping + 1
            while after < min(end, ping + _MOST_FLICKERS) and not occupied[after]:
                after += 1
            if after == end or not occupied[after]:
                continue
            earlier, later = max(before - 1, first), min(after + 1, end - 1)
            if not (occupied[earlier] or flicker[earlier] or occupied[later]):
                continue  # two stray occupied pings make no ride
            lasted = time[after] - time[before]
            is_brief = lasted <= (_LONGEST_BREAK if after == ping + 1 else _SHORT_BREAK)
            flicker[ping:after] = lasted <= _QUICKEST_CHANGE or (
                is_brief and _drives_through(time, lon, lat, earlier, later)
            )
