"""habit's training examples, whose evidence is gathered once if it fits in memory."""

import numpy as np
import torch
from torch import Tensor

from ....clock import DAY_S
from ....splits import TRAIN
from ...forecaster import in_batches
from ...histories import Histories, Samples
from .cases import BLOCK, CaseMaker, Cases
from .network import UNLISTED, UNLISTED_NEW, UNLISTED_OLD

_LONGEST_WAIT_S = 2 * DAY_S
# Some samples are shown no other people, as in a city that the model does not know.
_ALONE_EVERY = 11


def with_ongoing(histories: Histories, samples: Samples, share: float, seed: int) -> Samples:
    """Add samples posed while the person is still there; after a check-in, until the next one."""
    started = histories.started[samples.current]
    ended = np.where(samples.posed > started, samples.posed, samples.arrival)
    length_s = np.clip(ended - started, 1, _LONGEST_WAIT_S)
    # Every moment is as likely to be asked about as any other, so long stays are drawn more often.
    random = np.random.default_rng(seed)
    rows = random.choice(len(samples), int(share * len(samples)), p=length_s / length_s.sum())
    return histories.pose(
        np.append(samples.current, samples.current[rows]),
        np.append(samples.posed, started[rows] + random.integers(length_s[rows])),
        np.append(samples.arrival, samples.arrival[rows]),
        np.arange(len(samples) + len(rows)) >= len(samples),
    )


class Lessons:
    def __init__(self, maker: CaseMaker, histories: Histories, samples: Samples) -> None:
        self._maker, self._past, self.samples = maker, maker.read(histories), samples
        # The crowd's counts include all of a user's training visits, the target among them.
        trained = np.flatnonzero(histories.in_period(TRAIN))
        self._horizon = np.full(len(histories.user_ids), -1)
        np.maximum.at(self._horizon, histories.user[trained], trained)
        self._kept: tuple[Cases, Tensor, Tensor] | None = None

    def make(self, samples: Samples) -> tuple[Cases, Tensor]:
        """The cases, and the true outcome of each."""
        past, target = self._past, samples.current + 1
        found, cases = self._maker.make(past, samples, self._horizon[past.user[target]], target % _ALONE_EVERY == 0)
        is_true = found.place == past.place[target, None]
        unlisted = np.where(past.haunt_first[past.haunt[target]] == target, UNLISTED_NEW, UNLISTED_OLD)
        return cases, torch.from_numpy(np.where(is_true.any(1), UNLISTED + is_true.argmax(1), unlisted))

    def keep(self, limit_bytes: float, device: torch.device) -> None:
        """Gather all evidence now, at half precision, unless that takes more than the limit."""
        parts, size = [], 0
        for samples in in_batches(self.samples):
            cases, outcome = self.make(samples)
            parts.append([cases.evidence.half(), *cases.parts()[1:], outcome])
            size += sum(part.nbytes for part in parts[-1])
            if size > limit_bytes:
                return
        *columns, outcome = (torch.cat(column).to(device) for column in zip(*parts, strict=True))
        cases = Cases(*columns)
        self._kept = cases, outcome, cases.blocks.cumsum(0) - cases.blocks

    def batch(self, rows: np.ndarray, device: torch.device) -> tuple[Cases, Tensor]:
        if self._kept is None:
            cases, outcome = self.make(self.samples[rows])
            cases = Cases(cases.evidence.half().float(), *cases.parts()[1:])  # the same numbers as if kept
            return cases.to(device), outcome.to(device)
        kept, outcome, first = self._kept
        chosen = torch.from_numpy(rows).to(device)
        count = kept.count[chosen]
        blocks = (count + BLOCK - 1) // BLOCK
        shift = torch.repeat_interleave(first[chosen] - (blocks.cumsum(0) - blocks), blocks)
        index = shift + torch.arange(len(shift), device=device)
        evidence = kept.evidence.index_select(0, index).float()
        return Cases(evidence, kept.category[index], kept.context[chosen], count), outcome[chosen]
