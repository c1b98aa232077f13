"""How often trips leave each region, and so how long until the next one: the paper's equation 1.

Departures are a Poisson process whose rate is constant within each hour of the week.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from ...core.clock import HOUR_S, WEEK_HOURS, local_seconds
from ...learning.choices import Choices
from ...learning.job import Worker
from .regions import mixtures
from .samples import Trips
from .slots import SLOT_OF_HOUR, by_slot

if TYPE_CHECKING:
    from .flows import Totals

# Validation chooses among these. Priors are in trips.
_RANKS = (1, 2, 4, 8, 16)
_PRIORS = (0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 1000)
_UPDATES = 150
_FLOOR = 1e-9


def fit_rates(train: Totals, held_out: Totals, seed: int, choices: Choices) -> np.ndarray:
    """[regions, hours of the week] trips an hour: a few shared rhythms, moved toward each hour's count."""
    observed = train.observed_hours

    def candidates(rank: int) -> list[np.ndarray]:
        shared = _rhythms(train.departures, observed, rank, seed)
        return [(train.departures + prior) / (observed + prior / shared) for prior in _PRIORS]

    every = (_for_unobserved_hours(rates, observed) for rank in _RANKS for rates in candidates(rank))
    return choices.best("rates", every, lambda rates: -wait_log_loss(rates, held_out))


def slot_average(train: Totals, held_out: Totals, slots: str) -> np.ndarray:
    """The baseline: each region's trips in a slot over that slot's hours, with a prior so that none is 0."""
    departures, observed = (
        by_slot(counts, slots)[..., SLOT_OF_HOUR[slots]] for counts in (train.departures, train.observed_hours)
    )
    every = (_for_unobserved_hours((departures + prior) / np.maximum(observed, _FLOOR), observed) for prior in _PRIORS)
    return min(every, key=lambda rates: wait_log_loss(rates, held_out))


def _rhythms(departures: np.ndarray, observed: np.ndarray, rank: int, seed: int) -> np.ndarray:
    """Rates of this rank with the highest Poisson likelihood, by multiplicative updates."""
    random = np.random.default_rng(seed)
    # Half a trip for every region and for every hour, so that no rate is 0.
    counts = departures + 0.5 * mixtures(observed) + 0.5 * (observed > 0) / len(departures)
    loads, rhythms = random.uniform(0.5, 1, (len(counts), rank)), random.uniform(0.5, 1, (rank, WEEK_HOURS))
    for _ in range(_UPDATES):
        loads *= counts / (loads @ rhythms + _FLOOR) @ rhythms.T / (rhythms @ observed + _FLOOR)
        rhythms *= loads.T @ (counts / (loads @ rhythms + _FLOOR)) / (np.outer(loads.sum(axis=0), observed) + _FLOOR)
    return loads @ rhythms + _FLOOR


def _for_unobserved_hours(rates: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """An hour that training never saw takes the mean of that time on other days, or else of all hours."""
    seen, hours = observed > 0, np.arange(WEEK_HOURS)
    rates = rates.copy()
    for hour in hours[~seen]:
        alike = seen & (hours % 24 == hour % 24)
        rates[:, hour] = rates[:, alike if alike.any() else seen if seen.any() else hours].mean(axis=1)
    return rates


def wait_log_loss(rates: np.ndarray, period: Totals) -> float:
    """Per trip, minus the log density of the waits between departures, in hours; unfinished waits count."""
    expected = np.sum(rates @ period.observed_hours)
    return float((expected - np.vdot(period.departures, np.log(rates))) / max(period.departures.sum(), 1))


def median_wait_s(
    rates: np.ndarray, origin: np.ndarray, hour: np.ndarray, into_hour_s: np.ndarray, level: np.ndarray | float = 1
) -> np.ndarray:
    """The time within which a trip leaves with probability one half, following the rate from hour to hour."""
    due = np.pad(np.cumsum(rates, axis=1, dtype=np.float64), ((0, 0), (1, 0)))
    weeks, rest = np.divmod(
        due[origin, hour] + rates[origin, hour] * into_hour_s / HOUR_S + np.log(2) / level, due[origin, -1]
    )
    # Each region's week is scaled to 1 and laid after the last, so that one search serves all.
    ladder = (due[:, :-1] / due[:, -1:] + np.arange(len(due))[:, None]).ravel()
    then = np.searchsorted(ladder, origin + rest / due[origin, -1], side="right") - 1 - origin * WEEK_HOURS
    then = np.minimum(then, WEEK_HOURS - 1)
    hours = weeks * WEEK_HOURS + then + (rest - due[origin, then]) / rates[origin, then] - hour
    return hours * HOUR_S - into_hour_s


@dataclass
class RateErrors:
    """Scores rates on a held-out period."""

    rates: np.ndarray
    errors: np.ndarray = field(default_factory=lambda: np.zeros(2))  # seconds, and waits

    def add(self, trips: Trips, timezone: str) -> None:
        """The wait after each trip, true and predicted, ends with its hour, where the test period may end."""
        trips = trips[trips.from_region]
        trips = trips[np.argsort((trips.origin << 34) + trips.started_s)]
        into_hour_s = local_seconds(trips.started_s, timezone) % HOUR_S
        followed = np.diff(trips.origin, append=-1) == 0
        true_s = np.where(followed, np.diff(trips.started_s, append=0), HOUR_S)
        predicted_s = np.log(2) / self.rates[trips.origin, trips.hour] * HOUR_S
        left_s = HOUR_S - into_hour_s
        self.errors += np.abs(np.minimum(true_s, left_s) - np.minimum(predicted_s, left_s)).sum(), len(trips)

    def metrics(self, period: Totals, worker: Worker) -> dict[str, float]:
        seconds, waits = worker.total(self.errors)
        missed = (self.rates * period.observed_hours - period.departures)[:, period.observed_hours > 0]
        return {
            "wait_log_loss": wait_log_loss(self.rates, period),
            "wait_error_s": float(seconds / max(waits, 1)),
            "departures_rmse": float(np.sqrt(np.sum(missed**2) / max(missed.size, 1))),
        }
