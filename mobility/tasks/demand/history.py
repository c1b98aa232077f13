"""What can be known of some series at any origin: the step that is forecast first, of which nothing is known yet."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...learning.levels import decayed, since_opening
from .calendar import Calendar
from .known_ahead import KnownAhead
from .samples import Counts

# A cycle, and the weight that is left after each of its turns. Each stands in for the later ones until they have data.
AVERAGES = (("day", 0.9), ("day", 0.6), ("kind", 0.96), ("kind", 0.85), ("week", 0.93), ("week", 0.8))
_USUAL = (("kind", 0.85), ("week", 0.8))
_LEAST_WEIGHT = 1e-6


@dataclass(frozen=True)
class Questions:
    """Arrays that broadcast to one shape: the steps from and for which a series is forecast."""

    origin: np.ndarray
    target: np.ndarray
    series: np.ndarray

    def flat(self) -> "Questions":
        return Questions(*(x.ravel() for x in np.broadcast_arrays(self.origin, self.target, self.series)))

    def __getitem__(self, chosen: np.ndarray | slice) -> "Questions":
        return Questions(self.origin[chosen], self.target[chosen], self.series[chosen])


class History:
    """Every array is [steps + 1, columns]. A row holds nothing later than its step, and row -1 holds no data."""

    def __init__(self, counts: Counts, calendar: Calendar, known_ahead: KnownAhead) -> None:
        self.known_ahead = known_ahead
        self.counts, self.calendar, self.cycles = counts, calendar, calendar.cycles(counts.steps)
        values, self.related = counts.with_related()
        given = ~np.isnan(values) & counts.known[:, None]
        self.given = np.pad(given, ((0, 1), (0, 0)))
        self.actual = np.pad(np.where(given, values, 0), ((0, 1), (0, 0)))
        self.exposure = since_opening(self.actual, self.given * np.append(counts.steps.lengths, np.float32(0))[:, None])
        self._averages: dict[tuple[str, float], tuple[np.ndarray, np.ndarray]] = {}

    def at(self, array: np.ndarray, step: np.ndarray, column: np.ndarray) -> np.ndarray:
        return array.take(np.maximum(step, -1) * array.shape[1] + column)

    def outcomes(self, asked: Questions) -> np.ndarray:
        return self.at(self.actual, asked.target, asked.series).ravel()

    def can_score(self, asked: Questions) -> np.ndarray:
        """Whether the target's count is known, and the series was by the origin."""
        return (
            self.at(self.given, asked.target, asked.series) & (self.counts.listed[asked.series] < asked.origin)
        ).ravel()

    @cached_property
    def recent(self) -> tuple[np.ndarray, np.ndarray]:
        """Trips a step, and the weight of the steps behind that, which halves in a week."""
        decay = 0.5 ** (1 / (7 * self.counts.steps.per_day))
        trips, weight = decayed(np.stack([self.actual[:-1], self.exposure[:-1]], 1), decay).swapaxes(0, 1)
        return trips / np.maximum(weight, _LEAST_WEIGHT) * (weight > _LEAST_WEIGHT), weight.copy()

    def sums(self, cycle: str, decay: float) -> tuple[np.ndarray, np.ndarray]:
        """Decayed trips and exposure, over the steps that are alike."""
        if (cycle, decay) not in self._averages:
            own = self.cycles[cycle]
            self._averages[cycle, decay] = own.decayed(self.actual[:-1], decay), own.decayed(self.exposure[:-1], decay)
        return self._averages[cycle, decay]

    def averages(self, asked: Questions, wanted: tuple[tuple[str, float], ...] = AVERAGES) -> list[np.ndarray]:
        """Trips a step, at the steps like the target that came before the origin."""
        found = [self.at(self.recent[0], asked.origin - 1, asked.series)]
        latest = {name: self.cycles[name].latest(asked.target, asked.origin) for name, _ in wanted}
        cells = {name: step * self.actual.shape[1] + asked.series for name, step in latest.items()}
        for cycle, decay in wanted:
            trips, weight = (sums.take(cells[cycle]) for sums in self.sums(cycle, decay))
            found.append((trips + _LEAST_WEIGHT * found[-1]) / (weight + _LEAST_WEIGHT))
        return found[1:]

    def usual(self, asked: Questions) -> np.ndarray:
        """The mean of two decayed averages: at this time on this kind of day, and at this time of the week."""
        _, by_kind, by_week = self.averages(asked, (AVERAGES[0], *_USUAL))
        return (by_kind + by_week) / 2

    @cached_property
    def expected(self) -> np.ndarray:
        """What was usual for each step just before it, or 0 where its count is unknown."""
        step = np.arange(len(self.counts.steps))[:, None]
        usual = self.usual(Questions(step, step, np.arange(self.actual.shape[1])))
        return np.pad(usual, ((0, 1), (0, 0))) * self.exposure
