"""habit's training examples, whose evidence is gathered once if it fits in memory."""

from typing import NamedTuple, TypeVar

import numpy as np
import torch

from .....core.clock import DAY_S
from .....core.splits import TRAIN
from .....serving.arrays import Array
from ...forecaster import in_batches
from ...samples import Histories, Samples
from .features import FeatureBuilder, Features, blocks_for
from .leaving import StayFeatures, interval_of
from .network import UNLISTED, UNLISTED_NEW, UNLISTED_OLD
from .stay_counts import INTERVALS

_LONGEST_WAIT_S = 2 * DAY_S
# Some samples are shown no other people, as in a city that the model does not know.
_ALONE_EVERY = 11
_Inputs = TypeVar("_Inputs", Features, StayFeatures)


class Batch(NamedTuple):
    features: Features
    outcome: Array  # [samples]: the true column of `network.forward`
    stays: StayFeatures  # only the intervals that each stay is known to have reached
    left: Array  # [their rows]: 1 for the interval in which the person left


def with_ongoing(histories: Histories, samples: Samples, share: float, seed: int) -> Samples:
    """Add samples asked while the person is still there; after a check-in, until the next one."""
    started = histories.started[samples.current]
    length_s = np.clip(histories.length_s[samples.current], 1, _LONGEST_WAIT_S)
    # Every moment is as likely to be asked about as any other, so long stays are drawn more often.
    random = np.random.default_rng(seed)
    rows = random.choice(len(samples), int(share * len(samples)), p=length_s / length_s.sum())
    return histories.samples_at(
        np.append(samples.current, samples.current[rows]),
        np.append(samples.asked_at, started[rows] + random.integers(length_s[rows])),
        np.append(samples.arrival, samples.arrival[rows]),
        np.arange(len(samples) + len(rows)) >= len(samples),
    )


def on_device(inputs: _Inputs, device: torch.device) -> _Inputs:
    return type(inputs)(*(torch.as_tensor(part, device=device) for part in inputs))


class Dataset:
    """Gathers the evidence of each batch when it is asked for.

    Each sample teaches both networks. One that is asked during the stay teaches when they leave, seen from that
    moment, and where they go, seen from the moment of leaving. Any other teaches when they leave, seen on arrival.
    """

    def __init__(self, builder: FeatureBuilder, histories: Histories, samples: Samples, device: torch.device) -> None:
        self._builder, self._histories, self._past = builder, histories, builder.read(histories)
        self.samples, self.device = samples, device
        # The population's counts include all of a user's training visits, the target among them.
        trained = np.flatnonzero(histories.in_period(TRAIN))
        self._horizon = np.full(len(histories.user_ids), -1)
        np.maximum.at(self._horizon, histories.user[trained], trained)

    def build(self, samples: Samples) -> Batch:
        started = self._past.started[samples.current]
        left_at = started + self._past.length_s[samples.current]
        at_leaving = samples.ongoing & self._builder.asks_at_leaving
        where = self._histories.asked_at(samples, np.where(at_leaving, left_at, samples.asked_at), samples.ongoing)
        when = self._histories.asked_at(samples, np.where(samples.ongoing, samples.asked_at, started), True)
        return Batch(*self._where(where), *self._when(when, left_at))

    def batch(self, rows: np.ndarray) -> Batch:
        features, outcome, stays, left = self.build(self.samples[rows])
        features, stays = on_device(features, self.device), on_device(stays, self.device)
        for evidence in (features.evidence, stays.evidence):
            evidence.copy_(evidence.half())  # the same numbers as if cached
        return Batch(
            features, torch.as_tensor(outcome, device=self.device), stays, torch.as_tensor(left, device=self.device)
        )

    def _where(self, samples: Samples) -> tuple[Features, np.ndarray]:
        past, target = self._past, samples.current + 1
        # By the target's place in its own user's history, which no later row of anyone changes.
        alone = (target - past.first[target]) % _ALONE_EVERY == _ALONE_EVERY // 2
        found, features = self._builder.build(past, samples, self._horizon[past.user[target]], alone)
        is_true = found.place == past.place[target, None]
        unlisted = np.where(past.first_here[target] == target, UNLISTED_NEW, UNLISTED_OLD)
        return features, np.where(is_true.any(1), UNLISTED + is_true.argmax(1), unlisted)

    def _when(self, samples: Samples, left_at: np.ndarray) -> tuple[StayFeatures, np.ndarray]:
        """An open stay shows only that they had not left by its end. A visit with no end shows nothing."""
        stayed = interval_of(left_at - samples.asked_at)
        was_seen = ~self._past.is_open[samples.current] & (stayed < INTERVALS)
        counts = self._histories.has_end[samples.current] & self._builder.have_ends
        intervals = (stayed + was_seen) * counts
        left = np.zeros(intervals.sum(), np.float32)
        left[np.cumsum(intervals)[was_seen & counts] - 1] = 1
        return self._builder.build_stays(self._past, samples, intervals), left


class CachedDataset:
    """All evidence, gathered once and held on the device at half precision."""

    def __init__(self, dataset: Dataset) -> None:
        self._device, parts, counts = dataset.device, [], []
        for samples in in_batches(dataset.samples):
            batch = dataset.build(samples)
            parts.append([torch.as_tensor(part, device=self._device) for part in self._kept(batch)])
            counts.append([batch.features.listed.sum(1), np.bincount(batch.stays.sample, minlength=len(samples))])
        self._parts = [torch.cat(part) for part in zip(*parts, strict=True)]
        self._candidates, self._intervals = np.concatenate(counts, axis=1)
        self._blocks_end, self._intervals_end = np.cumsum(blocks_for(self._candidates)), np.cumsum(self._intervals)

    @staticmethod
    def _kept(batch: Batch) -> list[np.ndarray]:
        """Two arrays by block of candidates, two by interval, and the rest by sample."""
        features, outcome, stays, left = batch
        evidence, stay_evidence = (torch.from_numpy(part.evidence).half().numpy() for part in (features, stays))
        return [evidence, features.category, stay_evidence, left, features.context, outcome, *stays[1:3]]

    @classmethod
    def bytes_each(cls, some: Batch) -> float:
        return sum(part.nbytes for part in cls._kept(some)) / len(some.outcome)

    def batch(self, rows: np.ndarray) -> Batch:
        candidates, intervals = self._candidates[rows], self._intervals[rows]
        runs = _runs(self._blocks_end[rows], blocks_for(candidates)), _runs(self._intervals_end[rows], intervals)
        block, interval, sample = (torch.as_tensor(index, device=self._device) for index in (*runs, rows))
        evidence, category, stay_evidence, left, context, outcome, *stay_rest = (
            part.index_select(0, index)
            for part, index in zip(self._parts, [block] * 2 + [interval] * 2 + [sample] * 4, strict=True)
        )
        features = Features.of(evidence.float(), category, context, candidates)
        stays = StayFeatures.of(stay_evidence.float(), stay_rest[0], stay_rest[1], intervals)
        return Batch(on_device(features, self._device), outcome, on_device(stays, self._device), left)


def _runs(ends: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The `lengths` indices before each of the `ends`, one run after another."""
    return np.arange(lengths.sum()) + np.repeat(ends - np.cumsum(lengths), lengths)
