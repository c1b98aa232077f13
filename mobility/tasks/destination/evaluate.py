"""Scores forecasts of single trips, in sums that add up over parts and workers."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ...core.geometry import distance_m
from ...core.jit import cached_njit
from ...learning.job import Worker
from ...learning.metrics import Ranks, check_scores
from ...sources.values import to_numpy
from .forecaster import Forecaster
from .regions import Regions
from .samples import History, Trips

KS = (1, *range(5, 51, 5))
_ERROR_BIN_M, _ERROR_BINS = 10, 100_000


@dataclass(frozen=True)
class Outcomes:
    ranks: Ranks
    log_probability: np.ndarray  # of the true region; NaN if the trip ended in none
    top: np.ndarray  # the first guess
    top_probability: np.ndarray


@cached_njit
def _rank(scores: np.ndarray, row: np.ndarray, truth: np.ndarray, lots: np.ndarray) -> np.ndarray:
    """[3, trips]: the truth's best rank, its ties, and the first guess, drawn by lot among equals.

    As `Ranks.of`, without a copy of the scores for each trip that shares them. `row` is sorted.
    """
    found = np.zeros((3, len(row)), np.int64)
    leaders = np.empty(0, np.int64)
    for trip in range(len(row)):
        line = scores[row[trip]]
        if trip == 0 or row[trip] != row[trip - 1]:
            leaders = np.flatnonzero(line == line[np.argmax(line)])
        above, equal = 0, 0
        if truth[trip] < len(line) and line[truth[trip]] > -np.inf:
            own = line[truth[trip]]
            for region in range(len(line)):
                above += line[region] > own
                equal += line[region] == own
        found[0, trip], found[1, trip] = above + 1, equal
        found[2, trip] = leaders[lots[trip] % len(leaders)] if len(leaders) else 0
    return found


def evaluate(model: Forecaster, trips: Trips, history: History) -> Outcomes:
    found, logs = np.empty((3, len(trips)), np.int64), np.empty((2, len(trips)), np.float32)
    for rows, row, scores in model.forecasts(trips, history):
        truth = trips.destination[rows]
        found[:, rows] = _rank(scores, row, truth, trips.started_s[rows])
        own = np.where(truth < scores.shape[1], scores[row, truth % scores.shape[1]], np.nan)
        logs[:, rows] = own, scores[row, found[2, rows]]
    check_scores(logs[1])
    return Outcomes(Ranks(found[0], found[1]), logs[0], found[2], np.exp(logs[1]))


def errors_m(outcomes: Outcomes, trips: Trips, rows: pa.Table, regions: Regions) -> np.ndarray:
    """From the centre of the first guess to where the trip ended, or to the centre of its zone."""
    ends = []
    for axis, centres in (("lon", regions.lon), ("lat", regions.lat)):
        exact = to_numpy(rows[f"destination_{axis}"])
        ends.append(np.where(np.isnan(exact), np.append(centres, np.nan)[trips.destination], exact))
    return distance_m(regions.lon[outcomes.top], regions.lat[outcomes.top], *ends)


@dataclass
class MetricSums:
    """One model on one period. The paper's figures cover the trips with both ends in regions."""

    counts: np.ndarray = field(default_factory=lambda: np.zeros(2))  # between regions; all
    hits: np.ndarray = field(default_factory=lambda: np.zeros((2, len(KS))))
    loss: float = 0.0
    errors: np.ndarray = field(default_factory=lambda: np.zeros(_ERROR_BINS))

    def add(self, outcomes: Outcomes, error_m: np.ndarray, between: np.ndarray) -> None:
        self.counts += between.sum(), len(between)
        for column, k in enumerate(KS):
            # A truth ranked below k scores nothing, and most are.
            near = np.flatnonzero(outcomes.ranks.best <= k)
            hits = Ranks(outcomes.ranks.best[near], outcomes.ranks.ties[near]).hits(k)
            self.hits[:, column] += hits[between[near]].sum(), hits.sum()
        self.loss -= outcomes.log_probability[between].sum(dtype=np.float64)
        bins = np.minimum(np.round(error_m[between & ~np.isnan(error_m)] / _ERROR_BIN_M), _ERROR_BINS - 1)
        self.errors += np.bincount(bins.astype(int), minlength=_ERROR_BINS)

    def metrics(self, worker: Worker) -> dict[str, float]:
        counts, hits, loss, errors = map(worker.total, (self.counts, self.hits, self.loss, self.errors))
        if not counts[0]:
            return {}
        between, every = (hits / counts[:, None]).tolist()
        metrics = {f"pre@{k}": share for k, share in zip(KS, between, strict=True)}
        metrics["log_loss"] = float(loss / counts[0])
        if errors.any():
            metrics["median_error_m"] = float(_ERROR_BIN_M * np.searchsorted(np.cumsum(errors), errors.sum() / 2))
        return metrics | {f"all_trips_pre@{k}": share for k, share in zip(KS, every, strict=True)}


def prediction_rows(
    name: str,
    outcomes: Outcomes,
    error_m: np.ndarray,
    between: np.ndarray,
    rows: pa.Table,
    regions: Regions,
    extras: list[str],
) -> pa.Table:
    missed = outcomes.ranks.ties == 0
    return pa.table(
        {
            **{column: rows[column] for column in ("started_at", "origin_id", "destination_id")},
            "between_regions": between,
            "model": pa.repeat(name, len(rows)),
            "rank": pa.array(outcomes.ranks.best, mask=missed),
            "ties": outcomes.ranks.ties,
            "probability": np.nan_to_num(np.exp(outcomes.log_probability)),
            "top_region_id": pa.array(regions.ids, pa.string()).take(outcomes.top),
            "top_probability": outcomes.top_probability,
            "error_m": pa.array(error_m.astype(np.float32), from_pandas=True),
            **{column: rows[column] for column in extras},
        }
    )
