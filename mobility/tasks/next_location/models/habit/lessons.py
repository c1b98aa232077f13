"""habit's training examples, whose evidence is gathered once if it fits in memory."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from .....core.clock import DAY_S
from .....core.splits import TRAIN
from ...forecaster import in_batches
from ...samples import Histories, Samples
from .cases import CaseMaker, Cases
from .network import UNLISTED, UNLISTED_NEW, UNLISTED_OLD

_LONGEST_WAIT_S = 2 * DAY_S
# Some samples are shown no other people, as in a city that the model does not know.
_ALONE_EVERY = 11


def with_ongoing(histories: Histories, samples: Samples, share: float, seed: int) -> Samples:
    """Add samples posed while the person is still there; after a check-in, until the next one."""
    started = histories.started[samples.current]
    ended = np.where(samples.asked_at > started, samples.asked_at, samples.arrival)
    length_s = np.clip(ended - started, 1, _LONGEST_WAIT_S)
    # Every moment is as likely to be asked about as any other, so long stays are drawn more often.
    random = np.random.default_rng(seed)
    rows = random.choice(len(samples), int(share * len(samples)), p=length_s / length_s.sum())
    return histories.pose(
        np.append(samples.current, samples.current[rows]),
        np.append(samples.asked_at, started[rows] + random.integers(length_s[rows])),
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

    def make(self, samples: Samples) -> tuple[Cases, Tensor]:
        """The cases, and the true outcome of each."""
        past, target = self._past, samples.current + 1
        found, cases = self._maker.make(past, samples, self._horizon[past.user[target]], target % _ALONE_EVERY == 0)
        is_true = found.place == past.place[target, None]
        unlisted = np.where(past.haunt_first[past.haunt[target]] == target, UNLISTED_NEW, UNLISTED_OLD)
        return cases, torch.from_numpy(np.where(is_true.any(1), UNLISTED + is_true.argmax(1), unlisted))

    def afresh(self, rows: np.ndarray) -> tuple[Cases, Tensor]:
        cases, outcome = self.make(self.samples[rows])
        return replace(cases, evidence=cases.evidence.half().float()), outcome  # the same numbers as if kept


class KeptLessons:
    """All evidence, gathered once and held on the device at half precision."""

    def __init__(self, lessons: Lessons, device: torch.device, pad_to_blocks: int = 0) -> None:
        parts = []
        for samples in in_batches(lessons.samples):
            cases, outcome = lessons.make(samples)
            parts.append([part.to(device) for part in (cases.evidence.half(), *cases.parts()[1:], outcome)])
        *columns, self._outcome = map(torch.cat, zip(*parts, strict=True))
        self._cases = Cases(*columns)
        self._blocks = self._cases.blocks.cpu().numpy()
        self._first = np.cumsum(self._blocks) - self._blocks
        self._padded = pad_to_blocks

    @staticmethod
    def bytes_each(some: Cases) -> float:
        return (sum(part.nbytes for part in some.parts()) - some.evidence.nbytes / 2) / len(some.count)

    def cut(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows, their blocks, and how many each has. Padding repeats a row's last block."""
        own = self._blocks[rows]
        blocks = np.maximum(own, self._padded)
        within = np.arange(blocks.sum()) - np.repeat(np.cumsum(blocks) - blocks, blocks)
        return rows, np.repeat(self._first[rows], blocks) + np.minimum(within, np.repeat(own - 1, blocks)), blocks

    def gather(self, rows: Tensor, index: Tensor, blocks: Tensor) -> tuple[Cases, Tensor]:
        kept = self._cases
        evidence = kept.evidence.index_select(0, index).float()
        return Cases(evidence, kept.category[index], kept.context[rows], kept.count[rows], blocks), self._outcome[rows]
