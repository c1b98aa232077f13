"""Counts as a matrix of steps and series. A series is a region's departures, its arrivals, or a pair's trips."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from ...core.clock import epoch_seconds
from ...core.steps import Steps
from ...prepare.coverage import Coverage

ANYWHERE = -1
MEASURES = ("departures", "arrivals")
_PART_CELLS = 1_500_000


@dataclass(frozen=True)
class Series:
    """Ends are positions in `ids`. Departures are trips to ANYWHERE, and arrivals are trips from there."""

    ids: np.ndarray
    origin: np.ndarray
    destination: np.ndarray

    def __len__(self) -> int:
        return len(self.origin)

    def __getitem__(self, chosen: np.ndarray | slice) -> Self:
        return replace(self, origin=self.origin[chosen], destination=self.destination[chosen])

    def columns(self, of_pairs: bool) -> dict[str, pa.Array]:
        """What names them in a table."""
        ids = pa.array(self.ids, pa.string())
        if of_pairs:
            return {"origin_id": ids.take(self.origin), "destination_id": ids.take(self.destination)}
        measure = pa.array(MEASURES).take((self.origin == ANYWHERE).astype(int))
        return {"region_id": ids.take(np.maximum(self.origin, self.destination)), "measure": measure}


@dataclass(frozen=True)
class Totals:
    """[steps, columns]: the city's departures and arrivals; for pairs then each region's departures and arrivals."""

    counts: sparse.csc_array

    @classmethod
    def of(cls, rows: pa.Table, steps: Steps, ids: np.ndarray) -> Self:
        """`rows` are all of the city's, or their sums; for pairs, sums by origin and sums by destination."""
        step = steps.at(epoch_seconds(rows["time"]))
        if "trips" in rows.column_names:
            trips, city = _values(rows["trips"], 0), -np.asarray(rows["origin_id"].is_null(), int)
            ends = (_positions(rows[f"{end}_id"], ids) for end in ("origin", "destination"))
            entries = [(city, trips), *((np.where(at < 0, -1, 2 + 2 * at + n), trips) for n, at in enumerate(ends))]
        else:
            entries = [(np.full(len(rows), n), _values(rows[name], 0)) for n, name in enumerate(_measures_in(rows))]
        return cls(_matrix(step, entries, len(steps), 2 + 2 * len(ids) * ("trips" in rows.column_names)))


@dataclass(frozen=True)
class Counts:
    """Steps reach beyond the data, as far as is to be forecast."""

    steps: Steps
    known: np.ndarray  # by step: False where the feed has a gap, and after its end
    series: Series
    listed: np.ndarray  # by series: the step of its first row. No forecast is made for it until that has passed
    values: sparse.csc_array  # [steps, series]; NaN where a row gives no number
    totals: Totals

    @classmethod
    def of(cls, rows: pa.Table, coverage: Coverage, ids: np.ndarray, totals: Totals | None = None) -> Self:
        """The series of those rows whose regions are among `ids`. Rows of one step and series add up."""
        steps, known = coverage.steps, coverage.known
        step = steps.at(epoch_seconds(rows["time"]))
        if "trips" in rows.column_names:
            origin, destination = (_positions(rows[f"{end}_id"], ids) for end in ("origin", "destination"))
            key = np.where(np.minimum(origin, destination) < 0, -1, origin * len(ids) + destination)
            pairs = np.unique(key[key >= 0])
            series = Series(ids, *np.divmod(pairs, len(ids)))
            entries = [(np.where(key < 0, -1, np.searchsorted(pairs, key)), _values(rows["trips"]))]
        else:
            region, names = _positions(rows["region_id"], ids), _measures_in(rows)
            present = np.bincount(region + 1, minlength=len(ids) + 1)[1:] > 0
            own = np.repeat(np.flatnonzero(present), len(names))
            arrives = np.arange(len(own)) % len(names) == 1
            series = Series(ids, np.where(arrives, ANYWHERE, own), np.where(arrives, own, ANYWHERE))
            first = np.append(np.cumsum(present) - 1, -1)[region] * len(names)
            entries = [(np.where(region < 0, -1, first + n), _values(rows[name])) for n, name in enumerate(names)]
        listed = np.full(len(series) + 1, len(steps))
        for column, _ in entries:
            np.minimum.at(listed, column, np.where(step < 0, len(steps), step))
        values = _matrix(step, entries, len(steps), len(series))
        return cls(steps, known, series, listed[:-1], values, totals or Totals.of(rows, steps, ids))

    @property
    def of_pairs(self) -> bool:
        return self.totals.counts.shape[1] > 2

    def origins(self, period: range) -> np.ndarray:
        """Its steps from which a forecast can be made: the one before is known, and a day's worth in all."""
        ready = np.append(False, self.known & (np.cumsum(self.known) >= self.steps.per_day))
        return np.flatnonzero(ready[period.start : period.stop]) + period.start

    def between(self, first: int, end: int) -> Self:
        """As if there were no other steps."""
        return replace(
            self,
            steps=self.steps[first:end],
            known=self.known[first:end],
            listed=self.listed - first,
            values=self.values[first:end],
            totals=Totals(self.totals.counts[first:end]),
        )

    def only(self, series: np.ndarray | slice) -> Self:
        return replace(self, series=self.series[series], listed=self.listed[series], values=self.values[:, series])

    def parts(self) -> Iterator[Self]:
        """A few series at a time, which bounds memory. A region's two stay together."""
        size = 2 * max(1, _PART_CELLS // len(self.steps) // 2)
        return (self.only(slice(first, first + size)) for first in range(0, len(self.series), size))

    def with_related(self) -> tuple[np.ndarray, np.ndarray]:
        """[steps, columns]: the series, then the totals that they need. And [3, series], their related columns.

        A region's are the city's same and other measure, and its own other. A pair's are the city's trips, its
        origin's departures and its destination's arrivals.
        """
        origin, destination, count = self.series.origin, self.series.destination, len(self.series)
        if self.of_pairs:
            wanted, related = np.unique_inverse(np.stack([0 * origin, 2 + 2 * origin, 3 + 2 * destination]))
            related += count
        else:
            wanted, arrives = np.arange(2), (origin == ANYWHERE).astype(int)
            related = np.stack([count + arrives, count + 1 - arrives, np.arange(count) ^ int(arrives.any())])
        return sparse.hstack([self.values, self.totals.counts[:, wanted]]).toarray("C"), related


def _measures_in(rows: pa.Table) -> list[str]:
    return [name for name in MEASURES if name in rows.column_names]


def _positions(column: pa.ChunkedArray, ids: np.ndarray) -> np.ndarray:
    return np.asarray(pc.index_in(column, pa.array(ids, pa.string())).fill_null(-1), np.int64)


def _values(column: pa.ChunkedArray, missing: float = np.nan) -> np.ndarray:
    return np.asarray(column.cast(pa.float32(), safe=False).fill_null(missing))


def _matrix(step: np.ndarray, entries: list[tuple[np.ndarray, np.ndarray]], steps: int, width: int) -> sparse.csc_array:
    """Each entry has every row's column, or -1, and its value."""
    matrix, within = sparse.csc_array((steps, width), dtype=np.float32), (step >= 0) & (step < steps)
    for column, values in entries:
        kept = np.flatnonzero(within & (column >= 0) & (values != 0))
        matrix += sparse.csc_array((values[kept], (step[kept], column[kept])), (steps, width))
    return matrix
