"""Samples turned into what the network reads."""

from dataclasses import dataclass, fields

import numpy as np
import pandas as pd
import torch
from scipy.spatial import KDTree
from torch import Tensor

from .....errors import MobilityError
from ...forecaster import Knowledge
from ...samples import Histories, Samples
from ...settings import HabitSettings
from .candidates import NEAREST, Candidates, choose
from .context import SITUATION, situations
from .crowd import crowd_of
from .facts import FACTS, READS, facts
from .past import Asked, Past, past_of
from .tallies import TALLIES, tally

# The network's inputs, each with the groups that it draws on; `model.without` switches a group off.
EVIDENCE = {**TALLIES, **{f"share: {name}": groups for name, groups in TALLIES.items()}, **FACTS}
CONTEXT = {**{f"total: {name}": groups for name, groups in TALLIES.items()}, **SITUATION}
# Candidates come in blocks, so that a sample with few of them is padded by less than one block.
BLOCK = 8


def most_blocks(settings: HabitSettings) -> int:
    return -(-(settings.own_places + settings.shared_places) // BLOCK)


@dataclass(frozen=True)
class Cases:
    evidence: Tensor  # [blocks, BLOCK, EVIDENCE]; each sample's blocks follow one another
    category: Tensor  # [blocks, BLOCK]; one past the model's last category means none or unknown
    context: Tensor  # [samples, CONTEXT]
    count: Tensor  # [samples] candidates
    blocks: Tensor  # [samples]; at least enough for `count`

    def parts(self) -> list[Tensor]:
        return [getattr(self, part.name) for part in fields(self)]

    def to(self, device: torch.device) -> "Cases":
        return Cases(*(part.to(device) for part in self.parts()))


class CaseMaker:
    """Holds what does not depend on who is asking, so that a request costs nothing per known place."""

    def __init__(self, knowledge: Knowledge, settings: HabitSettings) -> None:
        self.settings, self.crowd = settings, crowd_of(knowledge)
        self.categories = pd.Index(knowledge["category"], object)
        located = np.flatnonzero(~np.isnan(self.crowd.position[:, 0]))
        self._tree, self._located = KDTree(self.crowd.position[located]), np.append(located, -1)

    def read(self, histories: Histories) -> Past:
        past = past_of(histories, self.categories, self.crowd.category)
        if "distance" in self.settings.without:
            past.position[:] = np.nan
        return past

    def make(
        self, past: Past, samples: Samples, horizon: np.ndarray, alone: np.ndarray | bool = False
    ) -> tuple[Candidates, Cases]:
        """`horizon` is the last of each user's visits that the crowd's counts are taken to include."""
        settings, asked = self.settings, self._asked(past, samples, alone)
        shape = len(samples), settings.own_places + settings.shared_places
        found = Candidates(np.full(shape, -1), np.full(shape, -1), np.zeros(shape, bool), *np.zeros((3, *shape)))
        nearest = self._nearest(past.position[asked.now])
        choose(past, self.crowd, asked, horizon, nearest, settings.own_places, settings.shared_places, found)

        count = np.sum(found.place >= 0, axis=1)
        blocks = -(-count // BLOCK)
        bounds = np.append(0, np.cumsum(blocks * BLOCK))
        totals, overall = tally(past, asked, found.latest, bounds)
        others, category = facts(past, self.crowd, asked, found, bounds, totals, overall, READS)
        shares = totals / np.repeat(overall + 0.01, np.diff(bounds), axis=0)
        evidence = np.hstack([np.log1p(totals), np.sqrt(shares), others])
        context = np.hstack([np.log1p(overall), situations(past, asked, found.latest)])
        unknown = (category < 0) | (category > len(self.categories)) | ("categories" in settings.without)
        category[unknown] = len(self.categories)
        parts = evidence.reshape(-1, BLOCK, len(EVIDENCE)), category.reshape(-1, BLOCK), context, count, blocks
        return found, Cases(*map(torch.from_numpy, parts))

    def _nearest(self, position: np.ndarray) -> np.ndarray:
        nearest, located = np.full((len(position), NEAREST), -1), ~np.isnan(position[:, 0])
        nearest[located] = self._located[self._tree.query(position[located], NEAREST)[1]]
        return nearest

    def _asked(self, past: Past, samples: Samples, alone: np.ndarray | bool) -> Asked:
        now = np.ascontiguousarray(samples.current)
        asked_at, ahead_s = np.maximum(samples.asked_at, past.started[now]), np.zeros(len(now), np.int64)
        if self.settings.arrival_time:
            if (samples.arrival < past.started[now]).any():
                raise MobilityError(
                    "This model was trained with arrival_time: true, so every user needs an arrival_at that "
                    "is no earlier than their last visit. Give one, or train a model without that setting."
                )
            ahead_s = np.maximum(samples.arrival - asked_at, 0)
        first = np.maximum(past.first[now], now - self.settings.max_visits + 1)
        alone = np.full(len(now), alone) | ("others" in self.settings.without)
        ongoing = samples.ongoing | (asked_at == past.started[now])  # a visit with no end has only just begun
        return Asked(first, now, asked_at, ahead_s, ongoing, alone)
