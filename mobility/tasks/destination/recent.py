"""How far each region's departures have lately been above or below its weekly rates."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import safetensors.numpy

from ...core.clock import DAY_S, WEEK_HOURS, epoch_seconds, sql_instant, weekday
from ...core.steps import QUARTER_S
from ...learning.levels import decayed, level, since_opening
from ...prepare.coverage import Feed, coverage_of_trips
from .regions import Regions

if TYPE_CHECKING:
    from ...core.tables import Tables

_FILE = "levels.safetensors"
_DAYS = 56
_CITY_HALF_LIFE_DAYS, _REGION_HALF_LIFE_DAYS = 3, 14
_CITY_PRIOR_TRIPS = 20
REGION_PRIORS = (3, 10, 30, 100, 1000)  # trips; validation chooses among them


@dataclass(frozen=True)
class RecentDays:
    """The whole days before some instant."""

    until_s: int
    departures: np.ndarray  # [days, regions]
    weekdays: np.ndarray  # [days, 7]: 1 for its own, unless the feed has a gap in it

    @classmethod
    def read(cls, tables: Tables, regions: Regions, timezone: str, before_s: int | None = None) -> Self:
        """By default before the last trip."""
        last_s = tables.facts("flows")["last_trip"] + 1 if before_s is None else before_s
        since, until = map(sql_instant, (last_s - _DAYS * DAY_S, last_s))
        trips = f"FROM trips WHERE started_at >= {since} AND started_at < {until}"
        quarters = tables.query(
            f"SELECT min(started_at), max(started_at), count(*) {trips} GROUP BY to_unixtime(started_at) / {QUARTER_S}"
        )
        if not len(quarters):
            return cls(last_s, np.zeros((0, len(regions))), np.zeros((0, 7)))
        rows = np.asarray(quarters[2])
        days = coverage_of_trips(
            Feed(epoch_seconds(quarters[0]), rows, rows, epoch_seconds(quarters[1])), DAY_S, timezone
        )
        # The first may begin late, and one that a period's end cuts short may look whole.
        known = days.known & (np.arange(len(days.known)) > 0) & (days.steps.edges_s[1:] <= (before_s or np.inf))
        counts = tables.query(f"SELECT min(started_at), origin_id, count(*) {trips} GROUP BY start_day, origin_id")
        departures = np.zeros((len(known) + 1, len(regions) + 1))  # the last row and column take strays
        np.add.at(
            departures, (days.steps.at(epoch_seconds(counts[0])), regions.number(counts[1])), np.asarray(counts[2])
        )
        return cls(
            last_s, departures[:-1, :-1] * known[:, None], np.eye(7)[weekday(days.steps.local_s)] * known[:, None]
        )

    def levels(self, rates: np.ndarray, prior: float) -> np.ndarray:
        """By region: the city's level in the last few days, times the region's share of it in the last weeks."""
        expected = self.weekdays @ rates.reshape(-1, 7, WEEK_HOURS // 7).sum(axis=2).T
        if not expected.any():
            return np.ones(len(rates))
        by_day = np.stack([self.departures.sum(axis=1), expected.sum(axis=1)], 1)
        came, due = decayed(by_day, 0.5 ** (1 / _CITY_HALF_LIFE_DAYS))[-2]
        city = level(came, due, _CITY_PRIOR_TRIPS)
        expected *= level(by_day[:, :1], by_day[:, 1:], _CITY_PRIOR_TRIPS)
        expected = np.where(self.departures.any(axis=0), since_opening(self.departures, expected), expected)
        actual, due = decayed(np.stack([self.departures, expected], 1), 0.5 ** (1 / _REGION_HALF_LIFE_DAYS))[-2]
        shares, weekly = level(actual, due, prior), rates.sum(axis=1)
        return city * shares * weekly.sum() / (shares @ weekly)


@dataclass(frozen=True)
class Levels:
    """Each holds from its own time on, so that no answer rests on trips that came after the time asked about."""

    from_s: np.ndarray
    values: np.ndarray  # [times, regions]
    prior: np.ndarray  # one number

    @classmethod
    def of(cls, recent: list[RecentDays], rates: np.ndarray, prior: float) -> Self:
        """Before the first, the rates stand as they are."""
        values = [np.ones(len(rates)), *(days.levels(rates, prior) for days in recent)]
        return cls(
            np.maximum.accumulate([0, *(days.until_s for days in recent)]),
            np.array(values, np.float32),
            np.array([prior]),
        )

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**safetensors.numpy.load_file(folder / _FILE))

    def save(self, folder: Path) -> None:
        safetensors.numpy.save_file(asdict(self), folder / _FILE)

    def with_later(self, days: RecentDays, rates: np.ndarray) -> Self:
        if days.until_s <= self.from_s[-1]:
            return self
        values = np.vstack([self.values, days.levels(rates, self.prior.item())])
        return type(self)(np.append(self.from_s, days.until_s), values, self.prior)

    def at(self, seconds: np.ndarray, region: np.ndarray) -> np.ndarray:
        return self.values[np.searchsorted(self.from_s, seconds, side="right") - 1, region]
