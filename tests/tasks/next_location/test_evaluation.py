from functools import partial

import numpy as np
import pandas as pd
import pytest

import mobility
from mobility.learning.job import Worker
from mobility.tasks.next_location import evaluate as evaluation
from mobility.tasks.next_location import forecaster
from mobility.tasks.next_location.models.markov import markov, recent_markov
from mobility.tasks.next_location.samples import Histories

PERIODS = [("u1", "train", "PQPQ"), ("u1", "validation", "P"), ("u1", "test", "QZPQ"), ("u2", "test", "PQ")]


@pytest.fixture(scope="module")
def project(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("given")
    rows = [(user, split, place) for user, split, places in PERIODS for place in places]
    visits = pd.DataFrame(rows, columns=["user_id", "split", "place_id"])
    visits.assign(started_at=pd.date_range("2024-01-01", periods=len(rows), freq="6h")).to_csv(folder / "v.csv")
    config = {"name": "given", "timezone": "UTC", "workspace": folder, "input": {"visits": folder / "v.csv"}}
    project = mobility.open(config, "model=remvl", "model.width=8", "model.epochs=1", "ray.workers=0")
    project.metrics = project.run()
    return project


def test_every_target_counts_and_an_unseen_place_is_a_miss(project):
    assert project.metrics["test_samples"] == 5
    assert project.metrics["shares"] == {"new_place": 0.2, "new_user": 0.2, "same_place": 0, "new_to_user": 0.4}
    rows = project.table("predictions").query("model == 'remvl'")
    assert rows["place_id"].tolist() == list("QZPQQ")
    assert rows["rank"].isna().tolist() == [False, True, False, False, False]
    assert project.metrics["models"]["remvl"]["acc@10"] == 0.8


def test_markov_has_no_back_off(project):
    # Only Q after P, twice, was seen of u1 in training.
    assert project.metrics["models"]["markov"]["acc@10"] == project.metrics["models"]["markov"]["mrr"] == 0.4


def test_recent_markov_weighs_by_age_and_by_the_current_place(project):
    histories = Histories.of_table(project.tables.read("visits"), "UTC", pd.Index(["P", "Q"]))
    scores = recent_markov(histories)(histories.samples("validation"))
    quarter_day = 0.5 ** (1 / 56)
    p, q = 0.02 * quarter_day**3 + 1.02 * quarter_day, 0.02 * quarter_day**2 + 0.02
    assert scores.places[0, :2].tolist() == [0, 1]
    np.testing.assert_allclose(scores.probability[0, :2], np.array([p, q]) / (p + q))


@pytest.mark.parametrize("size", [1, 2, 3, 512])
def test_the_score_does_not_depend_on_the_batch_size(project, monkeypatch, size):
    monkeypatch.setattr(evaluation, "in_batches", partial(forecaster.in_batches, size=size))
    histories = Histories.of_table(project.tables.read("visits"), "UTC", pd.Index(["P", "Q"]))
    outcomes = evaluation.evaluate(markov(histories), histories, histories.samples("test"))
    assert outcomes.ranks.hits(1).tolist() == [1, 0, 0, 1, 0]
    assert evaluation.summarise(outcomes, Worker())["acc@1"] == 0.4
