"""What a reader offers: a file is split into parts, and any process can read a part."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from ..errors import MobilityError
from .files import File
from .layouts import Layout, comparable

FIRST_LOOK_ROWS = 1000


@dataclass
class Part(ABC):
    file: File
    columns: dict[str, int]  # our name to its position in the header
    header: Sequence[str]
    estimated_rows: int
    # Whether it may hold dates such as 01/02/2024, whose order has to be found by reading it.
    may_have_numeric_dates: bool = field(default=False, kw_only=True)

    @abstractmethod
    def read(self, first_look: bool = False) -> Iterator[pa.Table]:
        """The wanted columns under our names, as stored and in order, a bounded number of rows at a time.

        For a first look, the first table is a small one.
        """


class NoHeader(MobilityError):
    """Hardly a name in the file is one of a layout's, so it may be notes."""


def match_header(file: File, header: Sequence[str], layout: Layout, mapped: Mapping[str, str]) -> dict[str, int]:
    found = layout.match(header, mapped)
    if unmet := layout.unmet(found):
        names = ", ".join(repr(name[:40]) for name in header[:30])
        raise (MobilityError if len(found) > 1 else NoHeader)(
            f"{file.uri} has no column for {'; '.join(unmet)}. Its columns are {names}. "
            "Map ours to yours with input.columns, such as {lon: my_longitude}. If it is another kind of data, "
            "name the right files with a pattern, such as */gps/*.csv."
        )
    plain = [comparable(name) for name in header]
    for ours, position in found.items():
        if list(header).count(header[position]) > 1:
            raise MobilityError(f"{file.uri} has two columns named {header[position]!r}. Rename or drop one.")
        if plain[position] == "x" and "z" in plain and ours not in mapped:
            raise MobilityError(
                f"{file.uri} has x, y and z, as a motion sensor's files do. Name the right files with a pattern, "
                "such as */gps/*.csv; or, if x and y are degrees, set input.columns to {lon: x, lat: y}."
            )
        if plain[position].endswith("hour") and plain[position].replace("hour", "minute") in plain:
            raise MobilityError(f"{file.uri} has hours and minutes in separate columns. Join them, as 06:30.")
    return found
