"""Which steps a feed covers. A gap is unknown, and so is a step that is still filling. Served models use this too."""

import time
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..core.clock import DAY_S, local_seconds
from ..core.steps import QUARTER_S, Steps
from ..errors import MobilityError
from ..learning.levels import Cycle, level

_STRAY_SHARE = 0.02
LONGEST_COUNTED_S = 3600  # toward the mean duration of trips, so that a meter left running does not sway it
_LONGEST_SILENCE_S = 7 * DAY_S  # after the last trip; beyond it, nothing is known
_GAP_TRIPS = 12  # a silence is a gap if this many trips were due in it
_MISSED_TRIPS, _MISSED_SHARE = 3, 0.02  # a step may lack either, and still count as whole
_DEVIATIONS, _LEAST_FALL = 4, 0.15  # by which the last of some counts must fall short, to be taken as still filling


def is_full_day(per_day: np.ndarray) -> np.ndarray:
    """Whether each day has a fair share of a usual day's rows, and not only a stray date or two."""
    usual = np.quantile(per_day, 0.5, weights=per_day, method="inverted_cdf")
    return per_day >= max(_STRAY_SHARE * usual, min(usual, 2))


def last_day(days: np.ndarray, per_day: np.ndarray) -> int:
    """The last day that is full, or follows a full day."""
    last = days[is_full_day(per_day)][-1]
    return int(last + 1 if last + 1 in days else last)


@dataclass(frozen=True)
class Feed:
    """The whole city's rows, one by one or summed by quarter of an hour."""

    first_s: np.ndarray
    rows: np.ndarray
    trips: np.ndarray
    until_s: np.ndarray  # how far each row, or each quarter's last, shows the feed to have got

    def without_strays(self, timezone: str) -> Self:
        day = local_seconds(self.first_s, timezone) // DAY_S
        per_day = np.bincount(day - day.min(), self.rows)
        days, per_day = np.flatnonzero(per_day) + day.min(), per_day[per_day > 0]
        kept = (day >= days[is_full_day(per_day)][0]) & (day <= last_day(days, per_day))
        return type(self)(self.first_s[kept], self.rows[kept], self.trips[kept], self.until_s[kept])


@dataclass(frozen=True)
class Coverage:
    steps: Steps
    known: np.ndarray

    @property
    def end(self) -> int:
        """The step after the last known one."""
        return int(np.flatnonzero(self.known).max(initial=-1)) + 1

    def until(self, end: int) -> Self:
        """With this many steps. Any that are added are unknown."""
        first_s = int(self.steps.edges_s[0])
        steps = Steps.spanning(first_s, first_s, self.steps.step_s, self.steps.timezone, end - 1)
        return type(self)(steps, np.pad(self.known[:end], (0, max(end - len(self.known), 0))))

    def until_instant(self, seconds: int) -> Self:
        """With the steps that have ended by then."""
        first_s = int(self.steps.edges_s[0])
        return self.until(
            len(Steps.spanning(first_s, max(first_s, seconds), self.steps.step_s, self.steps.timezone)) - 1
        )

    def since(self, seconds: int) -> Self:
        first = int(self.steps.first_from(seconds))
        return type(self)(self.steps[first:], self.known[first:])


def filed_until(last_finished_s: float, mean_duration_s: float) -> float:
    """Trips may be filed as they finish. Then those that began after this are still under way."""
    return np.inf if np.isnan(last_finished_s) else last_finished_s - mean_duration_s


def coverage_of_trips(feed: Feed, step_s: int, timezone: str, filed_s: float = np.inf, as_of_s: int = 0) -> Coverage:
    """`as_of_s`, if given, is when the feed was read. A silence before that is judged like any other."""
    feed = feed.without_strays(timezone)
    until_s = min(as_of_s, feed.until_s.max() + _LONGEST_SILENCE_S) or min(feed.until_s.max(), filed_s)
    return _covered(feed, step_s, timezone, until_s, is_cut=not as_of_s)[0]


def spacing_of(times_s: np.ndarray, timezone: str) -> int | None:
    """The commonest time between counts, on the wall clock; None if there is only one."""
    gaps = np.diff(np.unique(local_seconds(times_s, timezone)))
    values, counts = np.unique_counts(gaps)
    return int(min(values[counts.argmax()], DAY_S * 7)) if len(gaps) else None


def coverage_of_counts(feed: Feed, step_s: int, timezone: str, as_of_s: int = 0) -> Coverage:
    """`feed` has each distinct time. Counts may be finer than the steps, which they then add up to."""
    feed = feed.without_strays(timezone)
    spacing_s = spacing_of(feed.first_s, timezone) or step_s
    if step_s % spacing_s:
        raise MobilityError(
            f"The counts are {spacing_s / 60:g} minutes apart, so they do not add up to steps of {step_s / 60:g} "
            "minutes. Give finer counts, or train with a demand.step that they fit, of up to 1d."
        )
    last_s = int(feed.first_s.max())
    until_s = (
        Steps.spanning(last_s, last_s, step_s, timezone).edges_s[-1] if spacing_s == step_s else last_s + spacing_s
    )
    coverage, trips, expected = _covered(feed, step_s, timezone, until_s, is_cut=True)
    known = coverage.known & (np.bincount(coverage.steps.at(feed.first_s), minlength=len(trips))[: len(trips)] > 0)
    if not as_of_s:
        is_open = coverage.steps.edges_s[-2] <= time.time() < coverage.steps.edges_s[-1]
        known[-1] &= not (is_open or _ends_short(trips[known], expected[known]))
    return Coverage(coverage.steps, known)


def _covered(
    feed: Feed, step_s: int, timezone: str, until_s: float, is_cut: bool
) -> tuple[Coverage, np.ndarray, np.ndarray]:
    """With each step's trips, and those that the steps before it led one to expect."""
    last_s = int(feed.first_s.max() if is_cut else until_s - 1)
    steps = Steps.spanning(int(feed.first_s.min()), last_s, step_s, timezone)
    quarters = Steps.spanning(steps.edges_s[0], steps.edges_s[-1] - 1, QUARTER_S, timezone)
    rows, trips = (
        np.bincount(quarters.at(feed.first_s), n, len(quarters))[: len(quarters)] for n in (feed.rows, feed.trips)
    )
    by_day, by_week = _due(quarters, trips)
    missing = _in_gaps(rows == 0, trips, by_day, by_week).astype(float)
    missing = np.maximum(missing, np.clip((quarters.edges_s[1:] - until_s) / QUARTER_S, 0, 1))
    step = steps.at(quarters.starts_s)
    expected, missed = np.bincount(step, by_week), np.bincount(step, by_week * missing)
    allowed = np.maximum(_MISSED_TRIPS, _MISSED_SHARE * expected)
    if (steps.local_s[-1] + step_s) % DAY_S == 0:  # files tend to end at midnight, so there it takes more to doubt it
        allowed[-1] = max(allowed[-1], _GAP_TRIPS)
    known = (np.bincount(step, 1 - missing) > 0) & (missed <= allowed)
    # Nothing came before the first step to say what was due in it, so the day after has to.
    late = np.flatnonzero(rows)[0]
    known[0] &= trips[96 : 96 + late].sum() <= _MISSED_TRIPS
    return Coverage(steps, known), np.bincount(step, trips), expected


def _due(quarters: Steps, trips: np.ndarray) -> list[np.ndarray]:
    """The trips that earlier days had in each quarter of an hour; and earlier weeks, once there are any."""
    due, every = [np.zeros(len(trips))], np.arange(len(trips))
    for period_s in (DAY_S, 7 * DAY_S):
        cycle = Cycle(quarters.local_s % period_s // QUARTER_S)
        total, weight = cycle.decayed(np.stack([trips, np.ones(len(trips))], 1), 0.8)[cycle.latest(every, every)].T
        due.append(np.divide(total, weight, out=due[-1].copy(), where=weight > 0))
    return due[1:]


def _in_gaps(silent: np.ndarray, trips: np.ndarray, by_day: np.ndarray, by_week: np.ndarray) -> np.ndarray:
    """A quiet night is no gap, nor is a day of the week without service, nor a lull while all trips are few."""
    first, end = np.flatnonzero(np.diff(silent, prepend=False, append=False)).reshape(-1, 2).T
    day_before = np.maximum(first - 96, 0)
    trips, by_day, by_week = (np.append(0, np.cumsum(values)) for values in (trips, by_day, by_week))
    lately = level(trips[first] - trips[day_before], by_week[first] - by_week[day_before], _GAP_TRIPS)
    is_gap = (
        np.minimum(by_day[end] - by_day[first], by_week[end] - by_week[first]) * np.minimum(lately, 1) >= _GAP_TRIPS
    )
    changes = np.zeros(len(silent) + 1, int)
    changes[first[is_gap]], changes[end[is_gap]] = 1, -1
    return np.cumsum(changes[:-1]) > 0


def _ends_short(trips: np.ndarray, expected: np.ndarray) -> bool:
    """Counts do not say how far into their last step they reach. It is unfinished if it falls as steps seldom do."""
    changes = np.diff(np.log(level(trips, expected, 1))[expected > 1][-200:])
    if len(changes) < 2 or expected[-1] <= 1:
        return False
    scatter = max(1.5 * np.median(np.abs(changes[:-1])), expected[-1] ** -0.5)
    return bool(changes[-1] < -max(_DEVIATIONS * scatter, _LEAST_FALL))
