"""MSSRM: Node2vec places and Time2vec hours, an LSTM, and self-attention over its states."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ....learning.job import Job
from ..forecaster import Knowledge
from ..graphs import place_graph
from ..node2vec import node_vectors
from ..settings import MssrmSettings
from ..windows import Batch, WindowForecaster
from .layers import Dropout, Time2vec, by_length, embedding, last_step


class MssrmNet(nn.Module):
    def __init__(self, knowledge: Knowledge, settings: MssrmSettings) -> None:
        super().__init__()
        width, places = settings.width, len(knowledge["place_id"])
        self.place = embedding(places, width)
        self.place.weight.requires_grad_(False)[:places] = torch.tensor(knowledge["place_vectors"])
        self.hour = Time2vec(width)
        self.lstm = nn.LSTM(2 * width, width, batch_first=True)
        self.query = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.user = embedding(len(knowledge["user_id"]), width)
        self.dropout = Dropout(settings.dropout)
        self.out = nn.Linear(2 * width, places)

    def encode(self, batch: Batch) -> Tensor:  # [batch, width]
        hours = F.embedding(batch["hour"], self.hour(torch.arange(24, device=batch["hour"].device)))
        states = self.lstm(self.dropout(torch.cat([self.place(batch["place"]), hours], -1)))[0]
        last = last_step(states, batch["length"])
        real = torch.arange(states.shape[1], device=states.device) < batch["length"][:, None]
        attended = F.scaled_dot_product_attention(self.query(last)[:, None], states, states, real[:, None])
        return last + self.value(attended[:, 0])

    def forward(self, batch: Batch) -> Tensor:
        return self.out(self.dropout(torch.cat([by_length(self.encode, batch), self.user(batch["user"])], -1)))


class Mssrm(WindowForecaster):
    settings: MssrmSettings

    def build(self) -> nn.Module:
        return MssrmNet(self.knowledge, self.settings)

    @classmethod
    def fit_knowledge(cls, job: Job) -> Knowledge:
        assert isinstance(job.model, MssrmSettings)
        knowledge = super().fit_knowledge(job)
        graph = place_graph(job.tables, knowledge["place_id"])
        return {
            **knowledge,
            "place_vectors": node_vectors(graph, job.model.width, job.model, job.seed, job.cache),
        }
