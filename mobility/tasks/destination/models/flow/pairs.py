"""What vectors cannot hold: how much busier a pair of regions is than a model expects."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from .....core.clock import WEEK_HOURS
from .....learning.choices import Choices
from ...flows import Totals
from ...regions import mixtures

_PRIORS = (3, 10, 30, 100, 300, 1e9)  # in trips; validation chooses, and the last changes nothing
_SCORES_AT_ONCE = 2_000_000


@torch.no_grad()
def pair_corrections(
    logits_of: Callable[[np.ndarray, np.ndarray], Tensor],
    train: Totals,
    held_out: Totals,
    is_shared: np.ndarray,
    choices: Choices,
) -> np.ndarray:
    """[origins, destinations] to add to the logits that `logits_of(origins, hours)` gives.

    A pair that too few share gets 0, as one with no trip does, so that the weights show no one's own journey.
    """
    size = len(train.pairs)
    expected = np.empty((2, size, size), np.float32)
    step = max(_SCORES_AT_ONCE // (WEEK_HOURS * size), 1)
    for first in range(0, size, step):
        origins = slice(first, min(first + step, size))
        questions = np.divmod(np.arange(origins.start * WEEK_HOURS, origins.stop * WEEK_HOURS), WEEK_HOURS)
        shares = logits_of(*questions).float().softmax(dim=1).cpu().numpy().reshape(-1, WEEK_HOURS, size)
        sent = np.stack([train.sent[origins], held_out.sent[origins]], axis=1).astype(np.float32)
        expected[:, origins] = (sent @ shares).swapaxes(0, 1)
    later_trips, later_shares = held_out.pairs.sum(axis=1), mixtures(expected[1] + 1e-12)

    def gain(ratio: np.ndarray) -> float:
        return np.vdot(held_out.pairs, np.log(ratio)) - later_trips @ np.log((later_shares * ratio).sum(axis=1))

    ratios = (np.where(is_shared, (train.pairs + prior) / (expected[0] + prior), 1) for prior in _PRIORS)
    return np.log(choices.best("pairs", ratios, gain))
