"""MHSA (Hong et al., 2023): causal self-attention over summed embeddings of place, time and duration."""

import math

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ....learning.job import Job
from ..forecaster import Knowledge
from ..settings import MhsaSettings
from ..windows import Batch, WindowForecaster
from .layers import Dropout, LastStepEncoder, by_length, embedding, positions

_TIMES = {"hour": 24, "quarter": 4, "weekday": 7}
_HALF_HOURS = 96
_TOPICS = 16


class Residual(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.inner = nn.Sequential(
            nn.Linear(width, 2 * width),
            nn.ReLU(),
            Dropout(dropout),
            nn.Linear(2 * width, width),
            Dropout(dropout),
        )
        self.norm = nn.BatchNorm1d(width)

    def forward(self, x: Tensor) -> Tensor:  # [batch, width]
        # A batch of one has no spread of its own, so it uses the running one.
        self.norm.train(self.training and len(x) > 1)
        return self.norm(x + self.inner(x))


class MhsaNet(nn.Module):
    position: Tensor
    topics: Tensor

    def __init__(self, knowledge: Knowledge, settings: MhsaSettings) -> None:
        super().__init__()
        width, places = settings.width, len(knowledge["place_id"])
        self.place = embedding(places, width)
        self.times = nn.ModuleDict({name: nn.Embedding(count, width) for name, count in _TIMES.items()})
        self.duration = nn.Embedding(_HALF_HOURS, width)
        self.land_use = None
        if "place_topics" in knowledge:
            self.register_buffer("topics", F.pad(torch.tensor(knowledge["place_topics"]), (0, 0, 0, 1)), False)
            self.land_use = nn.Linear(_TOPICS, width, bias=False)
        self.register_buffer("position", positions(settings.max_visits, width), False)
        self.encoder = LastStepEncoder(
            width,
            settings.heads,
            settings.feed_forward,
            settings.layers,
            settings.encoder_dropout,
            True,
            "gelu",
        )
        self.user = embedding(len(knowledge["user_id"]), width)
        self.step_dropout, self.dropout = Dropout(settings.encoder_dropout), Dropout(settings.dropout)
        self.residual = Residual(width, settings.dropout)
        self.out = nn.Linear(width, places)

    def encode(self, batch: Batch) -> Tensor:  # [batch, width]
        x = self.place(batch["place"]) + self.duration((batch["duration_h"] * 2).long().clamp(0, _HALF_HOURS - 1))
        for name, table in self.times.items():
            x = x + table(batch[name])
        if self.land_use is not None:
            x = x + self.land_use(self.topics[batch["place"]])
        x = x * math.sqrt(x.shape[-1]) + self.position[: x.shape[1]]
        return self.encoder(self.step_dropout(x), batch["length"])

    def forward(self, batch: Batch) -> Tensor:
        return self.out(self.residual(self.dropout(by_length(self.encode, batch) + self.user(batch["user"]))))


class Mhsa(WindowForecaster):
    settings: MhsaSettings

    def build(self) -> nn.Module:
        return MhsaNet(self.knowledge, self.settings)

    @classmethod
    def fit_knowledge(cls, job: Job) -> Knowledge:
        knowledge = super().fit_knowledge(job)
        if len(pois := job.tables.read("place_pois")):
            knowledge["place_topics"] = land_use_topics(pois, knowledge["place_id"], job.seed)
        return knowledge


def land_use_topics(pois: pa.Table, place_ids: np.ndarray, seed: int) -> np.ndarray:
    """[places, 16]: LDA with a place as a document, and the categories of the POIs around it as words."""
    from sklearn.decomposition import LatentDirichletAllocation

    counts = pois.to_pandas().pivot_table("weight", "place_id", "category", "sum", fill_value=0)
    documents = counts.reindex(place_ids, fill_value=0).to_numpy()
    return LatentDirichletAllocation(_TOPICS, random_state=seed).fit_transform(documents).astype(np.float32)
