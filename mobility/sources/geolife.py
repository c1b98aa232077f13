"""GeoLife's .plt tracks: six lines of preamble, no header, times in GMT, and a folder per user."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import pyarrow as pa
import pyarrow.csv as arrow_csv

from .delimited import split_rows
from .files import File
from .part import Part

HEADER = ("lat", "lon", "unused", "altitude_ft", "days", "date", "time")
_TYPES = {"lat": pa.float64(), "lon": pa.float64(), "date": pa.date32(), "time": pa.time64("us")}
_PREAMBLE = re.compile(rb"(?:.*\n){6}")
_BYTES_PER_ROW = 64
_PART_ROWS = 250_000


def user_of(file: File) -> str:
    *_, above, folder, _ = ["", "", *file.path.split("/")]
    return above if folder.lower() == "trajectory" else folder


@dataclass
class Tracks(Part):
    """Several of one user's files, parsed as one: there are thousands, and most are small."""

    files: list[File]

    def read(self, first_look: bool = False) -> Iterator[pa.Table]:
        bodies = []
        for file in self.files[:1] if first_look else self.files:
            with file.stream() as stream:
                text = stream.read(4096 if first_look else None if file.codec else file.size)
            if preamble := _PREAMBLE.match(text):
                bodies.append(memoryview(text)[preamble.end() : text.rfind(b"\n") if first_look else None])
        text = b"\n".join(bodies)
        try:
            yield arrow_csv.read_csv(
                pa.BufferReader(text),
                arrow_csv.ReadOptions(column_names=HEADER, use_threads=False),
                arrow_csv.ParseOptions(quote_char=False),
                arrow_csv.ConvertOptions(include_columns=list(_TYPES), column_types=_TYPES, null_values=[]),
            )
        except pa.ArrowInvalid:  # some row is bad, and has to be counted
            yield from split_rows(text, self.columns, ",", len(HEADER), len(HEADER))


def parts(files: Sequence[File]) -> list[Part]:
    columns = {name: HEADER.index(name) for name in _TYPES}
    tracks: list[Tracks] = []
    for _, owned in groupby(files, user_of):
        rows = _PART_ROWS
        for file in owned:
            if rows >= _PART_ROWS:
                tracks.append(Tracks(file, columns, HEADER, 0, []))
            tracks[-1].files.append(file)
            tracks[-1].estimated_rows = rows = tracks[-1].estimated_rows + file.size // _BYTES_PER_ROW
    return [*tracks]
