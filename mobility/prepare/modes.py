"""How a trip was mainly made, from the speeds along it. The limits are those of legs, bicycles and traffic."""

import numba
import numpy as np
import pyarrow as pa

from .kernels import kernel, metres_between

_MODES = ("walk", "bike", "motorised")
_UNKNOWN, _WALK, _BIKE, _MOTORISED = range(-1, 3)
_SECOND = 1_000_000  # ticks
_SHORTEST_STEP = 10 * _SECOND  # over less, a fix's error rivals the way walked
_BLOCK = 60 * _SECOND  # from one junction to the next
_HEAVIEST_SLOW_STEP, _LONGEST_SEEN = 120 * _SECOND, 300 * _SECOND
_FEWEST_STEPS = 3
_UNSEEN = 3  # a trip has no mode if its slow silences cover this many times the rest
_OUTVOTING = 40 * _SECOND  # the steps this near outvote one that a stray fix has made fast
_WALK_KMH = 8  # above it people run
_BIKE_KMH = 25  # where an electric bicycle's motor must stop
_BIKE_ACROSS_TOWN_KMH = 18  # the same in a straight line, with halts
_ON_FOOT_SHARE, _TRAFFIC_SHARE = 1 / 3, 1 / 10  # of the distance


def modes_of(time: np.ndarray, lon: np.ndarray, lat: np.ndarray, first: np.ndarray, last: np.ndarray) -> pa.Array:
    """Of the trips that run from the fixes `first` to `last`; null where those are too few."""
    mode, room = np.empty(len(first), np.int8), (last - first).max(initial=0)
    _find_modes(mode, time, lon, lat, first, last, np.empty(room), np.empty(room, np.int64))
    return pa.array(_MODES).take(pa.array(mode, mask=mode == _UNKNOWN))


@numba.njit
def _middle(values: np.ndarray, first: int, end: int) -> float:
    """The median of a few. NumPy's takes seconds to compile."""
    middle = np.inf
    for at in range(first, end):
        reached = 0
        for other in range(first, end):
            reached += values[other] <= values[at]
        if 2 * reached >= end - first:
            middle = min(middle, values[at])
    return middle


@kernel
def _find_modes(
    mode: np.ndarray,
    time: np.ndarray,
    lon: np.ndarray,
    lat: np.ndarray,
    first: np.ndarray,
    last: np.ndarray,
    kmh: np.ndarray,
    lasted: np.ndarray,
) -> None:
    """`kmh` and `lasted` are room for the longest trip's steps."""
    for trip in range(len(first)):
        steps, seen, start = 0, 0, first[trip]
        for fix in range(first[trip] + 1, last[trip] + 1):
            if time[fix] - time[start] >= _SHORTEST_STEP:
                lasted[steps] = time[fix] - time[start]
                kmh[steps] = 3.6 * _SECOND * metres_between(lon, lat, start, fix) / lasted[steps]
                steps, seen, start = steps + 1, seen + (lasted[steps] <= _LONGEST_SEEN), fix
        whole = on_foot = too_fast = unseen = 0.0
        for step in range(steps):
            around = min(_OUTVOTING // lasted[step], 2)
            speed = _middle(kmh, max(step - around, 0), min(step + around + 1, steps))
            # The longer a step, the more halts and corners it takes in.
            unhindered = (_BLOCK + _SHORTEST_STEP) / (_BLOCK + lasted[step])
            is_too_fast = speed > _BIKE_ACROSS_TOWN_KMH + (_BIKE_KMH - _BIKE_ACROSS_TOWN_KMH) * unhindered
            # A slow silence may be a halt and then a ride, so it says little. A fast one is a ride, as underground.
            way = speed * (lasted[step] if is_too_fast else min(lasted[step], _HEAVIEST_SLOW_STEP))
            whole, on_foot, too_fast = whole + way, on_foot + way * (speed <= _WALK_KMH), too_fast + way * is_too_fast
            unseen += speed * lasted[step] * (lasted[step] > _LONGEST_SEEN and not is_too_fast)
        if seen < _FEWEST_STEPS or unseen > _UNSEEN * whole:
            mode[trip] = _UNKNOWN
        elif on_foot >= _ON_FOOT_SHARE * whole and 2 * too_fast <= whole:
            mode[trip] = _WALK
        else:  # in a jam a bus is no faster than a bicycle, but on any clear stretch it is
            mode[trip] = _MOTORISED if too_fast > _TRAFFIC_SHARE * whole else _BIKE
