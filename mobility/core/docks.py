"""Which ids, names and positions are one physical dock. `prepare` and served models share these rules."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from .geometry import distance_m

# The furthest apart that two stations can be and still be one dock, by what else they share.
SAME_LABEL_M, _SAME_ID_M, _SAME_NAME_M, _SAME_SPOT_M = 1000, 500, 250, 30
_SQUARE_DEGREES = 0.001  # of the index by position; wider than _SAME_SPOT_M wherever there are cities


@dataclass
class Station:
    """An id and a name at one position. Any of the three may be missing."""

    id: str | None
    name: str | None
    lon: float = math.nan
    lat: float = math.nan
    first_s: float = math.inf  # its first and last trip; a station that is asked about comes after all others
    last_s: float = 0
    dock: str = ""

    @cached_property
    def plain_id(self) -> str | None:
        """Without what a spreadsheet changes: 5100.10 is 5100.1, and 72.0 is 72."""
        return self.id and re.sub(r"^(\d+)(?:\.0*|(\.\d*?)0*)$", r"\1\2", self.id).casefold()

    @cached_property
    def plain_name(self) -> str | None:
        letters = unicodedata.normalize("NFKC", self.name or "").casefold()
        return "".join(letter for letter in letters if unicodedata.category(letter)[0] not in "PZ") or None

    @property
    def is_located(self) -> bool:
        return not math.isnan(self.lon + self.lat)

    def distance_m(self, other: "Station") -> float:
        """NaN if either has no position."""
        return float(distance_m(self.lon, self.lat, other.lon, other.lat))

    def is_at_dock_of(self, known: "Station") -> bool:
        apart_m, follows = self.distance_m(known), known.last_s < self.first_s
        same_name = bool(self.plain_name) and self.plain_name == known.plain_name
        renamed = bool(self.plain_name and known.plain_name) and not same_name
        same_id = bool(self.id) and self.id == known.id
        respelled = bool(self.id) and self.plain_id == known.plain_id
        # Two ids that are in use at the same time under one name may be two docks.
        renumbered = same_name and (follows or not (self.id and known.id))
        if math.isnan(apart_m):
            return same_id or (respelled and not renamed) or renumbered
        return (
            (respelled and not renamed and apart_m <= SAME_LABEL_M)
            or (same_id and apart_m <= _SAME_ID_M)
            or (renumbered and apart_m <= _SAME_NAME_M)
            or ((respelled or same_name or follows) and apart_m <= _SAME_SPOT_M)
        )


class Docks:
    def __init__(self, stations: Iterable[Station] = ()) -> None:
        self._index: dict[object, list[Station]] = defaultdict(list)
        for station in stations:
            self.add(station)

    def add(self, station: Station) -> None:
        for key in _keys(station, (0,)):
            self._index[key].append(station)

    def find(self, station: Station) -> Station | None:
        """The known station at the same dock: by name before id, and then the nearest, and then the latest."""

        def likeness(known: Station) -> tuple:
            apart_m = station.distance_m(known)
            same = (
                getattr(station, key) == getattr(known, key) is not None for key in ("plain_name", "id", "plain_id")
            )
            return *same, -math.inf if math.isnan(apart_m) else -apart_m, known.last_s

        near = (known for key in _keys(station, (-1, 0, 1)) for known in self._index.get(key, ()))
        return max(filter(station.is_at_dock_of, near), key=likeness, default=None)

    def dock_asked_for(self, station: Station) -> str | None:
        """A known id and name outweigh a position that is far from theirs, as a bike's own fix can be."""
        if not (found := self.find(station)):
            found = self.find(Station(station.id, station.name))
            if found and (station.id not in (None, found.id) or station.plain_name not in (None, found.plain_name)):
                return None
        return found.dock if found else None


def _keys(station: Station, steps: tuple[int, ...]) -> list[object]:
    keys: list[object] = [key for key in (("id", station.plain_id), ("name", station.plain_name)) if key[1]]
    if station.is_located:
        x, y = (math.floor(axis / _SQUARE_DEGREES) for axis in (station.lon, station.lat))
        keys += [(x + east, y + north) for east, north in product(steps, steps)]
    return keys
