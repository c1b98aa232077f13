"""What one worker learns from."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from ...core.schemas import MIN_SHARED
from ...core.splits import TEST, TRAIN, VALIDATION
from ...learning.choices import Choices
from ...learning.job import Job, Worker
from ...learning.metrics import validation_sample
from .flows import Flows
from .regions import Regions
from .samples import COLUMNS, History, Trips, latest_training


@dataclass
class Dataset:
    job: Job
    worker: Worker
    regions: Regions
    flows: Flows
    choices: Choices = field(default_factory=Choices)
    is_refit: bool = False  # then the model has been trained, and nothing is held out

    def for_refit(self) -> "Dataset":
        return replace(self, flows=self.flows.merged(), is_refit=True)

    @cached_property
    def recent(self) -> str:
        """A filter for the trips that a model with `max_trips` may read."""
        return latest_training(self.job.tables, self.worker, self.job.model.max_trips)  # type: ignore[attr-defined]

    def shared_pairs(self) -> np.ndarray:
        """[origins, destinations]: whether a model may have a term for the pair alone."""
        if not self.job.tables.has_people:
            return self.flows.totals[TRAIN].pairs >= MIN_SHARED
        learned = f"split != '{TEST}'" if self.is_refit else f"split = '{TRAIN}'"
        pairs = self.job.tables.query(
            f"""SELECT origin_id, destination_id FROM trips WHERE {learned} AND {self.worker.own_rows}
                GROUP BY 1, 2 HAVING count(DISTINCT user_id) >= {MIN_SHARED}"""
        )
        shared = np.zeros((len(self.regions) + 1,) * 2, bool)  # the last of each is anywhere else
        shared[self.regions.number(pairs["origin_id"]), self.regions.number(pairs["destination_id"])] = True
        return self.worker.total(shared[:-1, :-1]) > 0

    def histories(self, everyone: bool = False) -> tuple[History, Trips, History]:
        """The training trips; a sample of validation trips between regions, and the history of those."""
        where = f"{self.recent} AND split != '{TEST}'" + ("" if everyone else f" AND {self.worker.own_rows}")
        rows = self.job.tables.read("trips", COLUMNS, where)
        trips, size = Trips.of(rows, self.regions, self.job.timezone), len(self.regions)
        held_out = np.asarray(pc.equal(rows["split"], VALIDATION)) & (not self.is_refit)
        drawn = validation_sample(trips.started_s, self.flows.totals[VALIDATION].sent.sum())
        sampled = held_out & trips.between_regions(size) & drawn
        return History(trips[~held_out], size), trips[sampled], History(trips, size)


def validation_record(log_likelihood: float, trips: float, worker: Worker) -> dict[str, float]:
    total, count = worker.total([log_likelihood, trips])
    return {"score": total / count, "validation_log_loss": -total / count}
