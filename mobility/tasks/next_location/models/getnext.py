"""GETNext (Yang et al., 2022): graph convolutions over all users' transitions, then a causal transformer."""

import math
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ....learning.job import Job
from ..forecaster import Knowledge
from ..settings import GetnextSettings
from ..windows import Batch, WindowForecaster
from .graph_layers import Neighbours, with_edges
from .layers import Dropout, LastStepEncoder, Time2vec, by_length, embedding, positions

_SLOPE = 0.2
_TIME_WEIGHT = 10


class PlaceFeatures(nn.Module):
    """A linear map of each place's visit count, position and one-hot category, [places, width]."""

    numbers: Tensor
    categories: Tensor

    def __init__(self, knowledge: Knowledge, width: int) -> None:
        super().__init__()
        columns = np.log1p(knowledge["place_visits"]), knowledge["place_lon"], knowledge["place_lat"]
        numbers = pd.DataFrame(np.column_stack(columns))
        standard = ((numbers - numbers.mean()) / numbers.std()).fillna(0)
        self.register_buffer("numbers", torch.tensor(standard.to_numpy(np.float32)), False)
        self.register_buffer("categories", torch.tensor(knowledge["place_category"]), False)
        self.linear = nn.Linear(len(columns), width)
        self.category = embedding(len(knowledge["category"]), width)

    def forward(self) -> Tensor:
        return self.linear(self.numbers) + self.category(self.categories)


class GraphConvolutions(nn.Module):
    def __init__(self, knowledge: Knowledge, width: int, dropout: float) -> None:
        super().__init__()
        widths = width // 4, width // 2, width
        self.features = PlaceFeatures(knowledge, widths[0])
        self.neighbours = Neighbours(knowledge, loops=True)
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(widths))
        self.dropout = Dropout(dropout)

    def forward(self) -> Tensor:  # [places, width]
        x = F.leaky_relu(self.neighbours(self.features()), _SLOPE)
        x = F.leaky_relu(self.layers[0](self.neighbours(x)), _SLOPE)
        return self.layers[1](self.neighbours(self.dropout(x)))


class TransitionMap(nn.Module):
    """Rows of (a_from + a_to) * (graph + 1), where each a is linear in the place's features."""

    def __init__(self, knowledge: Knowledge) -> None:
        super().__init__()
        self.ends = PlaceFeatures(knowledge, 2)
        for weight in self.ends.parameters():
            nn.init.zeros_(weight)
        self.graph = Neighbours(knowledge, loops=True)

    def forward(self, place: Tensor) -> Tensor:  # [batch] -> [batch, places]
        origin, end = self.ends().float().unbind(1)
        known = place < len(origin)
        place = place * known
        attention = F.leaky_relu(origin[place, None] + end, _SLOPE) * known[:, None]
        row, column, share = self.graph.rows(place)
        return attention.index_put((row, column), attention[row, column] * share, accumulate=True)


class GetnextNet(nn.Module):
    position: Tensor

    def __init__(self, knowledge: Knowledge, categories: int, settings: GetnextSettings) -> None:
        super().__init__()
        wide, narrow = settings.width, settings.width // 4
        width = 2 * wide + 2 * narrow
        self.places = GraphConvolutions(knowledge, wide, settings.dropout)
        self.transitions = TransitionMap(knowledge)
        self.user = embedding(len(knowledge["user_id"]), wide)
        self.time = Time2vec(narrow)
        self.category = embedding(categories, narrow)
        self.who_where = nn.Linear(2 * wide, 2 * wide)
        self.when_what = nn.Linear(2 * narrow, 2 * narrow)
        self.register_buffer("position", positions(settings.max_visits, width), False)
        self.dropout = Dropout(settings.dropout)
        self.encoder = LastStepEncoder(
            width, settings.heads, settings.feed_forward, settings.layers, settings.dropout, causal=True
        )
        self.place_head = nn.Linear(width, len(knowledge["place_id"]))
        self.time_head = nn.Linear(width, 1)
        self.category_head = nn.Linear(width, categories + 1)

    def encode(self, vectors: Tensor, batch: Batch) -> Tensor:  # [batch, width]
        place = F.embedding(batch["place"], vectors)
        user = self.user(batch["user"])[:, None].expand_as(place)
        when = self.time(_time_of_day(batch) * 24)
        fused = (
            self.who_where(torch.cat([user, place], -1)),
            self.when_what(torch.cat([when, self.category(batch["category"])], -1)),
        )
        x = F.leaky_relu(torch.cat(fused, -1), _SLOPE)
        x = x * math.sqrt(x.shape[-1]) + self.position[: x.shape[1]].to(x.dtype)
        return self.encoder(self.dropout(x), batch["length"])

    def state(self, batch: Batch) -> Tensor:
        return by_length(partial(self.encode, F.pad(self.places(), (0, 0, 0, 1))), batch)

    def scores(self, state: Tensor, batch: Batch) -> Tensor:
        return self.place_head(state) + self.transitions(batch["place"][:, -1])

    def forward(self, batch: Batch) -> Tensor:
        return self.scores(self.state(batch), batch)

    def loss(self, batch: Batch, target: Batch) -> Tensor:
        state = self.state(batch)
        return (
            F.cross_entropy(self.scores(state, batch), target["place"])
            + F.cross_entropy(self.category_head(state), target["category"])
            + _TIME_WEIGHT * F.mse_loss(self.time_head(state)[:, 0], _time_of_day(target))
        )


def _time_of_day(visits: Batch) -> Tensor:
    """From 0 to 1, in half hours."""
    return (2 * visits["hour"] + visits["quarter"] // 2) / 48


class Getnext(WindowForecaster):
    settings: GetnextSettings

    def build(self) -> nn.Module:
        return GetnextNet(self.knowledge, self.category_count, self.settings)

    @classmethod
    def fit_knowledge(cls, job: Job) -> Knowledge:
        return with_edges(job, super().fit_knowledge(job))
