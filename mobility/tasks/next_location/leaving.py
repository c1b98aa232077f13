"""Scores when a model says that people will leave, beside their own median stay at the place."""

import numpy as np
import pandas as pd

from ...learning.job import Worker
from .forecaster import LeavingTimes, in_batches
from .samples import Histories, Samples


def arrivals(histories: Histories, period: str, from_fixes: bool) -> Samples:
    """A sample as each of the period's targets begins, unless its end was never seen."""
    visit = histories.samples(period).current + 1
    visit = visit[_end_was_seen(histories, from_fixes)[visit]]
    return histories.samples_at(visit, histories.started[visit], np.full(len(visit), -1), True)


def median_stays_s(histories: Histories, from_fixes: bool) -> np.ndarray:
    """For each visit: of the person's earlier stays at its place, else of all their earlier stays, else 0."""
    lengths = pd.Series(histories.length_s).where(_end_was_seen(histories, from_fixes))

    def of_earlier(group: np.ndarray) -> pd.Series:
        return lengths.groupby(group).shift().groupby(group).expanding().median().droplevel(0).sort_index()

    here = of_earlier(histories.user * histories.place_count + histories.place)
    return here.fillna(of_earlier(histories.user)).fillna(0).to_numpy()


def leaving_metrics(
    times: LeavingTimes, histories: Histories, period: str, from_fixes: bool, worker: Worker
) -> dict[str, float]:
    """Asked on arrival, over all workers' stays."""
    samples = arrivals(histories, period, from_fixes)
    if not worker.total(len(samples)):
        return {}
    length_s = histories.length_s[samples.current]
    at, early, late = np.concatenate([np.zeros((0, 3)), *map(times, in_batches(samples))]).T - samples.asked_at
    return worker.means(
        {
            "leaving_mae_min": np.abs(at - length_s) / 60,
            "leaving_coverage@80": (early <= length_s) & (length_s <= late),
            "median_stay_mae_min": np.abs(median_stays_s(histories, from_fixes)[samples.current] - length_s) / 60,
        }
    )


def _end_was_seen(histories: Histories, from_fixes: bool) -> np.ndarray:
    return histories.has_end & ~(histories.ends_when_last_seen & from_fixes)
