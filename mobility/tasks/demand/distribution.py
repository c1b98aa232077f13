"""A forecast is a negative binomial: its variance is mean + mean² / shape."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

LEVELS = (0.1, 0.5, 0.9)
_SUMMED_UP_TO = 60  # trips; above such a mean, a gamma with the same three moments is within a trip of the truth
BASELINE_SHAPES = np.geomspace(0.1, 1000, 25)


@dataclass(frozen=True)
class Forecast:
    mean: np.ndarray
    shape: np.ndarray
    least_mean: float = 1e-4  # of the distribution
    is_a_count: bool = False  # whether `mean` is a copy of one, and so also stands as the median

    def __getitem__(self, chosen: np.ndarray) -> "Forecast":
        return replace(self, mean=self.mean[chosen], shape=np.broadcast_to(self.shape, self.mean.shape)[chosen])

    def log_likelihood(self, actual: np.ndarray) -> np.ndarray:
        mean, shape, actual = (
            np.asarray(x, float) for x in (np.maximum(self.mean, self.least_mean), self.shape, actual)
        )
        ways = special.gammaln(actual + shape) - special.gammaln(shape) - special.gammaln(actual + 1)
        return ways - shape * np.log1p(mean / shape) - actual * np.log1p(shape / mean)

    def positions(self) -> np.ndarray:
        """[LEVELS, forecasts], with each count k's probability spread from k to k + 1. The quantile is the floor."""
        mean, shape = (
            np.asarray(x, float) for x in np.broadcast_arrays(np.maximum(self.mean, self.least_mean), self.shape)
        )
        positions, small = np.empty((len(LEVELS), len(mean))), mean <= _SUMMED_UP_TO
        positions[:, small] = _by_summing(mean[small], shape[small])
        positions[:, ~small] = _by_gamma(mean[~small], shape[~small])
        return positions

    def quantiles(self, positions: np.ndarray) -> np.ndarray:
        low, median, high = positions.astype(np.int64)
        median = self.mean.astype(np.int64) if self.is_a_count else median
        return np.stack([np.minimum(low, median), median, np.maximum(high, median)])


def _by_summing(mean: np.ndarray, shape: np.ndarray) -> np.ndarray:
    positions, open_ = np.empty((len(LEVELS), len(mean))), np.arange(len(mean))
    odds, chance = mean / (mean + shape), np.exp(-shape * np.log1p(mean / shape))
    below, count = np.zeros_like(mean), 0
    while len(open_):
        through = below + chance
        for row, level in zip(positions, LEVELS, strict=True):
            found = np.flatnonzero((below <= level) & (level < through))
            row[open_[found]] = count + (level - below[found]) / chance[found]
        below, chance, count = through, chance * odds * (count + shape) / (count + 1), count + 1
        if count & 3 == 1:
            left = np.flatnonzero(below <= LEVELS[-1])
            open_, below, chance, odds, shape = (x[left] for x in (open_, below, chance, odds, shape))
    return positions


def _by_gamma(mean: np.ndarray, shape: np.ndarray) -> np.ndarray:
    variance, scale = mean + mean**2 / shape, 0.5 + mean / shape
    quantiles = special.gammaincinv(variance / scale**2, np.array(LEVELS)[:, None]) * scale
    return np.maximum(quantiles + mean - variance / scale + 0.5, 1e-3)


def coverage(actual: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The chance that the randomised PIT lies within the interval. A count on its edge is partly inside."""
    return np.clip(np.minimum(actual + 1, positions[-1]) - np.maximum(actual, positions[0]), 0, 1)
