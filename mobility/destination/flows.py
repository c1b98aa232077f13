"""The `flows` table as arrays: one worker's own counts, and the totals of all workers."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..clock import WEEK_HOURS
from ..learning.job import Job, Worker
from ..splits import TEST, TRAIN, VALIDATION
from .regions import Regions


@dataclass(frozen=True)
class Totals:
    """One period's trips. `departures` and `arrivals` count those to and from anywhere."""

    departures: np.ndarray  # [regions, hours of the week]
    arrivals: np.ndarray  # the same, by the hour in which the trip began
    watched_hours: np.ndarray  # [hours of the week]: how long the period holds of each
    # Trips between regions alone:
    sent: np.ndarray  # [regions, hours]
    received: np.ndarray  # [regions, hours]
    pairs: np.ndarray  # [origins, destinations]


@dataclass(frozen=True)
class Flows:
    """Own trips between regions are [origin * 168 + hour of the week, destination]."""

    train: sparse.csr_array
    recent: sparse.csr_array  # the same, with older trips counting less
    validation: sparse.csr_array
    totals: dict[str, Totals]

    @classmethod
    def read(cls, job: Job, regions: Regions, worker: Worker) -> "Flows":
        watched, size = job.tables.facts("flows")["watched_hours"], len(regions)
        own, totals = {}, {}
        for period in (TRAIN, VALIDATION, TEST):
            own[period] = _read(job, regions, f"{worker.own_rows} AND split = '{period}'")
            trips = own[period][0]
            # Rows are added up by hour and by origin; the last origin and destination are "other".
            row = np.arange(trips.shape[0])
            by_hour, by_origin = (
                sparse.csr_array((np.ones(len(row)), (group, row)))
                for group in (row % WEEK_HOURS, row // WEEK_HOURS)
            )
            inside = row < size * WEEK_HOURS
            totals[period] = Totals(
                departures=worker.total((trips @ np.ones(size + 1)).reshape(-1, WEEK_HOURS)[:size]),
                arrivals=worker.total((by_hour @ trips).toarray().T[:size]),
                watched_hours=np.array(watched[period]),
                sent=worker.total(
                    (trips @ (np.arange(size + 1) < size).astype(float)).reshape(-1, WEEK_HOURS)[:size]
                ),
                received=worker.total(((by_hour * inside) @ trips).toarray().T[:size]),
                pairs=worker.total((by_origin @ trips).toarray()[:size, :size]),
            )
        between = (counts[: size * WEEK_HOURS, :size] for counts in (*own[TRAIN], own[VALIDATION][0]))
        return cls(*between, totals)  # type: ignore[call-arg]


def _read(job: Job, regions: Regions, where: str) -> tuple[sparse.csr_array, sparse.csr_array]:
    rows, destinations = [np.empty(0, np.int32)], [np.empty(0, np.int32)]
    weights = {name: [np.empty(0, np.float32)] for name in ("trips", "recent_trips")}
    for flows in job.tables.scan("flows", ["origin_id", "hour_of_week", "destination_id", *weights], where):
        rows.append(regions.number(flows["origin_id"]) * WEEK_HOURS + np.asarray(flows["hour_of_week"]))
        destinations.append(regions.number(flows["destination_id"]))
        for name, parts in weights.items():
            parts.append(np.asarray(flows[name]).astype(np.float32))
    cells, shape = (
        (np.concatenate(rows), np.concatenate(destinations)),
        ((len(regions) + 1) * WEEK_HOURS, len(regions) + 1),
    )
    trips, recent = (sparse.csr_array((np.concatenate(parts), cells), shape) for parts in weights.values())
    return trips, recent
