"""People's visits as flat arrays, and the moments at which "where next?" is asked of them."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ...core.clock import epoch_seconds, local_seconds
from ...core.shards import shards_of
from ...sources.values import to_numpy

if TYPE_CHECKING:
    from ...core.tables import Tables

_VISITS_AT_ONCE = 2_000_000


def user_parts(tables: "Tables") -> Iterator[str]:
    """Filters that cut `visits` into bounded parts, each of whole users."""
    parts = tables.count("visits") // _VISITS_AT_ONCE + 1
    return (shards_of(part, parts) for part in range(parts))


def _encode(values: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """A code per row (-1 for null), and the distinct values in order of appearance."""
    encoded = values.combine_chunks().dictionary_encode()
    return np.asarray(encoded.indices.fill_null(-1)).astype(np.int64), np.asarray(encoded.dictionary)


class Histories:
    """Visits sorted by user and time. Times are epoch seconds; `*_local` ones are on the wall clock.

    Places are numbered so that those a model knows come first, in its order, then any others.
    """

    def __init__(self, visits: pa.Table, timezone: str, known_places: pd.Index) -> None:
        """`visits` has the `visits` table's columns, each user's rows together and in order."""
        self.table = visits
        self.timezone = timezone
        self.user, self.user_ids = _encode(visits["user_id"])
        self.category, self.category_names = _encode(visits["category"])
        self.lon, self.lat = to_numpy(visits["lon"]), to_numpy(visits["lat"])

        place, place_ids = _encode(visits["place_id"])
        number = known_places.get_indexer(place_ids)
        unknown = number < 0
        number[unknown] = len(known_places) + np.arange(unknown.sum())
        self.place = number[place]
        self.known_places, self.other_places = known_places, place_ids[unknown]

        self.started = epoch_seconds(visits["started_at"])
        self.last_seen = epoch_seconds(pc.coalesce(visits["last_seen_at"], visits["finished_at"], visits["started_at"]))
        self.finished = epoch_seconds(pc.coalesce(visits["finished_at"], visits["last_seen_at"], visits["started_at"]))
        self.started_local = local_seconds(self.started, timezone)
        # User u's visits are bounds[u] up to bounds[u + 1].
        self.bounds = np.searchsorted(self.user, np.arange(len(self.user_ids) + 1))

    @classmethod
    def of_table(cls, visits: pa.Table, timezone: str, known_places: pd.Index) -> Self:
        return cls(visits.sort_by([("user_id", "ascending"), ("position", "ascending")]), timezone, known_places)

    @property
    def place_count(self) -> int:
        return len(self.known_places) + len(self.other_places)

    def place_ids(self, numbers: np.ndarray) -> np.ndarray:
        known = numbers < len(self.known_places)
        ids = np.empty(numbers.shape, object)
        ids[known] = self.known_places.to_numpy()[numbers[known]]
        ids[~known] = self.other_places[numbers[~known] - len(self.known_places)]
        return ids

    @cached_property
    def is_first_there(self) -> np.ndarray:
        """Whether the place is new to the person."""
        return ~pd.Series(self.user * self.place_count + self.place).duplicated().to_numpy()

    @cached_property
    def has_end(self) -> np.ndarray:
        """False for a check-in, and for a visit that has only just begun."""
        return self.finished > self.started

    @cached_property
    def is_finished(self) -> np.ndarray:
        return np.asarray(self.table["finished_at"].is_valid())

    @cached_property
    def ends_when_last_seen(self) -> np.ndarray:
        """Among stays from fixes, this marks the open ones: no fix has shown that the person left."""
        return np.asarray(pc.equal(self.table["finished_at"], self.table["last_seen_at"]).fill_null(False))

    @cached_property
    def length_s(self) -> np.ndarray:
        """Until the visit's end or the next one's start, whichever is first. It is known only once that has begun."""
        is_followed = np.append(self.user[1:] == self.user[:-1], False)[: len(self.user)]
        followed_at = np.where(is_followed, np.roll(self.started, -1), np.maximum(self.finished, self.started))
        return np.where(self.has_end, np.minimum(self.finished, followed_at), followed_at) - self.started

    def in_period(self, period: str) -> np.ndarray:
        return np.asarray(pc.equal(self.table["split"], period))

    def samples(self, period: str) -> "Samples":
        """One per target of the period, asked when the visit before it was last seen."""
        targets = np.flatnonzero(self.in_period(period) & np.asarray(self.table["is_target"]))
        return self.samples_at(targets - 1, self.last_seen[targets - 1], arrival=self.started[targets])

    def samples_at(
        self, current: np.ndarray, at: np.ndarray, arrival: np.ndarray, ongoing: np.ndarray | bool = False
    ) -> "Samples":
        return Samples(current, at, local_seconds(at, self.timezone), np.full(len(current), ongoing), arrival)

    def asked_at(self, samples: "Samples", at: np.ndarray, ongoing: np.ndarray | bool) -> "Samples":
        """The same questions at other moments."""
        return self.samples_at(samples.current, at, samples.arrival, ongoing)

    def first_since(self, current: np.ndarray, since: np.ndarray) -> np.ndarray:
        """Each user's earliest visit that began at or after `since`, and never later than `current`."""
        keys = (self.user[current] << 34) + np.maximum(since, 0)
        return np.minimum(np.searchsorted(self._user_and_time, keys), current)

    def latest_at(self, user: np.ndarray, at: np.ndarray) -> np.ndarray:
        """Each user's last visit that had begun by then; if none had, the index before their first."""
        return np.searchsorted(self._user_and_time, (user << 34) + at, side="right") - 1

    @cached_property
    def _user_and_time(self) -> np.ndarray:
        return (self.user << 34) + self.started


@dataclass(frozen=True)
class Samples:
    """A model may read a user's visits up to `current`, and nothing that happened after `asked_at`."""

    current: np.ndarray  # the index of the latest visit; the target is the next one
    asked_at: np.ndarray
    asked_local: np.ndarray
    ongoing: np.ndarray  # whether the person is known to be still there
    arrival: np.ndarray  # when the target begins, or -1; only for models that are told the arrival time

    def __len__(self) -> int:
        return len(self.current)

    def __getitem__(self, rows: np.ndarray | slice) -> "Samples":
        return Samples(*(getattr(self, column.name)[rows] for column in fields(self)))
