"""habit's candidates and evidence, on histories small enough to count by hand."""

from typing import get_args

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from mobility.core.manifest import StageRecord
from mobility.core.schemas import VISITS
from mobility.core.tables import Tables
from mobility.learning.checkpoint import weights_of
from mobility.serving import arrays
from mobility.tasks.next_location.models.habit.dataset import CachedDataset, Dataset, on_device, with_ongoing
from mobility.tasks.next_location.models.habit.features import CONTEXT, EVIDENCE
from mobility.tasks.next_location.models.habit.network import UNLISTED, UNLISTED_NEW, UNLISTED_OLD, forward
from mobility.tasks.next_location.models.habit.population import shared_knowledge
from mobility.tasks.next_location.models.habit.training import TrainableHabit
from mobility.tasks.next_location.samples import Histories
from mobility.tasks.next_location.settings import Evidence, HabitSettings

# Three people visit P and five Q; three go from Q to P, and four stay at Q.
KNOWLEDGE = {
    "place_id": np.array(["P", "Q"], object),
    "place_lon": np.array([8.5, 8.5]),
    "place_lat": np.array([47.80, 47.81]),
    "place_users": np.array([3, 5]),
    "place_category": np.array([0, -1]),
    "category": np.array(["Cafe"], object),
    "move_from": np.array([1, 1]),
    "move_to": np.array([1, 0]),
    "move_users": np.array([4, 3]),
}
CPU = torch.device("cpu")


def history(places, **settings):
    """A model, and one user's training visits: a letter each, daily from Monday noon, two hours long."""
    model = TrainableHabit(KNOWLEDGE, HabitSettings(name="habit", **settings))
    started = pd.date_range("2024-01-01 12:00", periods=len(places), tz="UTC")
    visits = pd.DataFrame(
        {"place_id": list(places), "started_at": started, "finished_at": started + pd.Timedelta("2h")}
    )
    visits = visits.assign(user_id="u", position=visits.index, split="train", is_target=visits.index > 0)
    visits = visits.assign(lon=8.5, lat=[47 + ord(place) / 100 for place in places], category="Cafe")
    columns = {name: visits.get(name, [None] * len(visits)) for name in VISITS.schema.names}
    return model, Histories.of_table(pa.table(columns, VISITS.schema), "UTC", model.places)


def evidence(places, **settings):
    """A row per candidate, after the last of the visits."""
    model, histories = history(places, **settings)
    now = np.array([len(places) - 1])
    samples = histories.samples_at(now, histories.last_seen[now], np.array([-1]))
    found, features = model.builder.build(model.builder.read(histories), samples, now)
    count = features.listed.sum()
    rows = features.evidence.reshape(-1, len(EVIDENCE))[:count]
    return pd.DataFrame(rows, histories.place_ids(found.place[0, :count]), list(EVIDENCE))


def counts(table, name):
    return np.expm1(table[name].astype(float)).round(3).loc[lambda values: values > 0].to_dict()


def dataset_of(places, **settings):
    model, histories = history(places, **settings)
    return Dataset(model.builder, histories, histories.samples("train"), CPU)


def test_visits_and_moves_are_counted():
    table = evidence("ABACABDA")
    assert counts(table, "visits") == {"A": 4, "B": 2, "C": 1, "D": 1}
    assert counts(table, "after here") == {"B": 2, "C": 1}
    assert counts(table, "before here").keys() == {"B", "C", "D"}
    assert counts(table, "two after here").keys() == {"A", "D"}
    assert counts(table, "hours stayed") == {"A": 6, "B": 4, "C": 2, "D": 2}
    assert counts(table, "visits since") == {"D": 1, "B": 2, "C": 4}
    assert counts(table, "last 4 visits")["C"] == 0.5
    assert table["share: after here"]["B"] ** 2 == pytest.approx(2 / 3, abs=0.01)


def test_own_places_come_latest_first_and_then_shared_ones():
    assert list(evidence("ABCD", own_places=3).index) == ["D", "C", "B", "Q", "P"]
    assert list(evidence("ABCD", without=["others"]).index) == ["D", "C", "B", "A"]


def test_only_the_latest_visits_are_read():
    assert counts(evidence("C" * 500 + "ABAB", max_visits=4), "visits") == {"A": 2, "B": 2}


def test_only_what_three_people_share_is_kept(tmp_path):
    tables = Tables.at(tmp_path)
    places = {"place_id": [*"ABC"], "category": ["Home", "Bar", "Bar"], "train_users": [2, 3, 4]}
    tables = tables.commit(
        "places", StageRecord(digest=""), {"places": pa.table({**places, "lon": [1.0] * 3, "lat": [1.0] * 3})}
    )
    moves = {"from_place_id": [*"BC"], "to_place_id": [*"CB"], "transitions": [90, 3], "users": [2, 3]}
    tables = tables.commit("transitions", StageRecord(digest=""), {"transitions": pa.table(moves)})
    kept = {name: values.tolist() for name, values in shared_knowledge(tables).items()}
    assert (kept["place_id"], kept["category"]) == (["B", "C"], ["Bar"])
    assert (kept["move_from"], kept["move_to"], kept["move_users"]) == ([1], [0], [3])


def test_the_asker_is_not_one_of_the_others():
    assert counts(evidence("AQ"), "visitors") == {"P": 3, "Q": 4}
    assert counts(evidence("AQ"), "movers") == {"P": 3, "Q": 4}
    assert counts(evidence("QPQQ"), "visitors") == {"Q": 4}
    assert counts(evidence("QPQQ"), "movers") == {"Q": 3}


def test_a_training_target_does_not_offer_itself():
    # The user is one of P's three visitors only because of this target.
    assert dataset_of("AP").batch(np.array([0]))[1].tolist() == [UNLISTED_NEW]
    assert dataset_of("AQ").batch(np.array([0]))[1].item() > UNLISTED


def test_a_forgotten_place_is_not_a_new_one():
    outcomes = dataset_of("ABCAC", own_places=2).batch(np.arange(4))[1]
    assert outcomes.tolist() == [UNLISTED_NEW, UNLISTED_NEW, UNLISTED_OLD, UNLISTED + 1]


def test_cached_evidence_is_what_would_be_gathered_afresh():
    dataset, rows = dataset_of("ABCDEFGHIJKABQP"), np.array([12, 0, 9, 3])
    torch.testing.assert_close(CachedDataset(dataset).batch(rows), dataset.batch(rows), rtol=0, atol=0)


def test_numpy_gives_what_torch_does_and_padding_changes_nothing():
    network, dataset = history("A")[0].network.eval(), dataset_of("ABCDEFGHIJKABQP")
    together = network(on_device(dataset.build(dataset.samples)[0], CPU)).detach().numpy()
    for row, expected in enumerate(together):
        [alone] = forward(arrays, weights_of(network), dataset.build(dataset.samples[row : row + 1])[0])
        np.testing.assert_allclose(alone, expected[np.isfinite(expected)], atol=1e-4)


def test_ongoing_samples_are_posed_inside_their_stay():
    _, histories = history("AB" * 20 + "A")
    samples = with_ongoing(histories, histories.samples("train"), 0.5, seed=0)
    into_s = (samples.asked_at - histories.started[samples.current])[samples.ongoing]
    assert len(samples) == 60 and len(set(into_s)) == 20 and 0 <= into_s.min() < into_s.max() < 7200


@pytest.mark.parametrize("group", get_args(Evidence))
def test_a_group_of_evidence_matters_until_it_is_switched_off(group):
    def change(**settings):
        torch.manual_seed(0)
        model, _ = history("A", **settings)
        features, _ = dataset_of("ABQABQPA").batch(np.arange(7))
        before = model.network(features).softmax(-1)
        for values, names in ((features.evidence, EVIDENCE), (features.context, CONTEXT)):
            values[..., [group in groups.split() for groups in names.values()]] += 1
        return (model.network(features).softmax(-1) - before).abs().max().item()

    assert change() > 1e-4
    assert change(without=[group]) == 0
