"""habit's training examples, whose evidence is gathered once if it fits in memory."""

import numpy as np
import torch
from torch import Tensor

from .....core.clock import DAY_S
from .....core.splits import TRAIN
from ...forecaster import in_batches
from ...samples import Histories, Samples
from .features import FeatureBuilder, Features, blocks_for
from .network import UNLISTED, UNLISTED_NEW, UNLISTED_OLD

_LONGEST_WAIT_S = 2 * DAY_S
# Some samples are shown no other people, as in a city that the model does not know.
_ALONE_EVERY = 11


def with_ongoing(histories: Histories, samples: Samples, share: float, seed: int) -> Samples:
    """Add samples asked while the person is still there; after a check-in, until the next one."""
    started = histories.started[samples.current]
    ended = np.where(samples.asked_at > started, samples.asked_at, samples.arrival)
    length_s = np.clip(ended - started, 1, _LONGEST_WAIT_S)
    # Every moment is as likely to be asked about as any other, so long stays are drawn more often.
    random = np.random.default_rng(seed)
    rows = random.choice(len(samples), int(share * len(samples)), p=length_s / length_s.sum())
    return histories.samples_at(
        np.append(samples.current, samples.current[rows]),
        np.append(samples.asked_at, started[rows] + random.integers(length_s[rows])),
        np.append(samples.arrival, samples.arrival[rows]),
        np.arange(len(samples) + len(rows)) >= len(samples),
    )


def on_device(features: Features, device: torch.device) -> Features:
    return Features(*(torch.as_tensor(part, device=device) for part in features))


class Dataset:
    """Gathers the evidence of each batch when it is asked for."""

    def __init__(self, builder: FeatureBuilder, histories: Histories, samples: Samples, device: torch.device) -> None:
        self._builder, self._past, self.samples, self.device = builder, builder.read(histories), samples, device
        # The population's counts include all of a user's training visits, the target among them.
        trained = np.flatnonzero(histories.in_period(TRAIN))
        self._horizon = np.full(len(histories.user_ids), -1)
        np.maximum.at(self._horizon, histories.user[trained], trained)

    def build(self, samples: Samples) -> tuple[Features, np.ndarray]:
        """The samples' features, and the true outcome of each."""
        past, target = self._past, samples.current + 1
        # By the target's place in its own user's history, which no later row of anyone changes.
        alone = (target - past.first[target]) % _ALONE_EVERY == _ALONE_EVERY // 2
        found, features = self._builder.build(past, samples, self._horizon[past.user[target]], alone)
        is_true = found.place == past.place[target, None]
        unlisted = np.where(past.first_here[target] == target, UNLISTED_NEW, UNLISTED_OLD)
        return features, np.where(is_true.any(1), UNLISTED + is_true.argmax(1), unlisted)

    def batch(self, rows: np.ndarray) -> tuple[Features, Tensor]:
        features, outcome = self.build(self.samples[rows])
        features = on_device(features, self.device)
        features.evidence.copy_(features.evidence.half())  # the same numbers as if cached
        return features, torch.as_tensor(outcome, device=self.device)


class CachedDataset:
    """All evidence, gathered once and held on the device at half precision."""

    def __init__(self, dataset: Dataset) -> None:
        self._device, parts, counts = dataset.device, [], []
        for samples in in_batches(dataset.samples):
            features, outcome = dataset.build(samples)
            evidence, *rest = (torch.as_tensor(part, device=self._device) for part in (*features[:3], outcome))
            parts.append([evidence.half(), *rest])
            counts.append(features.listed.sum(1))
        self._evidence, self._category, self._context, self._outcome = map(torch.cat, zip(*parts, strict=True))
        self._count = np.concatenate(counts)
        self._first_block = np.cumsum(blocks_for(self._count)) - blocks_for(self._count)

    @staticmethod
    def bytes_each(some: Features) -> float:
        return (some.evidence.nbytes / 2 + some.category.nbytes + some.context.nbytes) / len(some.context)

    def batch(self, rows: np.ndarray) -> tuple[Features, Tensor]:
        count = self._count[rows]
        blocks = blocks_for(count)
        index = np.arange(blocks.sum()) + np.repeat(self._first_block[rows] - (np.cumsum(blocks) - blocks), blocks)
        block, sample = (torch.as_tensor(part, device=self._device) for part in (index, rows))
        evidence = self._evidence.index_select(0, block).float()
        features = Features.of(evidence, self._category[block], self._context[sample], count)
        return on_device(features, self._device), self._outcome[sample]
