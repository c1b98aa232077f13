from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score

from mobility.learning.metrics import Ranks


def rank(scores, truth):
    return Ranks.of(np.array([scores], float), np.array([truth]))


def test_equal_scores_earn_chance():
    ranks = rank([1, 1, 1, 1], 0)
    assert ranks.hits(1) == 0.25
    assert ranks.reciprocal() == pytest.approx((1 + 1 / 2 + 1 / 3 + 1 / 4) / 4)


@pytest.mark.parametrize(
    ("scores", "truth"), [([np.nan, np.nan], 0), ([np.nan, 1], 0), ([-np.inf, 1], 0), ([1, 2], -1)]
)
def test_what_is_not_named_is_never_a_hit(scores, truth):
    ranks = rank(scores, truth)
    assert (ranks.hits(10), ranks.reciprocal(), ranks.ndcg(10)) == (0, 0, 0)


@given(st.lists(st.integers(0, 3), min_size=2, max_size=6), st.integers(1, 6))
def test_a_tie_scores_its_mean_over_all_orders(scores, k):
    places = np.array(
        [sorted(order, key=lambda i: -scores[i]).index(0) + 1 for order in permutations(range(len(scores)))]
    )
    ranks = rank(scores, 0)
    assert ranks.hits(k) == pytest.approx(np.mean(places <= k))
    assert ranks.reciprocal() == pytest.approx(np.mean(1 / places))
    assert ranks.ndcg(k) == pytest.approx(ndcg_score([np.arange(len(scores)) == 0], [scores], k=k))
