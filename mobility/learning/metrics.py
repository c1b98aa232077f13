"""Ranks and the metrics made from them. A tie scores its expected value under random order."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..errors import MobilityError

_VALIDATED_ROWS = 50_000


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

    @classmethod
    def stored(cls, rows: pa.Table) -> "Ranks":
        """From rows of `predictions`, where a miss has no rank."""
        return cls(np.asarray(rows["rank"].fill_null(1)), np.asarray(rows["ties"].fill_null(0)))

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


def best_columns(scores: np.ndarray, top: int) -> np.ndarray:
    """The columns of each row's highest scores, best first; NaN comes last."""
    cost = np.nan_to_num(-scores, nan=np.inf)
    if top >= cost.shape[1]:
        return np.argsort(cost, axis=1, kind="stable")
    chosen = np.sort(np.argpartition(cost, top - 1, axis=1)[:, :top], axis=1)
    order = np.argsort(np.take_along_axis(cost, chosen, 1), axis=1, kind="stable")
    return np.take_along_axis(chosen, order, 1)


def true_scores(scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The score given to the truth, or NaN where it was not named."""
    own = scores[np.arange(len(scores)), truth]
    return np.where((truth >= 0) & (own > -np.inf), own, np.nan)


def validation_sample(keys: np.ndarray, everyones: float | np.ndarray) -> np.ndarray:
    """Which validation rows to score after each epoch. Keys, such as times, pick the same on any workers."""
    return keys * 2654435761 // 2**16 % int(everyones // _VALIDATED_ROWS + 1) == 0


def check_scores(scores: np.ndarray) -> None:
    if np.isnan(scores).any():
        raise MobilityError(
            "The model gives scores that are not numbers (NaN), so it could predict nothing. Lower "
            "model.learning_rate; in your own model, look for a division by zero or a row that is all masked."
        )
