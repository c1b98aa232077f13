"""Distance and time as habit's kernels see them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .....core.clock import DAY_S, HOUR_S, weekday
from .....core.jit import cached_njit

day_of_week: Callable[[Any], Any] = cached_njit(weekday)
# A bell of each width in minutes, by the minutes between two times of day.
_MINUTES = np.minimum(np.arange(1440), 1440 - np.arange(1440))
BELL_20, BELL_60, BELL_180 = (np.exp(-0.5 * (_MINUTES / width) ** 2) for width in (20, 60, 180))


@cached_njit(inline="always")
def apart_m(a: np.ndarray, i: int, b: np.ndarray, j: int) -> float:
    """Infinite if either position is unknown."""
    metres = np.sqrt((a[i, 0] - b[j, 0]) ** 2 + (a[i, 1] - b[j, 1]) ** 2 + (a[i, 2] - b[j, 2]) ** 2)
    return np.inf if np.isnan(metres) else metres


@cached_njit(inline="always")
def nearness(metres: float) -> float:
    """Falls with the logarithm of distance, to 0 at 100 km and where distance is unknown."""
    return np.log((1e5 + 20) / (min(metres, 1e5) + 20))


@cached_njit
def period(local_s: Any) -> Any:
    """Night, morning, afternoon and evening are 0 to 3 on weekdays, and 4 to 7 at weekends."""
    return local_s % DAY_S // (6 * HOUR_S) + 4 * (day_of_week(local_s) >= 5)


@cached_njit(inline="always")
def same_day(a_local: int, b_local: int) -> bool:
    """Days change at 04:00, when few people are out."""
    return (a_local - 4 * HOUR_S) // DAY_S == (b_local - 4 * HOUR_S) // DAY_S
