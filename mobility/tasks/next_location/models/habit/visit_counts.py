"""Weighted counts of a person's earlier visits to each candidate."""

import numpy as np

from .....core.clock import DAY_S, HOUR_S
from .....core.jit import cached_njit
from .measures import BELL_20, BELL_60, BELL_180, apart_m, day_of_week, period
from .past import Asked, Past

# Ways to weigh an earlier visit, each with the groups of evidence that it draws on. "Set out" compares when
# the move to that visit began with now; "arrived" compares when it ended with now, or with a told arrival.
VISIT_COUNTS = {
    "visits": "",
    "last day": "recency",
    "last week": "recency",
    "last month": "recency",
    "last 4 visits": "recency",
    "last 20 visits": "recency",
    "after here": "transitions",
    "after here lately": "transitions recency",
    "after the last two": "transitions",
    "two after here": "transitions",
    "before here": "transitions",
    "soon after here": "transitions",
    "after near here": "transitions distance",
    "after this category": "transitions categories",
    "after here at this time": "transitions time",
    "after here in this period": "transitions time",
    "after such a stay": "transitions duration",
    "in this period": "time",
    "set out within 1 h": "time",
    "set out within 3 h": "time",
    "arrived within 20 min": "time",
    "arrived within 1 h": "time",
    "arrived within 3 h": "time",
    "arrived within 1 h lately": "time recency",
    "arrived on this weekday": "time",
    "next to come": "time",
    "after such a gap": "time",
    "nights": "semantics",
    "office hours": "semantics",
    "hours stayed": "duration",
}
_COUNT = len(VISIT_COUNTS)
_AHEAD = np.exp(-np.arange(1440) / 240)


@cached_njit(inline="always")
def _alike(a_s: int, b_s: int) -> float:
    return ((min(a_s, b_s) + 120) / (max(a_s, b_s) + 120)) ** 2


@cached_njit(error_model="numpy")
def _add_visits(past: Past, asked: Asked, sample: int, column_of: np.ndarray, totals: np.ndarray) -> None:
    """Add each visit that the sample reads to its candidate's `totals`, in the order of VISIT_COUNTS."""
    first, now = asked.first[sample], asked.now[sample]
    asked_at, ahead_s = asked.asked_at[sample], asked.ahead_s[sample]
    # Like is compared with like: the moment of leaving with earlier ends, else with when they were last seen.
    stayed_s = past.stay_s if asked.ongoing[sample] else past.seen_s
    place, started, started_local = past.place, past.started, past.started_local
    here, stay_s = place[now], asked_at - started[now]
    local = started_local[now] + stay_s
    day, this_period = day_of_week(local + ahead_s), period(local)
    left_here = -(10 * DAY_S)
    for visit in range(first, now + 1):
        days, steps = (asked_at - started[visit]) / DAY_S, now - visit
        week, month, slow = np.exp2(-days / 7), np.exp2(-days / 30), 1 / (1 + days / 30)
        minute = (started_local[visit] - local - ahead_s) // 60 % 1440
        its_day = day_of_week(started_local[visit])
        day_type = slow * (1.0 if (its_day >= 5) == (day >= 5) else 0.25)

        follows = after = near = category = in_period = stay = gap = set_out = set_out_wide = 0.0
        if visit > first:
            origin = visit - 1
            left = started_local[origin] + stayed_s[origin]
            out_minute = (left - local) // 60 % 1440
            follows, after = 1.0, 1.0 * (place[origin] == here)
            near = 1 / (1 + (apart_m(past.position, origin, past.position, now) / 300) ** 2)
            category = 1.0 * (past.category[origin] == past.category[now] >= 0)
            in_period, stay = 1.0 * (period(left) == this_period), _alike(stayed_s[origin], stay_s)
            gap = _alike(started[visit] - started[origin] - stayed_s[origin], ahead_s)
            set_out, set_out_wide = BELL_60[out_minute], BELL_180[out_minute]
            if after:
                left_here = started[origin] + stayed_s[origin]
        two_back = place[visit - 2] if visit > first + 1 else -1
        is_over = visit < now
        weights = (
            1.0,
            week**7,
            week,
            month,
            np.exp2(-steps / 4),
            np.exp2(-steps / 20),
            after,
            after * np.sqrt(week),
            after * (two_back == place[now - 1]),
            slow * (two_back == here),
            slow * (is_over and place[visit + 1] == here),
            slow * follows / (1 + ((started[visit] - left_here) / (6 * HOUR_S)) ** 2),
            slow * near,
            slow * category,
            day_type * after * set_out_wide,
            after * in_period,
            slow * after * stay,
            in_period,
            day_type * set_out,
            day_type * set_out_wide,
            day_type * BELL_20[minute],
            day_type * BELL_60[minute],
            day_type * BELL_180[minute],
            week * BELL_60[minute],
            slow * (its_day == day) * BELL_180[minute],
            day_type * _AHEAD[minute],
            slow * gap * (0.1 + max(after, near)),
            slow * past.night[visit] * is_over,
            slow * past.office[visit] * is_over,
            min(past.stay_s[visit] / HOUR_S, 24.0) * is_over,
        )
        column = column_of[past.user_place[visit]]
        for kind in range(_COUNT):
            totals[column, kind] += weights[kind]


@cached_njit
def count_visits(past: Past, asked: Asked, latest: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each candidate's totals, in rows from its sample's bound, and each sample's over all places."""
    out, overall = np.zeros((bounds[-1], _COUNT), np.float32), np.zeros((len(latest), _COUNT), np.float32)
    column_of, totals = np.empty(len(past.user_place_id), np.int64), np.empty((latest.shape[1] + 1, _COUNT))
    for sample, now in enumerate(asked.now):
        own = np.sum(latest[sample] >= 0)
        for visit in range(asked.first[sample], now + 1):
            column_of[past.user_place[visit]] = own  # one more row takes the places that are not candidates
        for column in range(own):
            column_of[past.user_place[latest[sample, column]]] = column
        totals[: own + 1] = 0
        _add_visits(past, asked, sample, column_of, totals)
        for column in range(own + 1):
            for kind in range(_COUNT):
                overall[sample, kind] += totals[column, kind]
                if column < own:
                    out[bounds[sample] + column, kind] = totals[column, kind]
    return out, overall
