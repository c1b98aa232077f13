"""Evidence about when the current stay will end: how the person's earlier stays did, in each interval ahead."""

import numpy as np

from .....core.clock import DAY_S, HOUR_S
from .....core.jit import cached_njit
from .measures import BELL_60, BELL_180, apart_m, day_of_week, nearness, same_day
from .past import Asked, Past

# The time after the moment of asking is cut into intervals, which widen from 10 minutes to a day.
EDGES_S = 60 * np.cumsum([0, *[10] * 6, *[20] * 9, *[30] * 24, *[60] * 8, *[180] * 8, *[720] * 2, *[1440] * 4])
INTERVALS = len(EDGES_S) - 1
_INTERVAL_OF = np.searchsorted(EDGES_S, np.arange(0, EDGES_S[-1] + 1, 600), side="right") - 1
_SLOT_S, _DAY_SLOTS = 900, 96

# Ways to weigh an earlier stay and to lay it over the current one, each with the groups of evidence that it draws
# on. "As long" lays their starts together; the others lay their times of day together.
_STAYS = {
    "here, as long": "duration",
    "here, as long, begun at this time": "duration time",
    "here, as long, after the same place": "duration transitions",
    "here, begun at this time": "time",
    "here, begun at this time of this weekday": "time",
    "here at this time": "time",
    "here at this time lately": "time recency",
    "near here, begun at this time": "time distance",
    "anywhere, as long, begun at this time": "duration time",
    "as familiar, as long": "duration",
}
# Departures per hour present, at the interval's own time of day or of the week.
_RATES = ("here, on such a day", "here, on this weekday", "anywhere, on such a day", "anywhere, on this weekday")
STAY_COUNTS = {
    **{f"{what}: {name}": groups for name, groups in _STAYS.items() for what in ("left", "left about then", "still")},
    **{f"{what}: {name}": "time" for name in _RATES for what in ("leaving rate", "hours")},
    **dict.fromkeys(("sin day", "cos day", "sin half day", "cos half day", "weekend"), "time"),
    **dict.fromkeys(("ahead", "width"), ""),
    "length": "duration",
}
STAY_CONTEXT = {
    **dict.fromkeys(("so far", "the stay before"), "duration"),
    **dict.fromkeys(("sin start", "cos start", "sin half start", "cos half start", "weekend", "friday"), "time"),
    **dict.fromkeys(("the gap before", "visits today", "here earlier today"), "time"),
    **dict.fromkeys(("visits", "visits here", "stayed put"), ""),
    "hours since here": "recency",
    **dict.fromkeys(("last move", "near where they sleep"), "distance"),
    **dict.fromkeys(("nights here", "office hours here"), "semantics"),
}
_KINDS, _RATE_KINDS, _COUNT, _CONTEXT_COUNT = len(_STAYS), len(_RATES), len(STAY_COUNTS), len(STAY_CONTEXT)


@cached_njit(inline="always")
def _count(ends: np.ndarray, kind: int, remaining_s: int, is_open: bool, weight: float) -> None:
    if remaining_s > 0:
        ends[1 * is_open, kind, _INTERVAL_OF[min(remaining_s, EDGES_S[-1]) // 600]] += weight


@cached_njit(error_model="numpy")
def _add_stays(past: Past, first: int, now: int, so_far_s: int, ends: np.ndarray) -> None:
    """`ends` is [left or last seen, _STAYS, INTERVALS + 1]: when each earlier stay would end, were it this one."""
    place, started_local = past.place, past.started_local
    local = started_local[now] + so_far_s
    began_on, today, familiar = day_of_week(started_local[now]), day_of_week(local), past.visit_number[now]
    for visit in range(first, now):
        length_s, is_open = past.length_s[visit], past.is_open[visit]
        days = (past.started[now] - past.started[visit]) / DAY_S
        slow, its_day = 1 / (1 + days / 30), day_of_week(started_local[visit])
        later_s = (started_local[visit] - started_local[now] + DAY_S // 2) % DAY_S - DAY_S // 2
        minute, day_type = later_s // 60 % 1440, slow * (1.0 if (its_day >= 5) == (began_on >= 5) else 0.25)
        begun, as_long_s = day_type * (BELL_60[minute] + 0.2 * BELL_180[minute]), length_s - so_far_s
        if place[visit] == place[now]:
            _count(ends, 0, as_long_s, is_open, slow)
            _count(ends, 1, as_long_s, is_open, begun)
            _count(ends, 2, as_long_s, is_open, slow * (visit > first and place[visit - 1] == place[now - 1]))
            _count(ends, 3, as_long_s + later_s, is_open, begun)
            _count(ends, 4, as_long_s + later_s, is_open, begun * (its_day == began_on))
            # Each time that the stay passed this time of day, or began within half an hour of it.
            for into_s in range((local - started_local[visit] + 1800) % DAY_S - 1800, min(length_s, 7 * DAY_S), DAY_S):
                then = day_of_week(started_local[visit] + into_s)
                alike = 1.0 if then == today else 0.6 if (then >= 5) == (today >= 5) else 0.2
                _count(ends, 5, length_s - into_s, is_open, slow * alike)
                _count(ends, 6, length_s - into_s, is_open, np.exp2(-days / 4))
        else:
            near = 1 / (1 + (apart_m(past.position, visit, past.position, now) / 300) ** 2)
            _count(ends, 7, as_long_s + later_s, is_open, begun * near)
        _count(ends, 8, as_long_s, is_open, begun)
        its_number = past.visit_number[visit]
        _count(
            ends, 9, as_long_s, is_open, slow * ((min(its_number, familiar) + 1) / (max(its_number, familiar) + 1)) ** 3
        )


@cached_njit(error_model="numpy")
def _add_weeks(past: Past, first: int, now: int, week: np.ndarray) -> None:
    """`week` is [departures or hours present, _RATES, the slots of a week + 1], each summed from the week's start."""
    slots = 7 * _DAY_SLOTS
    for visit in range(first, now):
        weight = 1 / (1 + (past.started[now] - past.started[visit]) / (14 * DAY_S))
        start = past.started_local[visit] // _SLOT_S
        end = (past.started_local[visit] + past.length_s[visit]) // _SLOT_S + 1
        for kind in range(1 if past.place[visit] == past.place[now] else 3, 4, 2):
            week[0, kind, (end - 1) % slots + 1] += weight * (not past.is_open[visit])
            # Presence is noted by where it begins and ends, and filled in below.
            week[1, kind, 0] += weight * (end // slots - start // slots)
            week[1, kind, start % slots + 1] += weight
            week[1, kind, end % slots + 1] -= weight
    for kind in (1, 3):
        present = week[1, kind, 0]
        week[1, kind, 0] = 0
        for slot in range(1, slots + 1):
            present += week[1, kind, slot]
            week[1, kind, slot] = max(present, 0) * _SLOT_S / HOUR_S
        for what in range(2):
            for slot in range(1, _DAY_SLOTS + 1):
                weekdays = weekends = 0.0
                for day in range(7):
                    value, is_weekend = week[what, kind, day * _DAY_SLOTS + slot], day_of_week(day * DAY_S) >= 5
                    weekdays, weekends = weekdays + value * (not is_weekend), weekends + value * is_weekend
                for day in range(7):
                    week[what, kind - 1, day * _DAY_SLOTS + slot] = (
                        weekends if day_of_week(day * DAY_S) >= 5 else weekdays
                    )
    for what in range(2):
        for kind in range(_RATE_KINDS):
            for slot in range(slots):
                week[what, kind, slot + 1] += week[what, kind, slot]


@cached_njit(inline="always")
def _between(week: np.ndarray, what: int, kind: int, start: int, end: int) -> float:
    slots = 7 * _DAY_SLOTS
    whole = (end // slots - start // slots) * week[what, kind, slots]
    return max(whole + week[what, kind, end % slots] - week[what, kind, start % slots], 0.0)


@cached_njit(error_model="numpy")
def _context(past: Past, first: int, now: int, so_far_s: int) -> tuple[float, ...]:
    before, local = max(first, now - 1), past.started_local[now]
    today = visits = nights = nights_here = office = office_here = sleeps_near = 0.0
    last_here = -1
    for visit in range(first, now):
        here, slow = past.place[visit] == past.place[now], 1 / (1 + (local - past.started_local[visit]) / (30 * DAY_S))
        today, visits = today + same_day(past.started_local[visit], local), visits + here
        last_here = visit if here else last_here
        nights, nights_here = nights + slow * past.night[visit], nights_here + slow * past.night[visit] * here
        office, office_here = office + slow * past.office[visit], office_here + slow * past.office[visit] * here
        if past.night[visit] > 0:
            sleeps_near += slow * past.night[visit] * nearness(apart_m(past.position, visit, past.position, now))
    angle, has_before = local * 2 * np.pi / DAY_S, before < now
    return (
        np.log1p(so_far_s / 600),
        np.log1p(past.length_s[before] / 600) if has_before else 0.0,
        np.sin(angle),
        np.cos(angle),
        np.sin(2 * angle),
        np.cos(2 * angle),
        1.0 * (day_of_week(local + so_far_s) >= 5),
        1.0 * (day_of_week(local + so_far_s) == 4),
        np.log1p((past.started[now] - past.started[before] - past.length_s[before]) / 600) if has_before else 0.0,
        np.log1p(today),
        1.0 * (last_here >= 0 and same_day(past.started_local[last_here], local)),
        np.log1p(now - first),
        np.log1p(visits),
        1.0 * (has_before and last_here == before),
        np.log1p((past.started[now] - past.started[last_here]) / HOUR_S) if last_here >= 0 else 0.0,
        nearness(apart_m(past.position, now, past.position, before)),
        sleeps_near / (nights + 0.1),
        nights_here / (nights + 0.1),
        office_here / (office + 0.1),
    )


@cached_njit(error_model="numpy")
def count_stays(past: Past, asked: Asked, intervals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[rows, STAY_COUNTS] for each sample's first `intervals` in turn, and [samples, STAY_CONTEXT]."""
    out = np.empty((intervals.sum(), _COUNT), np.float32)
    context = np.zeros((len(intervals), _CONTEXT_COUNT), np.float32)
    ends, week = np.empty((2, _KINDS, INTERVALS + 1)), np.empty((2, _RATE_KINDS, 7 * _DAY_SLOTS + 1))
    still, row = np.empty(_KINDS), 0
    for sample in np.flatnonzero(intervals):
        now = asked.now[sample]
        first, so_far_s = asked.first[sample], asked.asked_at[sample] - past.started[now]
        local = past.started_local[now] + so_far_s
        ends[:], week[:] = 0, 0
        _add_stays(past, first, now, so_far_s, ends)
        _add_weeks(past, first, now, week)
        for index, value in enumerate(_context(past, first, now, so_far_s)):
            context[sample, index] = value
        for kind in range(_KINDS):
            still[kind] = ends[0, kind].sum() + ends[1, kind].sum()
        for interval in range(intervals[sample]):
            for kind in range(_KINDS):
                left, there = ends[0, kind, interval], max(still[kind], 0.0)
                before = ends[0, kind, interval - 1] if interval else 0.0
                out[row, 3 * kind] = np.sqrt(left / (there + 0.2))
                out[row, 3 * kind + 1] = np.sqrt((before + left + ends[0, kind, interval + 1]) / (there + before + 0.2))
                out[row, 3 * kind + 2] = np.log1p(there)
                still[kind] -= left + ends[1, kind, interval]
            from_s, until_s = EDGES_S[interval], EDGES_S[interval + 1]
            for kind in range(_RATE_KINDS):
                margin = 1 + (kind == 0)  # slots on either side
                start, end = (local + from_s) // _SLOT_S - margin + 1, (local + until_s) // _SLOT_S + margin
                hours = _between(week, 1, kind, start, end)
                out[row, 3 * _KINDS + 2 * kind] = np.sqrt(_between(week, 0, kind, start, end) / (hours + 0.3))
                out[row, 3 * _KINDS + 2 * kind + 1] = np.log1p(hours * HOUR_S / ((end - start) * _SLOT_S))
            middle_s = (from_s + until_s) // 2
            angle, sharp = (local + middle_s) * 2 * np.pi / DAY_S, 1.0 * (until_s - from_s < 12 * HOUR_S)
            values = (
                sharp * np.sin(angle),
                sharp * np.cos(angle),
                sharp * np.sin(2 * angle),
                sharp * np.cos(2 * angle),
                1.0 * (day_of_week(local + middle_s) >= 5),
                np.log(middle_s / HOUR_S),
                np.log((until_s - from_s) / HOUR_S),
                np.log((so_far_s + middle_s) / HOUR_S),
            )
            for index, value in enumerate(values):
                out[row, 3 * _KINDS + 2 * _RATE_KINDS + index] = value
            row += 1
    return out, context
