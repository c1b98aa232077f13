"""What can still be told about a trip whose publisher has rounded its times or places. Each row is judged alone."""

import numpy as np
import pyarrow as pa

from ..core.clock import HOUR_S
from ..sources.values import to_numpy

_FINEST_STEP_S, _COARSE_STEP_S = 300, 900
_CENTROIDS_ERROR_M = 5000.0  # both ends together, for districts the size of Chicago's community areas


def _epoch_s(trips: pa.Table, name: str) -> np.ndarray:
    return np.asarray(trips[name].cast(pa.int64()).cast(pa.float64(), safe=False)) / 1e6


def elapsed_s(trips: pa.Table) -> np.ndarray:
    return _epoch_s(trips, "finished_at") - _epoch_s(trips, "started_at")


def what_is_certain(trips: pa.Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The least and the most seconds that each trip lasted, and by how many metres its length may be wrong."""
    start, end = _epoch_s(trips, "started_at"), _epoch_s(trips, "finished_at")
    least_s, most_s = end - start, end - start
    on_steps = np.rint(start / _FINEST_STEP_S) * _FINEST_STEP_S == start
    rows = np.flatnonzero(on_steps)
    # Rounding never puts an end before its start.
    rows = rows[(end[rows] % _FINEST_STEP_S == 0) & (end[rows] >= start[rows])]
    step_s = np.gcd(np.gcd(start[rows].astype(np.int64), end[rows].astype(np.int64)), HOUR_S)
    shown_s, given_s = least_s[rows], to_numpy(trips["duration_s"].take(rows))
    # Times kept to the minute fall on a fine step too often for that alone to show rounding.
    slack_s = np.where((step_s >= _COARSE_STEP_S) | (shown_s == 0), step_s, 0)
    agrees = np.abs(given_s - shown_s) <= step_s  # otherwise it may be in another unit
    least_s[rows] = np.where(agrees, given_s, shown_s - slack_s)
    most_s[rows] = np.where(agrees, given_s, shown_s + slack_s)

    # Those who blur times for privacy blur places too.
    on_centroids = np.array(trips["centroid_lon"].is_valid())
    on_centroids[rows[step_s >= _COARSE_STEP_S]] = True
    return least_s, most_s, on_centroids * _CENTROIDS_ERROR_M
