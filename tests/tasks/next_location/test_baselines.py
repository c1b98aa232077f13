import numpy as np
import pandas as pd
import pytest
import torch

import mobility
from mobility import MobilityError
from mobility.tasks.next_location.models.graph_layers import Neighbours
from mobility.tasks.next_location.samples import Histories
from mobility.tasks.next_location.settings import MODELS
from mobility.tasks.next_location.windows import Windows

BASELINES = sorted(set(MODELS) - {"habit", "remvl"})
# Place 0 leads to 1 three times and to 2 once; 2 leads nowhere.
GRAPH = {
    "place_id": np.arange(3),
    "edges": np.array([[0, 0, 1], [1, 2, 2]]),
    "edge_weight": np.array([3.0, 1, 1]),
}


@pytest.fixture(params=BASELINES)
def baseline(request, city_model):
    return city_model(f"model={request.param}", "model.width=32", "model.epochs=4")


def test_it_beats_naming_the_busiest_place_by_far(baseline, city_visits):
    busiest = city_visits.query("split == 'test'")["place_id"].value_counts(normalize=True).iloc[0]
    assert baseline.metrics["models"][baseline.model.settings.name]["acc@1"] > 2 * busiest


def test_padding_and_other_samples_do_not_change_a_score(baseline, prepared):
    histories = Histories.of_table(prepared.tables.read("visits"), prepared.config.timezone, baseline.model.places)
    windows, samples, network = (
        Windows(baseline.model, histories),
        histories.samples("train"),
        baseline.model.network,
    )
    with torch.no_grad():
        together = network(windows.batch(samples[:300]))
        for row in (0, 1, 40):
            torch.testing.assert_close(
                network(windows.batch(samples[row : row + 1]))[0], together[row], atol=1e-4, rtol=1e-4
            )


def test_a_stranger_at_an_unknown_place_gets_probabilities(baseline):
    answers = baseline.predict(
        pd.DataFrame({"user_id": ["x"], "started_at": "2030-01-01", "lon": 10.0, "lat": 50.0}), 10_000
    )
    assert answers["probability"].sum() == pytest.approx(1)


def test_neighbours_are_averaged_by_their_share_of_transitions():
    x = torch.tensor([[10.0], [20.0], [40.0]])
    assert Neighbours(GRAPH)(x).flatten().tolist() == [25, 40, 0]
    assert Neighbours(GRAPH, reverse=True)(x).flatten().tolist() == [0, 10, 15]
    assert Neighbours(GRAPH, loops=True)(x).flatten().tolist() == pytest.approx([22, 30, 40])
    rows = Neighbours(GRAPH).rows(torch.tensor([2, 1, 0]))
    assert [part.tolist() for part in rows] == [[1, 2, 2], [2, 1, 2], [1, 0.75, 0.25]]


def test_mhsa_reads_land_use_when_pois_are_given(copy_of_prepared, city, train_on):
    project = copy_of_prepared("model=mhsa", "model.epochs=1", f"input.pois={city.parent / 'data/synthetic_pois.csv'}")
    project.prepare()
    predictor = train_on(project)
    topics = predictor.model.knowledge["place_topics"]
    assert topics.shape == (len(predictor.model.places), 16) and len(np.unique(topics.argmax(1))) > 2
    visit = project.table("visits")[["user_id", "started_at", "lon", "lat"]].head(3)
    before = predictor.predict(visit)["probability"]
    predictor.model.network.topics.zero_()
    assert not np.allclose(before, predictor.predict(visit)["probability"])


def test_heads_that_do_not_divide_the_width_are_refused(city):
    with pytest.raises(MobilityError, match="heads must divide the encoder's width, 320"):
        mobility.open(city, "model=getnext", "model.heads=3")
