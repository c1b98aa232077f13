"""habit as a forecaster."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from .....learning.job import Job
from .....learning.replay import StagedLoss, can_replay
from ...forecaster import Forecaster, Knowledge, Scorer, Scores
from ...samples import Histories, Samples
from ...settings import HabitSettings
from .cases import CaseMaker, Cases
from .crowd import shared_knowledge
from .lessons import KeptLessons, Lessons, with_ongoing
from .network import UNLISTED, UNLISTED_NEW, HabitNet
from .reasons import reasons

_SAMPLES_TO_SCALE = 2048


class Habit(Forecaster):
    holds_user_data = False
    chosen_by_likelihood = True
    extra_output: ClassVar = {"new_place_probability": "double", "reason": "string"}
    settings: HabitSettings
    network: HabitNet

    def __init__(self, knowledge: Knowledge, settings: HabitSettings) -> None:
        super().__init__(knowledge, settings)
        self.maker = CaseMaker(knowledge, settings)
        self.network = HabitNet(len(knowledge["category"]), settings)

    @property
    def device(self) -> torch.device:
        return self.network.unlisted.weight.device

    @classmethod
    def learn(cls, job: Job) -> Knowledge:
        return shared_knowledge(job.tables)

    def examples(self, histories: Histories, samples: Samples) -> tuple[int, Callable[[np.ndarray], Tensor]]:
        if len(samples):  # a worker may have none
            samples = with_ongoing(histories, samples, self.settings.ongoing_share, torch.initial_seed())
        lessons = Lessons(self.maker, histories, samples)

        def loss(cases: Cases, outcome: Tensor) -> Tensor:
            return F.nll_loss(self.network(cases.to(self.device)), outcome.to(self.device))

        if len(samples):
            some = lessons.make(samples[:: len(samples) // _SAMPLES_TO_SCALE + 1])[0]
            self.network.measure(some)
            if KeptLessons.bytes_each(some) * len(samples) <= self.settings.cache_gb * 1e9:
                # Padded to the most blocks, all batches have one shape, and can be replayed.
                pad_to_blocks = self.network.most_blocks * can_replay(self.settings, self.device)
                kept = KeptLessons(lessons, self.device, pad_to_blocks)
                return len(samples), StagedLoss(kept.cut, lambda *cut: loss(*kept.gather(*cut)), self.device)
        return len(samples), lambda rows: loss(*lessons.afresh(rows))

    def scorer(self, histories: Histories) -> Scorer:
        past = self.maker.read(histories)

        def score(samples: Samples) -> Scores:
            found, cases = self.maker.make(past, samples, samples.current)
            outcomes = self.network(cases.to(self.device)).double().softmax(-1).cpu().numpy()
            width = int(cases.count.max())
            places, probability = found.place[:, :width], outcomes[:, UNLISTED : UNLISTED + width]
            new = outcomes[:, UNLISTED_NEW] + np.sum(probability * found.new[:, :width], axis=1)
            why = partial(reasons, histories, samples, cases)
            return Scores(
                places,
                np.where(places < 0, np.nan, probability),
                lambda chosen: {"new_place_probability": new[:, None], "reason": why(chosen)},
            )

        return score
