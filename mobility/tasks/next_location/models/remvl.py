"""ReMVL-Net: a spatial and a temporal-semantic view through one shared encoder, with four heads."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ....learning.job import Job
from ..communities import find_communities
from ..forecaster import Knowledge
from ..graphs import between_groups, fitted_once, place_graph
from ..node2vec import node_vectors
from ..settings import RemvlSettings
from ..windows import ACTIVITIES, Batch, WindowForecaster
from .layers import Dropout, LastStepEncoder, Time2vec, by_length, embedding, last_step, positions

# The paper's name for each time input, in its order of fusion: the batch's field, and how many values it has.
TIMES = {"day": ("hour", 24), "hour": ("quarter", 4), "week": ("weekday", 7), "duration": ("duration_h", 96)}


class Fuse(nn.Module):
    """Equation 4: dropout(ReLU(W [a, b]))."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.linear = nn.Linear(2 * width, width)
        self.dropout = Dropout(dropout)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return self.dropout(F.relu(self.linear(torch.cat([a.to(b.dtype), b], -1))))


class GatedResidual(nn.Module):
    """Equation 10: LayerNorm(x + dropout(W3(W1 x * sigmoid(W2 x))))."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.gate = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)
        self.dropout = Dropout(dropout)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:  # [batch, width]
        return self.norm(x + self.dropout(self.out(F.glu(self.gate(x)))))


class LstmEncoder(nn.LSTM):
    """Table 3's stand-in for the transformer."""

    def forward(self, x: Tensor, length: Tensor) -> Tensor:  # type: ignore[override]
        return last_step(super().forward(x)[0], length)


class RemvlNet(nn.Module):
    community_of: Tensor
    position: Tensor

    def __init__(self, knowledge: Knowledge, settings: RemvlSettings) -> None:
        super().__init__()
        self.settings = settings
        width, inputs = (
            settings.width,
            {*TIMES, "activity", "community", "user"} - set(settings.without_inputs),
        )
        places, communities = len(knowledge["place_id"]), int(knowledge["community"].max()) + 1
        self.register_buffer("community_of", torch.tensor(np.append(knowledge["community"], communities)), False)
        self.register_buffer("position", positions(settings.max_visits, width), False)

        def spatial(level: str, count: int) -> nn.Embedding:
            table = embedding(count, width)
            if settings.node2vec:
                table.weight.requires_grad_(False)[:count] = torch.tensor(knowledge[f"{level}_vectors"])
            return table

        self.place = spatial("place", places)
        self.community = spatial("community", communities) if "community" in inputs else None
        self.times = nn.ModuleDict(
            {
                name: Time2vec(width) if settings.time2vec else nn.Embedding(count, width)
                for name, (_, count) in TIMES.items()
                if name in inputs
            }
        )
        self.activity = nn.Embedding(ACTIVITIES, width) if "activity" in inputs else None
        self.user = embedding(len(knowledge["user_id"]), width) if "user" in inputs else None
        fused = ["community"] * ("community" in inputs) + [*self.times, *inputs & {"activity"}][1:]
        self.fuse = nn.ModuleDict({name: Fuse(width, settings.fusion_dropout) for name in fused})

        self.encoder = (
            LastStepEncoder(width, settings.heads, settings.feed_forward, settings.layers, settings.encoder_dropout)
            if settings.encoder == "transformer"
            else LstmEncoder(width, width, settings.layers, batch_first=True)
        )
        self.residual = GatedResidual(width, settings.residual_dropout) if settings.gated_residual else nn.Identity()
        classes = {"place": places, "community": communities, "time": 24, "activity": ACTIVITIES}
        self.heads = nn.ModuleDict(
            {name: nn.Linear(width, count) for name, count in classes.items() if name not in settings.without_heads}
        )

    def spatial_view(self, batch: Batch) -> Tensor:
        """Equation 5, [batch, steps, width]."""
        view = self.place(batch["place"])
        if self.community is None:
            return view
        return self.fuse["community"](view, self.community(self.community_of[batch["place"]]))

    def temporal_view(self, batch: Batch) -> Tensor:
        """Equation 7, then fused with the activity of equation 8."""
        parts = {}
        for name, encode in self.times.items():
            field, count = TIMES[name]
            if name != "duration":
                # Encode the few possible values, not every visit.
                parts[name] = F.embedding(batch[field], encode(torch.arange(count, device=batch[field].device)))
            elif self.settings.time2vec:
                parts[name] = encode(batch[field])
            else:
                parts[name] = encode((batch[field] * 2).long().clamp(0, count - 1))
        if self.activity is not None:
            parts["activity"] = self.activity(batch["activity"])
        view = parts.pop(next(iter(parts)))
        for name, part in parts.items():
            view = self.fuse[name](view, part)
        return view

    def encode_views(self, batch: Batch) -> Tensor:
        """Both views go through the shared encoder as one batch, and are added."""
        views = torch.cat([self.spatial_view(batch), self.temporal_view(batch)])
        if self.settings.encoder == "transformer":
            views = views + self.position[: views.shape[1]].to(views.dtype)
        return self.encoder(views, batch["length"].repeat(2)).unflatten(0, (2, -1)).sum(0)

    def state(self, batch: Batch) -> Tensor:
        """Equations 9 and 10, [batch, width]."""
        x = by_length(self.encode_views, batch)
        return self.residual(x if self.user is None else x + self.user(batch["user"]))

    def forward(self, batch: Batch) -> Tensor:
        return self.heads["place"](self.state(batch))

    def loss(self, batch: Batch, target: Batch) -> Tensor:
        """Equation 12."""
        state = self.state(batch)
        truth = {**target, "community": self.community_of[target["place"]], "time": target["hour"]}
        return torch.stack([F.cross_entropy(head(state), truth[name]) for name, head in self.heads.items()]).sum()


class Remvl(WindowForecaster):
    settings: RemvlSettings

    def build(self) -> nn.Module:
        return RemvlNet(self.knowledge, self.settings)

    @classmethod
    def fit_knowledge(cls, job: Job) -> Knowledge:
        assert isinstance(job.model, RemvlSettings)
        knowledge = super().fit_knowledge(job)
        graph = place_graph(job.tables, knowledge["place_id"])
        knowledge["community"] = fitted_once(
            lambda: find_communities(graph, job.seed), graph, job.cache, "communities", job.seed
        )
        if job.model.node2vec:
            for level, edges in {
                "place": graph,
                "community": between_groups(graph, knowledge["community"]),
            }.items():
                knowledge[f"{level}_vectors"] = node_vectors(edges, job.model.width, job.model, job.seed, job.cache)
        return knowledge
