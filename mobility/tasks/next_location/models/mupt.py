"""MUPT: place vectors from a gated graph network, and a transformer each for place, time and category."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ....learning.job import Job
from ..forecaster import Knowledge
from ..settings import MuptSettings
from ..windows import Batch, WindowForecaster
from .graph_layers import Neighbours, with_edges
from .layers import Dropout, LastStepEncoder, by_length, embedding, positions


class MuptNet(nn.Module):
    position: Tensor

    def __init__(self, knowledge: Knowledge, categories: int, settings: MuptSettings) -> None:
        super().__init__()
        width, places = settings.width, len(knowledge["place_id"])
        self.place = nn.Parameter(torch.randn(places, width))
        self.outgoing, self.incoming = Neighbours(knowledge), Neighbours(knowledge, reverse=True)
        self.gate = nn.GRUCell(2 * width, width)
        self.hour = nn.Embedding(24, width)
        self.weekday = nn.Embedding(7, width)
        self.category = embedding(categories, width)
        self.user = embedding(len(knowledge["user_id"]), width)
        self.register_buffer("position", positions(settings.max_visits, width), False)
        self.encoders = nn.ModuleList(
            LastStepEncoder(width, settings.heads, settings.feed_forward, settings.layers, settings.encoder_dropout)
            for _ in range(3)
        )
        self.dropout = Dropout(settings.dropout)
        self.out = nn.Linear(4 * width, places)

    def place_vectors(self, places: Tensor) -> Tensor:
        """One step of the gated graph network, for a batch's places; an unknown one gets zeros."""
        known = places[places < len(self.place)]
        messages = torch.cat([self.outgoing(self.place)[known], self.incoming(self.place)[known]], -1)
        return F.pad(self.gate(messages, self.place[known]).float(), (0, 0, 0, 1))

    def encode(self, vectors: Tensor, batch: Batch) -> Tensor:  # [batch, 3 x width]
        sequences = (
            F.embedding(batch["place"], vectors),
            self.hour(batch["hour"]) + self.weekday(batch["weekday"]),
            self.category(batch["category"]),
        )
        states = [
            encoder(steps + self.position[: steps.shape[1]], batch["length"])
            for encoder, steps in zip(self.encoders, sequences, strict=True)
        ]
        return torch.cat(states, -1)

    def forward(self, batch: Batch) -> Tensor:
        places, renumbered = batch["place"].unique(return_inverse=True)
        state = by_length(partial(self.encode, self.place_vectors(places)), {**batch, "place": renumbered})
        return self.out(self.dropout(torch.cat([state, self.user(batch["user"])], -1)))


class Mupt(WindowForecaster):
    settings: MuptSettings

    def build(self) -> nn.Module:
        return MuptNet(self.knowledge, self.category_count, self.settings)

    @classmethod
    def fit_knowledge(cls, job: Job) -> Knowledge:
        return with_edges(job, super().fit_knowledge(job))
