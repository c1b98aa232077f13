import numpy as np
import pytest

from mobility.tasks.next_location.communities import find_communities
from mobility.tasks.next_location.graphs import between_groups, graph_of
from mobility.tasks.next_location.node2vec import node_vectors, random_walks
from mobility.tasks.next_location.settings import Node2vecSettings


def graph(edges, nodes):
    return graph_of(*np.array(edges).reshape(-1, 3).T.astype(int), nodes)


def two_cliques():
    within = [(a, b, 5) for a in range(12) for b in range(12) if a // 6 == b // 6]
    return graph([*within, (0, 6, 1), (6, 0, 2)], 12)


def test_isolated_and_dead_end_nodes_get_vectors_and_communities(tmp_path):
    chain = graph([(0, 1, 1), (1, 2, 1)], 4)
    vectors = node_vectors(chain, 8, Node2vecSettings(name="n"), 0, tmp_path)
    assert vectors.shape == (4, 8)
    assert np.isfinite(vectors).all()
    community = find_communities(chain, 0)
    assert community[3] not in community[:3]
    assert find_communities(graph([], 2), 0).tolist() == [0, 1]


def test_two_cliques_are_two_communities_with_their_own_vectors(tmp_path):
    community = find_communities(two_cliques(), 0)
    assert community.tolist() == [0] * 6 + [1] * 6
    assert between_groups(two_cliques(), community).toarray().tolist() == [[0, 1], [2, 0]]
    vectors = node_vectors(two_cliques(), 16, Node2vecSettings(name="n", walks=40), 0, tmp_path)
    assert ((vectors @ vectors.T > 0) == (community[:, None] == community)).all()


def test_walks_follow_equation_two():
    # From 0 to 1, and on: back to 0 (1/p), to 0's neighbour 2 (1), or outward to 3 (1/q) on a double edge.
    edges = graph([(0, 1, 1), (0, 2, 1), (1, 0, 1), (1, 2, 1), (1, 3, 2)], 4)
    walks = random_walks(edges, Node2vecSettings(name="n", p=0.5, q=4, walks=20_000, walk_length=3), 0)
    third = walks[(walks[:, 0] == 0) & (walks[:, 1] == 1), 2]
    assert np.bincount(third) / len(third) == pytest.approx(np.array([2, 0, 1, 0.5]) / 3.5, abs=0.015)
