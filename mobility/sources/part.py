"""What a reader offers: a file is split into parts, and any process can read a part."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from ..errors import MobilityError
from .files import File
from .layouts import Layout

MALFORMED = "malformed"  # a reader adds this column to rows that it could not split into fields


@dataclass
class Part(ABC):
    file: File
    columns: dict[str, int]  # our name to its position in the header
    header: Sequence[str]
    estimated_rows: int
    # Whether it may hold dates such as 01/02/2024, whose order has to be found by reading it.
    may_have_numeric_dates: bool = field(default=False, kw_only=True)

    @abstractmethod
    def read(self) -> Iterator[pa.Table]:
        """The wanted columns under our names, as stored, a bounded number of rows at a time."""


def match_header(file: File, header: Sequence[str], layout: Layout, mapped: Mapping[str, str]) -> dict[str, int]:
    found = layout.match(header, mapped)
    if unmet := layout.unmet(found):
        names = ", ".join(repr(name[:40]) for name in header[:30])
        raise MobilityError(
            f"{file.uri} has no column for {'; '.join(unmet)}. Its columns are {names}. "
            "Map ours to yours with input.columns, such as {lon: my_longitude}."
        )
    for position in found.values():
        if list(header).count(header[position]) > 1:
            raise MobilityError(f"{file.uri} has two columns named {header[position]!r}. Rename or drop one.")
    return found
