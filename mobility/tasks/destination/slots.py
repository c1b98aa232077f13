"""Time slots. Tables hold the local hour of the week, and each model groups those hours its own way."""

import numpy as np

from ...core.clock import WEEK_HOURS

_DAY, _HOUR = np.divmod(np.arange(WEEK_HOURS), 24)
_DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")

# The slot of each hour of the week. The paper has twelve for workdays and twelve for weekends.
SLOT_OF_HOUR = {"paper": 12 * (_DAY >= 5) + _HOUR // 2, "hour-of-week": np.arange(WEEK_HOURS)}
SLOT_NAMES = {
    "paper": [f"{days} {hour:02}-{hour + 2:02}" for days in ("weekday", "weekend") for hour in range(0, 24, 2)],
    "hour-of-week": [f"{day} {hour:02}" for day in _DAYS for hour in range(24)],
}


def by_slot(hourly: np.ndarray, slots: str) -> np.ndarray:
    """Add up the last axis, from hours of the week into slots."""
    return hourly @ np.eye(len(SLOT_NAMES[slots]))[SLOT_OF_HOUR[slots]]
