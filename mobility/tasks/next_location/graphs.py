"""The training period's transitions as a directed, weighted graph."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ...core.workspace import fingerprint, replacing

if TYPE_CHECKING:
    from ...core.tables import Tables


def graph_of(sources: np.ndarray, targets: np.ndarray, weights: np.ndarray, nodes: int) -> csr_array:
    """Repeated edges add up. Staying put is not a move, so loops are dropped."""
    moves = sources != targets
    graph = csr_array((weights[moves].astype(np.float64), (sources[moves], targets[moves])), shape=(nodes, nodes))
    graph.sum_duplicates()
    return graph


def place_graph(tables: Tables, place_ids: np.ndarray) -> csr_array:
    edges, places = tables.read("transitions"), pd.Index(place_ids)
    sources, targets = (places.get_indexer(np.asarray(edges[end])) for end in ("from_place_id", "to_place_id"))
    return graph_of(sources, targets, np.asarray(edges["transitions"]), len(places))


def between_groups(graph: csr_array, group: np.ndarray) -> csr_array:
    edges = graph.tocoo()
    return graph_of(group[edges.row], group[edges.col], edges.data, int(group.max()) + 1)


def fitted_once(fit: Callable[[], np.ndarray], graph: csr_array, cache: Path, *rules: object) -> np.ndarray:
    """What `fit` makes of the graph by these rules, kept for later runs and a study's other trials."""
    edges = hashlib.sha256(graph.indptr.tobytes() + graph.indices.tobytes() + graph.data.tobytes()).hexdigest()
    path = cache / f"graph-{fingerprint(edges, rules)}.npy"
    if not path.exists():
        with replacing(path) as draft:
            np.save(draft, fit())
    return np.load(path)
