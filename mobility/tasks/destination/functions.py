"""Regional functions: what each region is for, at each time.

One non-negative factorisation gives each function its POI categories and its times of arrival and departure,
and each region its load of each function. A region's mixture in a slot follows from which are busy then.
"""

import warnings
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from sklearn.decomposition import non_negative_factorization
from sklearn.exceptions import ConvergenceWarning

from .flows import Totals
from .regions import Regions, mixtures
from .slots import SLOT_NAMES, by_slot

TOP_CATEGORIES, _LABEL_CATEGORIES = 10, 3
UNCLEAR = "unclear"
_FEWEST_TRIPS = 30  # that start or end in a region
_LEAST_SHARE = 1 / 3  # of a region in a slot, for a function to name it
_STARTS, _UPDATES = 8, 200
_PRIOR_TRIPS = 5  # a slot, which keep a quiet region's profile from being noise
_PROFILE_WEIGHT = 0.5
_FEW_POIS = 2
_STEADY = 0.25  # of a function's mean strength is always there: an office at night is still an office
_PRESENT = 0.5  # the POI weight near a mean trip's end at which a region is said to have a category
_TINY = 1e-12


@dataclass(frozen=True)
class Functions:
    weights: np.ndarray  # [functions, categories]
    shares: np.ndarray  # [regions, slots, functions], adding up to 1
    slots: str

    @property
    def top(self) -> np.ndarray:
        """[functions, at most 10] categories, best first."""
        return np.argsort(-self.weights, axis=1, kind="stable")[:, :TOP_CATEGORIES]

    def labels(self, regions: Regions) -> list[str]:
        """The first three categories; without POIs, the slot in which it is strongest."""
        if len(regions.categories):
            return [", ".join(regions.categories[top[:_LABEL_CATEGORIES]]) for top in self.top]
        return [f"strongest {SLOT_NAMES[self.slots][slot]}" for slot in self.shares.sum(axis=0).argmax(axis=0)]

    def category_rows(self, model: str, regions: Regions) -> pa.Table:
        """The `functions` table. Without POIs a function has one row, with no category."""
        rows = []
        for function, (label, top) in enumerate(zip(self.labels(regions), self.top, strict=True)):
            ranked: list[tuple] = [
                (rank + 1, regions.categories[at], float(self.weights[function, at])) for rank, at in enumerate(top)
            ]
            rows += [(model, function, label, *entry) for entry in ranked or [(None, None, None)]]
        types = {
            "model": "string",
            "function": "int64",
            "label": "string",
            "rank": "int64",
            "category": "string",
            "weight": "double",
        }
        return pa.table(list(zip(*rows, strict=True)), schema=pa.schema(types))

    def unclear(self, regions: Regions, train: Totals) -> np.ndarray:
        """[regions, slots]: where trips are few, no function stands out, or the POIs do not bear the leader out."""
        thin = (train.arrivals + train.departures).sum(axis=1, keepdims=True) < _FEWEST_TRIPS
        fits = (_lift(self.weights, regions) >= 1) & (_lift(self.weights, regions, _LABEL_CATEGORIES) >= 0.5)
        borne_out = np.take_along_axis(fits, self.shares.argmax(axis=2), axis=1)
        return thin | ~borne_out | (self.shares.max(axis=2) < _LEAST_SHARE)

    def region_rows(self, model: str, regions: Regions, train: Totals) -> pa.Table:
        """The `region_functions` table."""
        region, slot, function = np.indices(self.shares.shape).reshape(3, -1)
        label = np.where(self.unclear(regions, train)[region, slot], -1, function) + 1
        return pa.table(
            {
                "model": pa.repeat(model, len(region)),
                "region_id": pa.array(regions.ids, pa.string()).take(region),
                "slot": slot,
                "slot_name": pa.array(SLOT_NAMES[self.slots]).take(slot),
                "function": function,
                "label": pa.array([UNCLEAR, *self.labels(regions)]).take(label),
                "share": self.shares.ravel().astype(np.float64),
            }
        )

    def coherence(self, regions: Regions) -> float:
        """The mean NPMI of the pairs in each top ten, over regions: -1 never together, 0 chance, 1 always."""
        weights = _surroundings(regions)
        present = (weights >= _PRESENT).astype(float)
        together = present.T @ present / len(present)
        first, second = (self.top[:, side].ravel() for side in np.triu_indices(self.top.shape[1], 1))
        joint, apart = together[first, second], together[first, first] * together[second, second]
        some = (joint > 0) & (joint < 1)
        npmi = np.where(joint > 0, 0.0, -1.0)
        npmi[some] = np.log(joint[some] / apart[some]) / -np.log(joint[some])
        return float(npmi.mean())


def _surroundings(regions: Regions) -> np.ndarray:
    return (regions.origin_pois + regions.destination_pois) / 2


def _lift(weights: np.ndarray, regions: Regions, top: int = TOP_CATEGORIES) -> np.ndarray:
    """[regions, functions]: the share of a region's POIs in a function's top categories, over the mean region's."""
    if not len(regions.categories):
        return np.ones((len(regions), len(weights)))
    lowest = np.sort(weights, axis=1)[:, -top:][:, :1]
    share = mixtures(_surroundings(regions)) @ np.where(weights >= lowest, np.maximum(weights, 0), 0).T
    return share / (share.mean(axis=0) + _TINY)


def find_functions(regions: Regions, train: Totals, count: int, slots: str, seed: int) -> Functions:
    weights = _surroundings(regions).astype(np.float64)
    # Soft document frequency, so that it means the same for counts of POIs and for any popularity weights.
    spread = mixtures(weights.T)
    regions_with = np.exp(-np.sum(spread * np.log(spread + _TINY), axis=1))
    words = _unit(weights * np.log((1 + len(regions)) / regions_with))
    traffic = [by_slot(counts, slots) for counts in (train.arrivals, train.departures)]
    profiles = _unit(_excess(np.hstack(traffic)))
    rows = np.hstack([words, _PROFILE_WEIGHT * profiles])
    # A small district must not lose its function to the noise of a large one, or of regions with a POI or two.
    found = weights.sum(axis=1, keepdims=True)
    sure = found / (found + _FEW_POIS) if len(regions.categories) else 1
    alike = _unit(rows) @ _unit(rows).sum(axis=0)[:, None]
    loads, parts = _factorise(rows * sure / np.sqrt(1 + alike), count, seed)
    order = np.argsort(-(loads * parts.sum(axis=1)).sum(axis=0), kind="stable")
    loads, categories = (loads * parts.sum(axis=1))[:, order], mixtures(parts[order, : len(regions.categories)])

    # Share each region's trips in each slot among its functions, by when those functions are busy elsewhere.
    # Busy at a function's hours is not enough: a park among shops lacks their POIs.
    ends, loads = traffic[0] + traffic[1], mixtures(loads * _lift(categories, regions) + _TINY)
    rhythms = np.ones((count, ends.shape[1]))
    for _ in range(_UPDATES // 10):
        rhythms = mixtures(rhythms * (loads.T @ (mixtures(ends) / (loads @ rhythms + _TINY))) + _TINY)
    shares = mixtures(loads[:, None, :] * (rhythms.T + _STEADY / ends.shape[1]))
    return Functions(categories, shares, slots)


def _excess(counts: np.ndarray) -> np.ndarray:
    """By how much, as a log, each slot is busier in each region than the city's own rhythm would make it."""
    expected = counts.sum(axis=1, keepdims=True) * mixtures(counts.sum(axis=0))
    return np.maximum(np.log((counts + _PRIOR_TRIPS) / (expected + _PRIOR_TRIPS)), 0)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), _TINY)


def _factorise(matrix: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Non-negative [rows, count] and [count, columns], the best of several starts."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        starts = [
            non_negative_factorization(
                matrix + _TINY, n_components=count, init="random", max_iter=_UPDATES, random_state=start
            )[:2]
            for start in np.random.default_rng(seed).integers(2**31, size=_STARTS)
        ]
    return min(starts, key=lambda found: float(np.linalg.norm(matrix - found[0] @ found[1])))
