"""How a trip was made, from the speeds along it."""

import numpy as np

from .kernels import kernel, metres_between

MODES = ("walk", "bike", "motorised")
UNKNOWN, _WALK, _BIKE, _MOTORISED = range(-1, 3)
_SECOND = 1_000_000  # ticks


@kernel
def find_modes(
    mode: np.ndarray, time: np.ndarray, lon: np.ndarray, lat: np.ndarray, first: np.ndarray, last: np.ndarray
) -> None:
    for trip in range(len(first)):
        steps, total, running, driving, start = 0, 0, 0, 0, first[trip]
        for fix in range(first[trip] + 1, last[trip] + 1):
            lasted = time[fix] - time[start]
            if lasted >= 10 * _SECOND:
                kmh = 3.6 * _SECOND * metres_between(lon, lat, start, fix) / lasted
                steps, total, start = steps + 1, total + lasted, fix
                running, driving = running + lasted * (kmh > 9), driving + lasted * (kmh > 25)
        fast = 0.15 * total
        mode[trip] = UNKNOWN if steps < 4 else _MOTORISED if driving > fast else _BIKE if running > fast else _WALK
