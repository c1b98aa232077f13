"""What the project, Ray and the registry need from a task. Each task's package provides both modules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from ..core.tables import Tables
    from ..learning.job import Job, Result, Worker

PACKAGES = {"next-location": "next_location", "destination": "destination"}
# The tables that training reads. The first carries the facts that `prepare` recorded.
PREPARED = {
    "next-location": ("visits", "users", "places", "transitions", "place_pois"),
    "destination": ("flows", "trips", "regions", "region_pois"),
}


class Training(Protocol):
    """The module `training`."""

    def plan(self, job: Job) -> Any:
        """On the driver, once: check that there is enough data, and fit what all workers share."""

    def train(self, job: Job, plan: Any, worker: Worker, out: Path) -> Result:
        """On each worker: write its rows to out/tables/NAME/RANK.parquet; the first also writes out/model."""

    def validation_rows(self, tables: Tables) -> Iterator[pa.Table]:
        """What `Predictor.score_validation` takes, a bounded part at a time."""


class Predictor(Protocol):
    """The class `predictor.Predictor`, built from a model's folder."""

    INPUT: Mapping[str, str]  # column to MLflow type; none but `started_at` is declared as required
    OUTPUT: Mapping[str, str]

    def predict(self, rows: pd.DataFrame, top: int = 5) -> pd.DataFrame: ...

    def example(self) -> pd.DataFrame:
        """A synthetic input."""

    def score_validation(self, rows: pa.Table) -> tuple[float, float]:
        """The sum of the validation score (higher is better) and the number of targets.

        Later releases call this on stored models, so what it takes may only grow.
        """


def training_of(task: str) -> Training:
    return import_module(f".{PACKAGES[task]}.train", __package__)


def load_predictor(folder: Path) -> Predictor:
    from ..serving.stored import Card

    module = import_module(f".{PACKAGES[Card.load(folder).task]}.predictor", __package__)
    predictor: Predictor = module.Predictor(folder)
    return predictor
