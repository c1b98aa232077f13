import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from mobility.destination.evaluation import _rank
from mobility.destination.slots import SLOT_NAMES, SLOT_OF_HOUR
from mobility.learning.metrics import Ranks


@given(
    arrays(np.float32, (3, 4), elements=st.sampled_from([-np.inf, np.nan, -2.0, -1.0, 0.0])),
    arrays(np.int64, 6, elements=st.integers(0, 4)),
)
def test_trips_that_share_scores_rank_as_if_each_had_its_own(scores, truth):
    row = np.repeat(np.arange(3), 2)
    best, ties, _ = _rank(scores, row, truth, row)
    plain = Ranks.of(scores[row], np.where(truth < 4, truth, -1))
    assert (best.tolist(), ties.tolist()) == (plain.best.tolist(), plain.ties.tolist())


def test_the_first_guess_among_equals_is_drawn_by_lot():
    scores, trips = np.array([[0, -1, 0]], np.float32), np.zeros(4, int)
    assert _rank(scores, trips, trips, np.arange(4))[2].tolist() == [0, 2, 0, 2]


def test_the_papers_slots_are_two_hours_of_workdays_or_weekends():
    friday_23, saturday_01 = 4 * 24 + 23, 5 * 24 + 1
    names = [SLOT_NAMES["paper"][slot] for slot in SLOT_OF_HOUR["paper"][[9, friday_23, saturday_01]]]
    assert names == ["weekday 08-10", "weekday 22-24", "weekend 00-02"]
