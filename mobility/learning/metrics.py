"""Ranks and the metrics made from them. A tie scores its expected value under random order."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Ranks:
    """The truth stands at one of `best`, ..., `best + ties - 1`. Where `ties` is 0 it was not named."""

    best: np.ndarray
    ties: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, truth: np.ndarray) -> "Ranks":
        """`scores` is [rows, candidates], and `truth` a column or -1. NaN and -inf name nothing."""
        own = true_scores(scores, truth)[:, None]
        return cls(1 + np.sum(scores > own, axis=1), np.sum(scores == own, axis=1))

    def expected(self, gain: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Each row's expected gain, given the gain at each rank from 1."""
        last = self.best + self.ties - 1
        cumulative = np.concatenate([[0.0], np.cumsum(gain(np.arange(1, last.max(initial=0) + 1)))])
        return (cumulative[last] - cumulative[self.best - 1]) / np.maximum(self.ties, 1)

    def hits(self, k: int) -> np.ndarray:
        return self.expected(lambda rank: rank <= k)

    def reciprocal(self) -> np.ndarray:
        return self.expected(lambda rank: 1 / rank)

    def ndcg(self, k: int) -> np.ndarray:
        return self.expected(lambda rank: (rank <= k) / np.log2(rank + 1))


def true_scores(scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The score given to the truth, or NaN where it was not named."""
    own = scores[np.arange(len(scores)), truth]
    return np.where((truth >= 0) & (own > -np.inf), own, np.nan)
