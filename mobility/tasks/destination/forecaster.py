"""What every destination model offers to training, evaluation and serving."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor, nn

from ...core.clock import WEEK_HOURS
from ...core.splits import TEST, TRAIN, VALIDATION
from ...learning.job import Epoch, Job, Worker
from ...learning.loop import watched_rows
from ...learning.settings import ModelSettings
from .flows import Flows
from .regions import Regions, mixtures
from .samples import COLUMNS, History, Trips, latest_training
from .slots import SLOT_OF_HOUR, by_slot

_SCORES_AT_ONCE = 2_000_000


@dataclass
class Lessons:
    """What one worker learns from."""

    job: Job
    worker: Worker
    regions: Regions
    flows: Flows

    @cached_property
    def recent(self) -> str:
        """A filter for the trips that a model with `max_trips` may read."""
        return latest_training(self.job.tables, self.worker, self.job.model.max_trips)  # type: ignore[attr-defined]

    def histories(self, everyone: bool = False) -> tuple[History, Trips, History]:
        """The training trips; a sample of validation trips between regions, and the history of those."""
        where = f"{self.recent} AND split != '{TEST}'" + ("" if everyone else f" AND {self.worker.own_rows}")
        rows = self.job.tables.read("trips", COLUMNS, where)
        trips, size = Trips.of(rows, self.regions, self.job.timezone), len(self.regions)
        held_out = np.asarray(pc.equal(rows["split"], VALIDATION))
        sampled = watched_rows(trips.started_s, self.flows.totals[VALIDATION].sent.sum())
        watched = held_out & trips.between_regions(size) & sampled
        return History(trips[~held_out], size), trips[watched], History(trips, size)


class Forecaster(nn.Module, ABC):
    """All that a served model has learned is in its `state_dict`."""

    served: ClassVar[bool] = True
    reads_history: ClassVar[bool] = False  # otherwise trips from one origin in one hour share their scores
    slot_of_hour: Tensor
    popularity: Tensor  # [hours, regions]: log shares of arrivals, for trips from nobody knows where

    def __init__(self, regions: Regions, settings: Any) -> None:
        super().__init__()
        self.regions, self.settings = regions, settings
        self.register_buffer("slot_of_hour", torch.tensor(SLOT_OF_HOUR[settings.slots]), persistent=False)
        self.register_buffer("popularity", torch.zeros(WEEK_HOURS, len(regions)))

    def learn(self, lessons: Lessons) -> list[Epoch]:
        received = lessons.flows.totals[TRAIN].received
        overall = mixtures(received.sum(axis=1) + 1)
        per_slot = mixtures(by_slot(received, "paper").T + len(overall) * overall)
        self.popularity.copy_(torch.from_numpy(np.log(per_slot[SLOT_OF_HOUR["paper"]])))
        curves = self.to(lessons.worker.device).fit(lessons)
        self.eval()
        return curves

    @abstractmethod
    def fit(self, lessons: Lessons) -> list[Epoch]: ...

    @abstractmethod
    def logits(self, trips: Trips, history: History) -> Tensor:
        """[trips, regions], for trips whose origin is a region."""

    def vectors(self) -> list[np.ndarray]:
        """Any [regions, width] vectors that it has learned."""
        return []

    def functions(self, slots: str) -> tuple[np.ndarray, np.ndarray] | None:
        """Any regional functions of its own: [functions, categories] and [regions, slots, functions]."""
        return None

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(values)).to(self.popularity.device)

    @torch.no_grad()
    def forecasts(self, trips: Trips, history: History) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """In batches: some trips' indices, the row of each, and rows of log probabilities by region."""
        question = np.arange(len(trips)) if self.reads_history else trips.origin * WEEK_HOURS + trips.hour
        order = np.argsort(question, kind="stable")
        firsts = np.flatnonzero(np.diff(question[order], prepend=-1))
        bounds, size = np.append(firsts, len(trips)), max(_SCORES_AT_ONCE // len(self.regions), 1)
        for start in range(0, len(firsts), size):
            edges = bounds[start : start + size + 1]
            asked = trips[order[edges[:-1]]]
            placed = asked.origin < len(self.regions)
            if placed.all():
                logits = self.logits(asked, history).float()
            else:
                logits = self.popularity[self.tensor(asked.hour)]
                if placed.any():
                    logits[self.tensor(placed)] = self.logits(asked[placed], history).float()
            row = np.repeat(np.arange(len(asked)), np.diff(edges))
            yield order[edges[0] : edges[-1]], row, logits.log_softmax(dim=1).cpu().numpy()

    def true_log_probabilities(self, trips: Trips, history: History) -> np.ndarray:
        """Of trips that end in a region."""
        found = np.empty(len(trips))
        for rows, row, log_probabilities in self.forecasts(trips, history):
            found[rows] = log_probabilities[row, trips.destination[rows]]
        return found


def validation_record(log_likelihood: float, trips: float, worker: Worker) -> dict[str, float]:
    total, count = worker.total([log_likelihood, trips])
    return {"score": total / count, "validation_log_loss": -total / count}


def build(settings: ModelSettings, regions: Regions) -> Forecaster:
    model: Forecaster = settings.implemented_in(__package__)(regions, settings)
    return model
