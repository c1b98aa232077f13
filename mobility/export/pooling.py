"""Counts the distinct people behind each cell of an aggregate, and pools the cells that too few share."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np
import pandas as pd

from ..core.schemas import OTHER

PERSON, ROWS, PEOPLE = "user_id", "_rows", "_people"
_BUCKETS, _BUCKET_MEMORY_BYTES = 64, 4 << 20  # distinct people add up over buckets that part them
_LOW = 2**32 - 1


@dataclass(frozen=True)
class Pooled:
    cells: pd.DataFrame  # as they were: the keys, ROWS and PEOPLE
    published: pd.DataFrame  # the same after pooling
    is_pooled: np.ndarray  # by cell


def pool(
    batches: Iterable[pd.DataFrame], keys: Sequence[str], levels: Sequence[Sequence[str]], min_people: int
) -> Pooled:
    """Batches have the keys and PERSON, and may have ROWS. Rows of no known person count as no one.

    Cells of fewer than `min_people` get `other` in the columns of the first level, those that are then still too small
    in the columns of the next, and so on. What is left after the last may be too small.
    """
    with ExitStack() as files:
        buckets = [files.enter_context(SpooledTemporaryFile(_BUCKET_MEMORY_BYTES)) for _ in range(_BUCKETS)]
        cells = _gather(batches, list(keys), buckets)
        goes_to, is_pooled = np.arange(len(cells)), np.zeros(len(cells), bool)
        published = cells = cells.assign(**{PEOPLE: _people(buckets, goes_to, len(cells))})
        for columns in filter(None, levels):
            changes = (published[PEOPLE] < min_people) & (published[list(columns)] != OTHER).any(axis=1)
            if not changes.any():
                continue
            is_pooled |= changes.to_numpy()[goes_to]
            relabelled = published.assign(**{name: published[name].mask(changes, OTHER) for name in columns})
            groups = relabelled.groupby(list(keys), dropna=False, sort=False)
            goes_to, published = groups.ngroup().to_numpy()[goes_to], groups[ROWS].sum().reset_index()
            published[PEOPLE] = _people(buckets, goes_to, len(published))
    return Pooled(cells, published, is_pooled)


class _Numbering:
    """Numbers rows from 0 in the order in which they first come, over any number of batches."""

    def __init__(self) -> None:
        self._seen = pd.Index([], np.uint64)

    def __call__(self, rows: pd.DataFrame) -> np.ndarray:
        codes, hashes = pd.factorize(pd.util.hash_pandas_object(rows, index=False).to_numpy())
        numbers = self._seen.get_indexer(hashes)
        if (is_new := numbers < 0).any():
            numbers[is_new] = len(self._seen) + np.arange(is_new.sum())
            self._seen = self._seen.append(pd.Index(hashes[is_new]))
        return numbers[codes]


def _gather(batches: Iterable[pd.DataFrame], keys: list[str], buckets: Sequence[IO[bytes]]) -> pd.DataFrame:
    """The cells with their ROWS. Each pair of a cell and a person goes to that person's bucket, as one number."""
    cell_of, person_of, found, rows_in = _Numbering(), _Numbering(), [], np.zeros(0)
    for rows in filter(len, batches):
        cell = cell_of(rows[keys])
        new = np.flatnonzero(cell >= len(rows_in))
        first = rows[keys].iloc[new[np.unique(cell[new], return_index=True)[1]]]
        found.append(first.astype({name: object for name in keys if first[name].dtype == "category"}))
        rows_in = np.pad(rows_in, (0, len(first)))
        rows_in += np.bincount(cell, rows.get(ROWS), len(rows_in))
        if PERSON in rows:
            known = rows[PERSON].notna().to_numpy()
            person, cell = person_of(rows[[PERSON]])[known], cell[known]
            order = np.argsort(bucket := (person % len(buckets)).astype(np.uint8), kind="stable")
            ends = np.cumsum(np.bincount(bucket, minlength=len(buckets)))
            for file, pairs in zip(buckets, np.split((cell << 32 | person)[order], ends), strict=False):
                file.write(pairs.tobytes())
    cells = pd.concat(found, ignore_index=True) if found else pd.DataFrame(columns=keys)
    return cells.assign(**{ROWS: rows_in.astype(np.int64)})


def _people(buckets: Sequence[IO[bytes]], goes_to: np.ndarray, count: int) -> np.ndarray:
    people = np.zeros(count, np.int64)
    for file in buckets:
        file.seek(0)
        pairs = np.frombuffer(file.read(), np.int64)
        pairs = np.sort(goes_to[pairs >> 32] << 32 | pairs & _LOW)
        np.add.at(people, pairs[np.diff(pairs, prepend=-1) > 0] >> 32, 1)
    return people
