"""Decayed sums over time, and from them how far recent counts lie above or below what was expected."""

from functools import cached_property
from itertools import pairwise

import numpy as np

_TINY = np.float32(1e-12)  # keeps a long run of zeros from decaying into subnormal numbers, which are slow


class Cycle:
    """Steps with equal keys are alike, such as the same hour on each workday."""

    def __init__(self, keys: np.ndarray) -> None:
        self._keys, self._order = keys, np.argsort(keys, kind="stable")
        self._ranked = keys[self._order] * len(keys) + self._order

    def latest(self, like: np.ndarray, before: np.ndarray) -> np.ndarray:
        """The last step before `before` that is like the step `like`, or -1."""
        found = np.searchsorted(self._ranked, self._keys[like] * len(self._keys) + before) - 1
        return np.where((found >= 0) & (self._keys[self._order[found]] == self._keys[like]), self._order[found], -1)

    @cached_property
    def _rounds(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Every key's second step, then every key's third, and so on, each with the one before it."""
        keys, steps = self._keys[self._order], np.arange(len(self._keys))
        repeat = steps - np.searchsorted(keys, keys)
        rounds = np.split(np.argsort(repeat, kind="stable"), np.cumsum(np.bincount(repeat))[:-1])
        return [(self._order[own], self._order[own - 1]) for own in rounds[1:]]

    def decayed(self, values: np.ndarray, decay: float) -> np.ndarray:
        """Each step's value plus `decay` times the sum at the last step like it. Row -1 is added, and is 0."""
        sums = _with_empty_row(values)
        for steps, earlier in self._rounds:
            sums[steps] += np.float32(decay) * sums[earlier]
        return sums


def decayed(values: np.ndarray, decay: np.ndarray | float) -> np.ndarray:
    """As `Cycle.decayed`, with all steps alike. `decay` is broadcast over a step's values."""
    sums, decay = _with_empty_row(values), np.asarray(decay, np.float32)
    for earlier, later in pairwise(sums[:-1]):
        later += decay * earlier
    return sums


def _with_empty_row(values: np.ndarray) -> np.ndarray:
    sums = np.empty((len(values) + 1, *values.shape[1:]), np.float32)
    np.add(values, _TINY, out=sums[:-1])
    sums[-1] = 0
    return sums


def since_opening(counts: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    """`exposure`, but 0 before each series' first trip: a region that was not yet open was not quiet."""
    has_trips = counts > 0
    opened = np.where(has_trips.any(axis=0), has_trips.argmax(axis=0), len(counts))
    return exposure * (np.arange(len(counts))[:, None] >= opened)


def level(actual: np.ndarray, expected: np.ndarray, prior: float) -> np.ndarray:
    """The ratio of decayed sums, drawn toward 1 by `prior` trips."""
    return (actual + prior) / (expected + prior)
