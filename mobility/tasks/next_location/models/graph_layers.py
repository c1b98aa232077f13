"""The transition graph inside a network."""

import numpy as np
import torch
from torch import Tensor, nn

from ....learning.job import Job
from ..forecaster import Knowledge
from ..graphs import place_graph


def with_edges(job: Job, knowledge: Knowledge) -> Knowledge:
    """Add the training period's transitions between different places."""
    edges = place_graph(job.tables, knowledge["place_id"]).tocoo()
    return {
        **knowledge,
        "edges": np.stack([edges.row, edges.col]).astype(np.int64),
        "edge_weight": edges.data,
    }


class Neighbours(nn.Module):
    """Each place's weighted mean over the places that it leads to, or with `reverse`, that lead to it."""

    ends: Tensor
    starts: Tensor
    share: Tensor

    def __init__(self, knowledge: Knowledge, reverse: bool = False, loops: bool = False) -> None:
        super().__init__()
        places = len(knowledge["place_id"])
        edges, weight = knowledge["edges"][::-1] if reverse else knowledge["edges"], knowledge["edge_weight"]
        if loops:
            edges, weight = np.hstack([edges, [np.arange(places)] * 2]), np.append(weight, np.ones(places))
        order = np.argsort(edges[0], kind="stable")
        (source, end), weight = edges[:, order], weight[order]
        share = weight / np.bincount(source, weight, places)[source]
        self.register_buffer("ends", torch.tensor(end), False)
        self.register_buffer("starts", torch.tensor(np.searchsorted(source, np.arange(places + 1))), False)
        self.register_buffer("share", torch.tensor(share).float(), False)

    def forward(self, x: Tensor) -> Tensor:  # [places, width]
        return nn.functional.embedding_bag(
            self.ends,
            x.float(),
            self.starts,
            mode="sum",
            per_sample_weights=self.share,
            include_last_offset=True,
        )

    def rows(self, places: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The edges out of `places`: the index into `places`, the end, and the share of each."""
        counts = self.starts[places + 1] - self.starts[places]
        row = torch.repeat_interleave(counts)
        edge = (self.starts[places] - counts.cumsum(0) + counts)[row] + torch.arange(len(row), device=row.device)
        return row, self.ends[edge], self.share[edge]
