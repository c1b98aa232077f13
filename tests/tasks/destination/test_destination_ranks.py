import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from mobility.learning.choices import Choices
from mobility.learning.metrics import Ranks
from mobility.tasks.destination.evaluate import _rank
from mobility.tasks.destination.flows import Totals
from mobility.tasks.destination.models.flow.pairs import pair_corrections
from mobility.tasks.destination.slots import SLOT_NAMES, SLOT_OF_HOUR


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


@pytest.mark.parametrize(("later", "share"), [([900, 100], 0.9), ([500, 500], 0.5)])
def test_a_busy_pair_is_believed_only_if_validation_bears_it_out(later, share):
    def period(from_first):
        sent = np.outer([1000, 0], np.eye(168)[8])
        return Totals(sent, sent, np.ones(168), sent, sent, np.array([from_first, [0, 0]], float))

    found = pair_corrections(
        lambda origins, _: torch.zeros(len(origins), 2),
        period([900, 100]),
        period(later),
        np.ones((2, 2), bool),
        Choices(),
    )
    assert torch.tensor(found).softmax(dim=1)[:, 0].tolist() == pytest.approx([share, 0.5], abs=0.01)
