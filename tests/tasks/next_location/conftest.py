"""Models trained on the synthetic city, without Ray or MLflow."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

import mobility
from mobility.learning.job import Job, Worker
from mobility.tasks.next_location import train as training
from mobility.tasks.next_location.predictor import Predictor
from mobility.tasks.next_location.samples import Histories


@pytest.fixture(scope="session")
def train_on(tmp_path_factory):
    """Trains a project's model on its tables. The predictor also carries its `folder` and `metrics`."""

    def train(project):
        config, out = project.config, tmp_path_factory.mktemp("trained")
        job = Job(project.tables, config.model, config.timezone, config.seed, out / "cache")
        result = training.train(job, training.plan(job), Worker(device=torch.device("cpu")), out)
        predictor = Predictor(out / "model")
        predictor.folder, predictor.metrics = out / "model", result.metrics
        return predictor

    return train


@pytest.fixture(scope="session")
def city_model(prepared, city, train_on):
    """The predictor that some overrides give, trained once."""
    return cache(lambda *overrides: train_on(mobility.open(city, *overrides)))


@pytest.fixture(scope="session")
def city_visits(prepared):
    return prepared.table("visits")


@pytest.fixture(scope="session")
def as_evaluated():
    """A frame of each candidate's probability, for the visits after (user_id, position) pairs."""

    def probabilities(predictor, tables, moments):
        histories = Histories.of_table(tables.read("visits"), predictor.card.timezone, predictor.model.places)
        keys = pd.MultiIndex.from_frame(histories.table.select(["user_id", "position"]).to_pandas())
        samples = histories.samples("test")
        samples = samples[np.flatnonzero(keys[samples.current].isin(moments))]
        assert len(samples) == len(moments)
        scores = predictor.model.scorer(histories)(samples)
        row, column = np.nonzero(scores.places >= 0)
        index = [
            histories.user_ids[histories.user[samples.current[row]]],
            histories.place_ids(scores.places[row, column]),
        ]
        return pd.Series(scores.probability[row, column], index).sort_index()

    return probabilities
