import numpy as np
import pandas as pd
import pytest
from scipy import stats

from mobility.learning.statistics import Totals, holm, lead_of, paired_p, score_of


def totals(sums, targets):
    """`sums` is [groups] or [groups, seeds]."""
    return Totals(pd.DataFrame(sums), pd.Series(targets))


def test_holm_by_hand():
    np.testing.assert_allclose(holm(np.array([0.04, np.nan, 0.01, 0.03, 0.9])), [0.09, np.nan, 0.04, 0.09, 0.9])


def test_the_paired_test_is_scipys_and_needs_a_spread():
    ours, theirs = np.array([0.5, 0.52, 0.55]), np.array([0.48, 0.51, 0.5])
    assert paired_p(ours, theirs) == pytest.approx(stats.ttest_rel(ours, theirs).pvalue)
    assert np.isnan(paired_p(ours, ours))


def test_with_equal_groups_the_lead_has_the_paired_t_interval():
    ours, theirs = np.random.default_rng(0).binomial(20, [[0.6], [0.5]], (2, 12))
    lead = lead_of(totals(ours, [20] * 12), totals(theirs, [20] * 12))
    assert (lead.low, lead.high) == pytest.approx(stats.ttest_rel(ours / 20, theirs / 20).confidence_interval())


def test_where_only_seeds_differ_the_lead_has_their_t_interval():
    ours, theirs = np.array([50, 52, 55]), np.array([48, 51, 50, 49])
    for other, test in ((theirs[:3], stats.ttest_rel), (theirs, lambda *both: stats.ttest_ind(*both, equal_var=False))):
        lead = lead_of(*(totals(np.tile(hits, (5, 1)), [100] * 5) for hits in (ours, other)))
        assert (lead.low, lead.high) == pytest.approx(test(ours / 100, other / 100).confidence_interval())


def test_the_interval_covers_the_truth_when_a_few_people_have_most_targets():
    random, covered = np.random.default_rng(0), []
    for _ in range(300):
        targets = np.ceil(random.lognormal(2, 1.2, 40)).astype(int)
        score = score_of(totals(random.binomial(targets, random.beta(4, 4, 40)), targets))
        covered.append(score.low < 0.5 < score.high)
    assert 0.91 < np.mean(covered) < 0.99


def test_one_person_gives_no_interval():
    score = score_of(totals([3], [4]))
    assert (score.value, score.low, score.high) == (0.75, None, None)
