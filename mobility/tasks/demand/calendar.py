"""Which days are alike: workdays, each day of the weekend, and public holidays, which count as its last."""

from dataclasses import dataclass
from datetime import date
from typing import Self

import numpy as np

from ...core.clock import DAY_S, weekday
from ...core.steps import Steps
from ...learning.levels import Cycle

_YEARS_AHEAD = 25


@dataclass(frozen=True)
class Calendar:
    """Plain dates, so that a stored model needs no library of holidays."""

    holidays: np.ndarray  # days since 1970
    weekend: np.ndarray  # Monday is 0

    @classmethod
    def of(cls, country: str | None, steps: Steps) -> Self:
        """`country` is a code such as US or DE-BY."""
        if country is None:
            return cls(np.empty(0, np.int64), np.array([5, 6]))
        from holidays import country_holidays

        first, last = (1970 + int(local_s) // DAY_S // 365 for local_s in steps.local_s[[0, -1]])
        code, _, subdivision = country.partition("-")
        found = country_holidays(code, subdivision or None, range(first - 2, last + _YEARS_AHEAD))
        days = sorted((day - date(1970, 1, 1)).days for day in found)
        return cls(np.array(days, np.int64), np.array(sorted(found.weekend or (5, 6))))

    def is_holiday(self, local_s: np.ndarray) -> np.ndarray:
        return np.isin(local_s // DAY_S, self.holidays)

    def weekday(self, local_s: np.ndarray) -> np.ndarray:
        return np.where(self.is_holiday(local_s), self.weekend[-1], weekday(local_s))

    def kind(self, local_s: np.ndarray) -> np.ndarray:
        """0 for a workday, else which day of the weekend."""
        kinds = np.zeros(7, int)
        kinds[self.weekend] = 1 + np.arange(len(self.weekend))
        return kinds[self.weekday(local_s)]

    def cycles(self, steps: Steps) -> dict[str, Cycle]:
        """The same time of day: on any day, on this kind of day, and on this day of the week, with holidays or not."""
        slot = steps.local_s % DAY_S // steps.step_s
        days = {"day": 0 * slot, "kind": self.kind(steps.local_s), "week": self.weekday(steps.local_s)}
        days["weekday"] = weekday(steps.local_s)
        return {name: Cycle(day * steps.per_day + slot) for name, day in days.items()}
