"""habit's candidates and evidence, on histories small enough to count by hand."""

from typing import get_args

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from mobility.core.geometry import distance_m
from mobility.core.manifest import StageRecord
from mobility.core.schemas import VISITS
from mobility.core.tables import Tables
from mobility.learning.checkpoint import weights_of
from mobility.serving import arrays
from mobility.tasks.next_location.models.habit.dataset import CachedDataset, Dataset, on_device, with_ongoing
from mobility.tasks.next_location.models.habit.features import CONTEXT, EVIDENCE
from mobility.tasks.next_location.models.habit.leaving import chances_gone, levels_of, quantiles_s
from mobility.tasks.next_location.models.habit.network import UNLISTED, UNLISTED_NEW, UNLISTED_OLD, forward
from mobility.tasks.next_location.models.habit.population import population_of, shared_knowledge
from mobility.tasks.next_location.models.habit.stay_counts import EDGES_S, INTERVALS, STAY_CONTEXT, STAY_COUNTS
from mobility.tasks.next_location.models.habit.training import TrainableHabit
from mobility.tasks.next_location.samples import Histories
from mobility.tasks.next_location.settings import Evidence, HabitSettings

# Three people visit P and five Q; three go from Q to P, and four stay at Q.
KNOWLEDGE = {
    "place_id": np.array(["P", "Q"], object),
    "place_lon": np.array([8.5, 8.5]),
    "place_lat": np.array([47.80, 47.81]),
    "place_users": np.array([3, 5]),
    "place_pois": np.array([np.nan, np.nan]),
    "place_category": np.array([0, -1]),
    "category": np.array(["Cafe"], object),
    "move_from": np.array([1, 1]),
    "move_to": np.array([1, 0]),
    "move_users": np.array([4, 3]),
    "have_ends": np.array([True]),
    "from_fixes": np.array([True]),
}
CPU = torch.device("cpu")


def history(places, is_open=False, knowledge=KNOWLEDGE, **settings):
    """A model, and one user's training visits: a letter each, daily from Monday noon, two hours long."""
    model = TrainableHabit(knowledge, HabitSettings(name="habit", **settings))
    started = pd.date_range("2024-01-01 12:00", periods=len(places), tz="UTC")
    visits = pd.DataFrame(
        {"place_id": list(places), "started_at": started, "finished_at": started + pd.Timedelta("2h")}
    )
    visits["last_seen_at"] = visits["finished_at"].where(np.broadcast_to(is_open, len(visits)))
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

    # On the map, the place that two people visit cannot be told from one that no one does.
    public = {"place_id": [*"ABZ"], "lon": [2.0] * 3, "lat": [2.0] * 3, "pois": [4.0, 1.0, 4.0]}
    kept = shared_knowledge(tables.commit("POIs", StageRecord(digest=""), {"public_places": pa.table(public)}))
    places = pd.DataFrame({name: values for name, values in kept.items() if "place_" in name}).set_index("place_id")
    assert places["place_users"].to_dict() == {"A": 0, "B": 3, "C": 4, "Z": 0}
    assert places.loc["A"].tolist() == places.loc["Z"].tolist()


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


def stay_evidence(places, so_far="0h", **options):
    """A row per interval, by its start in minutes, during the last of the visits."""
    model, histories = history(places, **options)
    now = np.array([len(places) - 1])
    samples = histories.samples_at(now, histories.started[now] + pd.Timedelta(so_far).seconds, np.array([-1]), True)
    stays = model.builder.build_stays(model.builder.read(histories), samples, np.array([INTERVALS]))
    return pd.DataFrame(stays.evidence, EDGES_S[:-1] // 60, list(STAY_COUNTS))


def intervals_with(table, name):
    return table.index[table[name] > 1e-6].tolist()


def test_earlier_stays_are_laid_over_what_remains_of_this_one():
    assert intervals_with(stay_evidence("ABABA"), "left: here, as long") == [120]
    later = stay_evidence("ABABA", so_far="90min")
    assert intervals_with(later, "left: here, as long") == intervals_with(later, "left: here at this time") == [30]
    assert intervals_with(later, "still: here, as long") == [0, 10, 20, 30]
    assert intervals_with(later, "leaving rate: here, on such a day")[:3] == [10, 20, 30]
    assert intervals_with(stay_evidence("ABABA", so_far="3h"), "still: here, as long") == []
    assert intervals_with(stay_evidence("BBBBA"), "still: here, as long") == []


def test_a_weekly_rate_is_of_departures_per_hour_present():
    table = stay_evidence("ABBBBBBA")
    weight = 1 / (1 + 7 / 14)
    assert table["leaving rate: here, on this weekday"][120] ** 2 == pytest.approx(weight / (weight / 4 + 0.3))
    assert np.expm1(table["hours: here, on this weekday"][[0, 60, 180]]).tolist() == pytest.approx([weight, weight, 0])


def test_an_open_stay_is_evidence_of_staying_and_not_of_leaving():
    table = stay_evidence("ABABA", is_open=True)
    assert not table.filter(regex="^(left|leaving)").any(axis=None)
    assert intervals_with(table, "still: here, as long")[-1] == 120


def test_an_open_stay_is_learned_as_censored():
    _, _, stays, left = dataset_of("ABC", is_open=[False, True, False]).build(history("ABC")[1].samples("train"))
    before = list(EDGES_S).index(7200)
    assert np.bincount(stays.sample).tolist() == [before + 1, before]
    assert np.flatnonzero(left).tolist() == [before]


def test_a_constant_chance_of_leaving_gives_an_exponential_distribution():
    chance = 1 - np.exp(-np.diff(EDGES_S) / 20_000)
    gone, levels = chances_gone(np.log(chance / (1 - chance) + 1e-300)), np.array([0.1, 0.5, 0.9])
    [seconds] = quantiles_s(gone, levels)
    np.testing.assert_allclose(seconds, -20_000 * np.log(1 - levels), rtol=0.01)
    np.testing.assert_allclose(levels_of(gone.repeat(3, axis=0), seconds), levels)
    assert quantiles_s(chances_gone(np.full(INTERVALS, -30.0)), levels).tolist() == [[EDGES_S[-1]] * 3]


def test_the_places_of_most_attraction_per_metre_are_found_among_thousands():
    random, count = np.random.default_rng(0), 5000
    users = np.where(np.arange(count) % 2, (3 * random.pareto(1.2, count)).astype(int) + 3, 0)
    knowledge = KNOWLEDGE | {
        "place_id": np.arange(count).astype(str).astype(object),
        "place_lon": random.normal(8.5, 0.1, count),
        "place_lat": random.normal(47.65, 0.1, count),
        "place_users": users,
        "place_pois": np.where(users, np.nan, 300 * random.pareto(1, count)),
        "place_category": np.full(count, -1),
    }
    population, offered = population_of(knowledge), evidence("A", knowledge=knowledge).index[1:].astype(int)
    metres = distance_m(8.5, 47.65, knowledge["place_lon"], knowledge["place_lat"])
    assert list(offered) == list(np.argsort(-(users + population.public_draw) / (metres + 100))[:24])
    assert 0 < np.count_nonzero(users[offered]) < 24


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
        features, _, stays, _ = dataset_of("ABQABQPA").batch(np.arange(7))

        def answers():
            return torch.cat([model.network(features).softmax(-1).flatten(), model.network.leaving_odds(stays)])

        before = answers()
        inputs = features.evidence, features.context, stays.evidence, stays.context
        for values, names in zip(inputs, (EVIDENCE, CONTEXT, STAY_COUNTS, STAY_CONTEXT), strict=True):
            values[..., [group in groups.split() for groups in names.values()]] += 1
        return (answers() - before).abs().max().item()

    assert change() > 1e-4
    assert change(without=[group]) == 0
