"""A question that the product answers. Generic code is handed a Task, and never asks which one it is."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol

from ..errors import MobilityError
from .schemas import QUALITY, Table

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    import pyarrow as pa

    from ..learning.job import Job, Result, Worker
    from ..learning.settings import ModelSettings
    from ..prepare.settings import Preparation
    from ..report.parts import Content, ReportInputs
    from ..study.variants import StudyDesign, Variant
    from .stage import Stage
    from .tables import Tables


class Training(Protocol):
    """A task's module `train`."""

    def plan(self, job: Job) -> Any:
        """On the driver, once: check that there is enough data, and fit what all workers share."""

    def train(self, job: Job, plan: Any, worker: Worker, out: Path) -> Result:
        """On each worker: write its rows to out/tables/NAME/RANK.parquet; the first also writes out/model."""

    def validation_rows(self, tables: Tables) -> Iterator[Any]:
        """What `Predictor.score_validation` takes, a bounded part at a time: a table, or several by name."""


class Predictor(Protocol):
    """A task's class `predictor.Predictor`, built from a model's folder."""

    OUTPUT: Mapping[str, str]  # column to MLflow type
    libraries: Sequence[str]  # what it needs beyond those that every model does

    def predict(self, rows: pd.DataFrame, top: int = 5, as_of: object = None) -> pd.DataFrame: ...

    def example(self) -> pd.DataFrame:
        """A synthetic input."""

    def score_validation(self, rows: Any) -> tuple[float, float]:
        """The sum of the validation score (higher is better) and the number of targets.

        Later releases call this on stored models, so what it takes may only grow.
        """


class Targets(Protocol):
    """A task's module `targets`, which reads its per-target results: rows of `predictions`."""

    SCORED: Sequence[str]  # the columns that `scores` reads

    def scores(self, rows: pa.Table) -> dict[str, np.ndarray]:
        """Each row's value of the metrics that are plain means, the headline among them. NaN does not count."""


@dataclass(frozen=True)
class Headline:
    """The metric that leads reports and studies."""

    metric: str
    meaning: str  # completes "The model ..."
    group_column: str  # of `predictions`; intervals take only these groups to be independent
    group_name: str
    chosen_by: str  # the validation metric that studies show
    is_error: bool = False  # in trips, and the lower the better; else a share of the targets


@dataclass(frozen=True)
class Task:
    """Light to import: its modules, such as `settings`, `train`, `predictor` and `report`, load when used."""

    name: str
    package: str
    title: str
    inputs: tuple[str, ...]  # the keys of `input` that can be its main one
    stages: Callable[[Preparation], list[Stage]]
    split_table: str  # the one whose stage made the periods and places, and recorded the facts about them
    headline: Headline
    papers_models: tuple[str, ...]  # what the study `compare` trains
    # Tables of training and scoring that name people. Erasure takes a person's rows from these, and any other whole.
    personal: tuple[Table, ...] = ()
    baselines: tuple[str, ...] = ()  # scored beside every model, and never trained
    sweep: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # a setting and its values
    # By model: a label and the settings that it changes. Other models leave out each value of `without` in turn.
    ablations: Mapping[str, Mapping[str, dict[str, Any]]] = field(default_factory=dict)
    studies: Mapping[str, Callable[[StudyDesign], Iterator[Variant]]] = field(default_factory=dict)  # further ones
    # Its module `comparison` has `scores_on_shared(tables, new, old)`, for models whose places differ.
    compares_on_shared: bool = False

    def tables(self, settings: Preparation) -> list[Table]:
        """Those that `prepare` writes, and those of training and scoring that name people."""
        return [QUALITY, *(table for stage in self.stages(settings) for table in stage.writes), *self.personal]

    def module(self, name: str) -> ModuleType:
        return import_module(f"{self.package}.{name}")

    @property
    def default_model(self) -> str:
        return self.module("settings").DEFAULT_MODEL

    def settings_class(self, model: str) -> type[ModelSettings]:
        return self.module("settings").settings_class(model)

    @property
    def training(self) -> Training:
        return self.module("train")

    @property
    def targets(self) -> Targets:
        return self.module("targets")

    def outside(self, command: str) -> ModuleType:
        """Its protocol for models that run elsewhere: `questions`, the layout `GUESSES` and `score_guesses`."""
        if not find_spec(f"{self.package}.outside"):
            raise MobilityError(
                f"`mobility {command}` is for models that run elsewhere, and the {self.name} task has no protocol for "
                "those. Its own per-target results are in the table `predictions`."
            )
        return self.module("outside")

    def predictor(self, folder: Path) -> Predictor:
        return self.module("predictor").Predictor(folder)

    def report_content(self, inputs: ReportInputs) -> Content:
        return self.module("report").content(inputs)
