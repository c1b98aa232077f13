"""When the person will leave: a small MLP gives the chance of leaving in each interval ahead, if still there."""

from collections.abc import Mapping
from types import ModuleType
from typing import NamedTuple

import numpy as np

from .....serving import arrays
from .....serving.arrays import Array
from .layers import Layers
from .stay_counts import EDGES_S, INTERVALS

# The middles of five equally likely ranges of the time of leaving. The first three are the ones that callers get.
LEVELS = (0.5, 0.1, 0.9, 0.3, 0.7)


class StayFeatures(NamedTuple):
    evidence: Array  # [rows, STAY_COUNTS]: a row per interval, one sample after another
    context: Array  # [samples, STAY_CONTEXT]
    category: Array  # [samples]
    sample: Array  # [rows]

    @classmethod
    def of(cls, evidence: Array, context: Array, category: Array, intervals: np.ndarray) -> "StayFeatures":
        """`intervals` is each sample's number of rows."""
        return cls(evidence, context, category, np.repeat(np.arange(len(intervals)), intervals))


def leaving_odds(xp: ModuleType, weights: Mapping[str, Array], features: StayFeatures, training: bool = False) -> Array:
    """[rows]: the log odds of leaving in the interval, given that they are there when it begins."""
    layers = Layers(xp, weights, training)
    context = layers.standardised("leaving.context", features.context)
    context = xp.silu(context + xp.take(weights["leaving.category.weight"], features.category))
    x = layers.standardised("leaving.evidence", features.evidence)
    x += xp.take(layers.linear("leaving.first", context), features.sample)
    x = layers.linear("leaving.hidden", xp.relu_(x))
    return xp.float32(layers.linear("leaving.odds", xp.relu_(x)))[:, 0]


def interval_of(remaining_s: np.ndarray) -> np.ndarray:
    """INTERVALS for what lies beyond the last."""
    return np.searchsorted(EDGES_S, remaining_s, side="right") - 1


def chances_gone(odds: np.ndarray) -> np.ndarray:
    """[samples, EDGES_S]: the chance of having left by each edge, from the odds of all their intervals."""
    staying = arrays.log_sigmoid(-odds.astype(float)).reshape(-1, INTERVALS)
    return np.column_stack([np.zeros(len(staying)), 1 - np.exp(np.cumsum(staying, axis=1))])


def levels_of(gone: np.ndarray, remaining_s: np.ndarray) -> np.ndarray:
    """Each sample's chance of having left by then."""
    interval, row = np.minimum(interval_of(remaining_s), INTERVALS - 1), np.arange(len(gone))
    into = np.minimum((remaining_s - EDGES_S[interval]) / np.diff(EDGES_S)[interval], 1)
    return (1 - into) * gone[row, interval] + into * gone[row, interval + 1]


def quantiles_s(gone: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The inverse: [samples, levels] seconds until leaving. None lies beyond the last interval."""
    interval = np.sum(gone[:, 1:INTERVALS, None] < levels, axis=1)
    before, after = (np.take_along_axis(gone, interval + step, 1) for step in (0, 1))
    into = np.minimum((levels - before) / np.maximum(after - before, 1e-12), 1)
    return EDGES_S[interval] + into * np.diff(EDGES_S)[interval]
