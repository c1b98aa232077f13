"""Node2vec: biased walks in numba, then gensim's skip-gram, whose result is cached."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from ...core.jit import cached_njit
from .graphs import fitted_once
from .settings import Node2vecSettings

_CONTEXT = 10


@cached_njit
def _walk(
    bounds: np.ndarray,
    targets: np.ndarray,
    cumulative: np.ndarray,
    starts: np.ndarray,
    length: int,
    p: float,
    q: float,
    seed: int,
) -> np.ndarray:
    np.random.seed(seed)
    walks = np.full((len(starts), length), -1, np.int32)
    for row, node in enumerate(starts):
        previous = -1
        for step in range(length):
            walks[row, step] = node
            low, high = bounds[node], bounds[node + 1]
            if low == high:
                break
            # Draw by edge weight and accept by equation 2's bias: no table per pair of edges is needed.
            while True:
                drawn = cumulative[low] + np.random.random() * (cumulative[high] - cumulative[low])
                candidate = targets[low + np.searchsorted(cumulative[low + 1 : high], drawn, side="right")]
                if previous < 0 or high - low == 1:
                    break
                near = targets[bounds[previous] : bounds[previous + 1]]
                adjacent = near[min(np.searchsorted(near, candidate), len(near) - 1)] == candidate
                bias = 1 / p if candidate == previous else 1.0 if adjacent else 1 / q
                if np.random.random() * max(1 / p, 1.0, 1 / q) < bias:
                    break
            previous, node = node, candidate
    return walks


def random_walks(graph: csr_array, settings: Node2vecSettings, seed: int) -> np.ndarray:
    """[walks x nodes, walk_length] nodes; -1 follows a dead end."""
    random = np.random.default_rng(seed)
    starts = np.concatenate([random.permutation(graph.shape[0]) for _ in range(settings.walks)])
    cumulative = np.concatenate([[0.0], np.cumsum(graph.data)])
    bounds, targets = graph.indptr.astype(np.int64), graph.indices.astype(np.int64)
    return _walk(bounds, targets, cumulative, starts, settings.walk_length, settings.p, settings.q, seed)


class _Sentences:
    """Walks as gensim reads them, one at a time: all as lists would take ten times the memory."""

    def __init__(self, walks: np.ndarray) -> None:
        self._walks = walks

    def __iter__(self) -> Iterator[list[int]]:
        return (walk[walk >= 0].tolist() for walk in self._walks)


def node_vectors(graph: csr_array, width: int, settings: Node2vecSettings, seed: int, cache: Path) -> np.ndarray:
    """[nodes, width], centred and scaled to unit variance like a fresh embedding."""

    def fit() -> np.ndarray:
        from gensim.models import Word2Vec

        sentences = _Sentences(random_walks(graph, settings, seed))
        # One worker, because gensim repeats itself only then.
        model = Word2Vec(
            sentences, vector_size=width, window=_CONTEXT, min_count=0, sg=1, epochs=1, workers=1, seed=seed
        )
        vectors = model.wv.vectors[[model.wv.key_to_index[node] for node in range(graph.shape[0])]]
        vectors -= vectors.mean(axis=0)
        return vectors / (vectors.std() or 1)

    rules = "node2vec", width, settings.p, settings.q, settings.walks, settings.walk_length, seed
    return fitted_once(fit, graph, cache, *rules)
