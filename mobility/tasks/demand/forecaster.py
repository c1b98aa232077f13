"""What every demand model is, and what it is set up with."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ...core.clock import DAY_S
from ...serving.stored import load_arrays, save_arrays
from .calendar import Calendar
from .distribution import Forecast
from .history import History, Questions
from .known_ahead import Covariate

if TYPE_CHECKING:
    from ...learning.job import Epoch
    from .dataset import Dataset

MEMORY_S = 53 * 7 * DAY_S  # a stored model reads no further back; by then every decay has left under 3%
_FILE = "demand.json"


@dataclass(frozen=True)
class Problem:
    """What is forecast, and all that the training period settles before a model sees it."""

    step_s: int
    horizon: int
    columns: list[str]  # of `counts`: departures and perhaps arrivals, or trips
    covariates: list[Covariate]
    most_regions: int | None
    calendar: Calendar
    regions: np.ndarray  # the ids that a model may keep something about
    trips_per_step: np.ndarray  # by region, from and to it

    @property
    def of_pairs(self) -> bool:
        return "trips" in self.columns

    def save(self, folder: Path) -> None:
        values = asdict(self)
        save_arrays(folder, {**values.pop("calendar"), **{n: values.pop(n) for n in ("regions", "trips_per_step")}})
        (folder / _FILE).write_text(json.dumps(values, indent=2))

    @classmethod
    def load(cls, folder: Path) -> Self:
        values, arrays = json.loads((folder / _FILE).read_text()), load_arrays(folder)
        values["covariates"] = [Covariate(**each) for each in values["covariates"]]
        calendar = Calendar(arrays.pop("holidays"), arrays.pop("weekend"))
        return cls(**(values | arrays), calendar=calendar)


class Forecaster(ABC):
    def __init__(self, problem: Problem, settings: Any) -> None:
        self.problem, self.settings = problem, settings
        self.weights: dict[str, np.ndarray] = {}

    def train_on(self, dataset: Dataset) -> list[Epoch]:
        """Set `weights`, and return the curves."""
        raise NotImplementedError

    @abstractmethod
    def given(self, history: History) -> Callable[[Questions], Forecast]:
        """What answers questions about these series. Its arrays are flat."""
