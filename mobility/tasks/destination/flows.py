"""The `flows` table as arrays: one worker's own counts, and the totals of all workers."""

from dataclasses import astuple, dataclass

import numpy as np
from scipy import sparse

from ...core.clock import WEEK_HOURS
from ...core.splits import TEST, TRAIN, VALIDATION
from ...learning.job import Job, Worker
from .regions import Regions


@dataclass(frozen=True)
class Totals:
    """One period's trips. `departures` and `arrivals` count those to and from anywhere."""

    departures: np.ndarray  # [regions, hours of the week]
    arrivals: np.ndarray  # the same, by the hour in which the trip began
    observed_hours: np.ndarray  # [hours of the week]: how long the period holds of each
    # Trips between regions alone:
    sent: np.ndarray  # [regions, hours]
    received: np.ndarray  # [regions, hours]
    pairs: np.ndarray  # [origins, destinations]


@dataclass(frozen=True)
class Flows:
    """Own trips between regions are [origin * 168 + hour of the week, destination]."""

    train: sparse.csr_array
    validation: sparse.csr_array
    totals: dict[str, Totals]

    @classmethod
    def read(cls, job: Job, regions: Regions, worker: Worker) -> "Flows":
        observed, size = job.tables.facts("flows")["watched_hours"], len(regions)
        own, totals = {}, {}
        for period in (TRAIN, VALIDATION, TEST):
            trips = _read(job, regions, f"{worker.own_rows} AND split = '{period}'")
            # Rows are added up by hour and by origin; the last origin and destination are "other".
            row = np.arange(trips.shape[0])
            by_hour, by_origin = (
                sparse.csr_array((np.ones(len(row)), (group, row))) for group in (row % WEEK_HOURS, row // WEEK_HOURS)
            )
            inside = row < size * WEEK_HOURS
            totals[period] = Totals(
                departures=worker.total((trips @ np.ones(size + 1)).reshape(-1, WEEK_HOURS)[:size]),
                arrivals=worker.total((by_hour @ trips).toarray().T[:size]),
                observed_hours=np.array(observed[period]),
                sent=worker.total((trips @ (np.arange(size + 1) < size).astype(float)).reshape(-1, WEEK_HOURS)[:size]),
                received=worker.total(((by_hour * inside) @ trips).toarray().T[:size]),
                pairs=worker.total((by_origin @ trips).toarray()[:size, :size]),
            )
            own[period] = trips[: size * WEEK_HOURS, :size]
        return cls(own[TRAIN], own[VALIDATION], totals)

    def merged(self) -> "Flows":
        """With the validation trips among the training trips too."""
        both = Totals(*map(np.add, astuple(self.totals[TRAIN]), astuple(self.totals[VALIDATION])))
        return Flows(self.train + self.validation, self.validation, {**self.totals, TRAIN: both})


def _read(job: Job, regions: Regions, where: str) -> sparse.csr_array:
    rows, destinations, trips = ([np.empty(0, kind)] for kind in (np.int32, np.int32, np.float32))
    for flows in job.tables.scan("flows", ["origin_id", "hour_of_week", "destination_id", "trips"], where):
        rows.append(regions.number(flows["origin_id"]) * WEEK_HOURS + np.asarray(flows["hour_of_week"]))
        destinations.append(regions.number(flows["destination_id"]))
        trips.append(np.asarray(flows["trips"]).astype(np.float32))
    cells, places = (np.concatenate(rows), np.concatenate(destinations)), len(regions) + 1
    return sparse.csr_array((np.concatenate(trips), cells), (places * WEEK_HOURS, places))
