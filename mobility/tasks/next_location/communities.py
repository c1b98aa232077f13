"""Infomap communities. The library is GPL-3.0, so only this module imports it, and serving never does."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array


def find_communities(graph: csr_array, seed: int) -> np.ndarray:
    """Each node's community (two-level, directed), numbered in order of first node."""
    # Infomap does not see a node without edges, so each starts as a community of its own.
    community = -1 - np.arange(graph.shape[0])
    if graph.nnz:
        import infomap

        edges = graph.tocoo()
        links = list(zip(edges.row.tolist(), edges.col.tolist(), edges.data.tolist(), strict=True))
        modules = infomap.run(links, two_level=True, directed=True, seed=seed + 1).modules()
        community[list(modules)] = list(modules.values())
    return pd.factorize(community)[0]
