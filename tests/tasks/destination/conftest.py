"""The synthetic city's taxi trips, prepared once, and models trained on them without Ray or MLflow."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pandas as pd
import pytest

from mobility.learning.job import Job, Worker
from mobility.tasks.destination import train as training
from mobility.tasks.destination.predictor import Predictor
from mobility.tasks.destination.settings import settings_class

SMALL = {
    "flow": {"epochs": 6, "draws": 10_000, "width": 16},
    "tprm": {"epochs": 5},
    "linear": {"epochs": 3},
    "random-forest": {"trees": 4},
}


@dataclass
class Trained:
    job: Job
    out: Path
    metrics: dict

    def table(self, name):
        return pd.read_parquet(self.out / "tables" / name)

    def predictor(self):
        return Predictor(self.out / "model")


@pytest.fixture(scope="session")
def train_on(tmp_path_factory):
    def train(project, name, **changes):
        settings = settings_class(name)(name=name, **{"functions": 6, **SMALL.get(name, {}), **changes})
        out = tmp_path_factory.mktemp("trained")
        job = Job(project.tables, settings, project.config.timezone, 0, out)
        return Trained(job, out, training.train(job, training.plan(job), Worker(), out).metrics)

    return train


@pytest.fixture(scope="session")
def trained(taxis, train_on):
    """Each model with small settings, trained once."""
    return cache(lambda name, **changes: train_on(taxis, name, **changes))
