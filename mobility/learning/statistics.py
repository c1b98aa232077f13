"""How sure a score is, and whether one model's lead over another is more than luck."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit


@dataclass(frozen=True)
class Totals:
    """One metric of one model, by group: one person's targets are alike, so only groups count as independent."""

    sums: pd.DataFrame  # a row per group, and a column per seed
    targets: pd.Series  # per group

    @property
    def by_seed(self) -> pd.Series:
        return self.sums.sum() / self.targets.sum()

    @property
    def without_each_group(self) -> pd.Series:
        sums = self.sums.mean(axis=1)
        return (sums.sum() - sums) / (self.targets.sum() - self.targets)


@dataclass(frozen=True)
class Estimate:
    """With its 95% interval, whose ends are None if there is only one group."""

    value: float
    low: float | None
    high: float | None


def score_of(totals: Totals) -> Estimate:
    return _estimate(totals.by_seed.mean(), totals.without_each_group, [totals.by_seed])


def lead_of(ours: Totals, theirs: Totals) -> Estimate:
    """On the same targets: paired by group, and by seed if both have the same seeds."""
    first, second = ours.by_seed, theirs.by_seed
    by_seed = [first - second] if set(first.index) == set(second.index) else [first, second]
    return _estimate(first.mean() - second.mean(), ours.without_each_group - theirs.without_each_group, by_seed)


def _estimate(value: float, without_each_group: pd.Series, by_seed: list[pd.Series]) -> Estimate:
    """The jackknife's variance over groups plus that between seeds, with Welch's degrees of freedom.

    A bootstrap's interval is too narrow where a few people have most of the targets.
    """
    if (groups := len(without_each_group)) < 2:
        return Estimate(float(value), None, None)
    parts = [((groups - 1) * without_each_group.var(ddof=0), groups - 1)]
    parts += [(scores.var() / len(scores), len(scores) - 1) for scores in by_seed if len(scores) > 1]
    half = 0.0
    if (variance := sum(part for part, _ in parts)) > 1e-24:
        half = np.sqrt(variance) * stdtrit(variance**2 / sum(part**2 / freedom for part, freedom in parts), 0.975)
    return Estimate(float(value), float(value - half), float(value + half))


def paired_p(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The two-sided paired t-test over seeds; NaN where there is no spread to judge by."""
    difference = ours - theirs
    if len(difference) < 2 or np.ptp(difference) < 1e-12:
        return float("nan")
    t = difference.mean() / difference.std(ddof=1) * np.sqrt(len(difference))
    return float(2 * stdtr(len(difference) - 1, -abs(t)))


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's correction for making all these tests at once. NaN is no test."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    corrected = np.full(len(p_values), np.nan)
    corrected[order] = np.minimum(np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)), 1)
    return corrected
