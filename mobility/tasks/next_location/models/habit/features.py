"""Samples turned into what the network reads."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from .....errors import MobilityError
from .....serving.arrays import Array
from ...forecaster import Knowledge
from ...samples import Histories, Samples
from ...settings import HabitSettings
from .attributes import ATTRIBUTES, READS, attributes
from .candidates import Candidates, choose
from .context import SITUATION, situations
from .leaving import StayFeatures
from .nearby import Nearby
from .past import Asked, Past, past_of
from .population import population_of
from .stay_counts import count_stays
from .visit_counts import VISIT_COUNTS, count_visits

# The network's inputs, each with the groups that it draws on; `model.without` switches a group off.
EVIDENCE = {**VISIT_COUNTS, **{f"share: {name}": groups for name, groups in VISIT_COUNTS.items()}, **ATTRIBUTES}
CONTEXT = {**{f"total: {name}": groups for name, groups in VISIT_COUNTS.items()}, **SITUATION}
# Candidates come in blocks, so that a sample with few of them is padded by less than one block.
BLOCK = 8


class Features(NamedTuple):
    evidence: Array  # [blocks, BLOCK, EVIDENCE]; each sample's blocks follow one another
    category: Array  # [blocks, BLOCK]; one past the model's last category means none or unknown
    context: Array  # [samples, CONTEXT]
    # Where each sample's candidates lie:
    first_block: Array  # [samples]
    sample: Array  # [blocks]
    share: Array  # [blocks, BLOCK]: one over the sample's count of candidates; 0 for padding
    rows: Array  # [samples, candidates], of the blocks laid end to end; padding repeats the last
    listed: Array  # [samples, candidates]: false for padding

    @classmethod
    def of(cls, evidence: Array, category: Array, context: Array, count: np.ndarray) -> "Features":
        """`count` is each sample's number of candidates."""
        blocks, column = blocks_for(count), np.arange(count.max())
        first, sample = np.cumsum(blocks) - blocks, np.repeat(np.arange(len(count)), blocks)
        rows = first[:, None] * BLOCK + np.minimum(column, count[:, None] - 1)
        share = np.zeros(len(sample) * BLOCK, np.float32)
        share[rows] = 1 / count[:, None]
        return cls(evidence, category, context, first, sample, share.reshape(-1, BLOCK), rows, column < count[:, None])


def blocks_for(count: np.ndarray) -> np.ndarray:
    return -(-count // BLOCK)


class FeatureBuilder:
    """Holds what does not depend on who is asking, so that a request costs nothing per known place."""

    def __init__(self, knowledge: Knowledge, settings: HabitSettings) -> None:
        self.settings, self.population = settings, population_of(knowledge)
        self.categories = pd.Index(knowledge["category"], object)
        self.have_ends, self.from_fixes = bool(knowledge["have_ends"][0]), bool(knowledge["from_fixes"][0])
        # Check-ins do not say when anyone leaves, and a told arrival says more than the time of leaving would.
        self.asks_at_leaving = self.have_ends and not settings.arrival_time
        self._nearby = Nearby(self.population)

    def read(self, histories: Histories) -> Past:
        past = past_of(histories, self.categories, self.population.category, self.from_fixes)
        if "distance" in self.settings.without:
            past.position[:] = np.nan
        return past

    def build(
        self, past: Past, samples: Samples, horizon: np.ndarray, alone: np.ndarray | bool = False
    ) -> tuple[Candidates, Features]:
        """`horizon` is the last of each user's visits that the population's counts are taken to include."""
        settings, asked = self.settings, self._asked(past, samples, alone)
        if settings.arrival_time and (samples.arrival < past.started[asked.now]).any():
            raise MobilityError(
                "This model was trained with arrival_time: true, so every user needs an arrival_at that "
                "is no earlier than their last visit. Give one, or train a model without that setting."
            )
        shape = len(samples), settings.own_places + settings.shared_places
        found = Candidates(np.full(shape, -1), np.full(shape, -1), np.zeros(shape, bool), *np.zeros((4, *shape)))
        nearest = self._nearby.around(past.position[asked.now])
        choose(past, self.population, asked, horizon, nearest, settings.own_places, settings.shared_places, found)

        count = np.sum(found.place >= 0, axis=1)
        bounds = np.append(0, np.cumsum(blocks_for(count) * BLOCK))
        totals, overall = count_visits(past, asked, found.latest, bounds)
        others, category = attributes(past, self.population, asked, found, bounds, totals, overall, READS)
        shares = totals / np.repeat(overall + 0.01, np.diff(bounds), axis=0)
        evidence = np.hstack([np.log1p(totals), np.sqrt(shares), others])
        context = np.hstack([np.log1p(overall), situations(past, asked, found.latest)])
        blocks = evidence.reshape(-1, BLOCK, len(EVIDENCE)), self._known(category).reshape(-1, BLOCK)
        return found, Features.of(*blocks, context, count)

    def build_stays(self, past: Past, samples: Samples, intervals: np.ndarray) -> StayFeatures:
        """For the first `intervals` after each sample's moment."""
        asked = self._asked(past, samples)
        category = self._known(past.category[asked.now])
        counts, context = count_stays(past, asked, intervals)
        return StayFeatures.of(counts, context, category, intervals)

    def _known(self, category: np.ndarray) -> np.ndarray:
        unknown = (category < 0) | (category > len(self.categories)) | ("categories" in self.settings.without)
        return np.where(unknown, len(self.categories), category)

    def _asked(self, past: Past, samples: Samples, alone: np.ndarray | bool = False) -> Asked:
        now = np.ascontiguousarray(samples.current)
        asked_at = np.maximum(samples.asked_at, past.started[now])
        ahead_s = np.maximum(samples.arrival - asked_at, 0) * self.settings.arrival_time
        first = np.maximum(past.first[now], now - self.settings.max_visits + 1)
        alone = np.full(len(now), alone) | ("others" in self.settings.without)
        ongoing = samples.ongoing & (self.have_ends | (asked_at > past.started[now]))
        return Asked(first, now, asked_at, ahead_s, ongoing, alone)
