"""Whether one model's lead over another is more than luck."""

import numpy as np
from scipy import stats

_RESAMPLES = 2000


def paired_p(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The two-sided paired t-test over seeds; NaN where there is no spread to judge by."""
    difference = ours - theirs
    if len(difference) < 2 or np.ptp(difference) < 1e-12:
        return float("nan")
    return float(stats.ttest_1samp(difference, 0).pvalue)


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's correction for making all these tests at once. NaN is no test."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    corrected = np.full(len(p_values), np.nan)
    corrected[order] = np.minimum(np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)), 1)
    return corrected


def bootstrap_interval(sums: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The 95% interval of a mean over targets, drawing whole groups: one person's targets are alike."""
    random = np.random.default_rng(0)
    draws = (random.integers(len(sums), size=len(sums)) for _ in range(_RESAMPLES))
    low, high = np.quantile([sums[drawn].sum() / counts[drawn].sum() for drawn in draws], [0.025, 0.975])
    return float(low), float(high)
