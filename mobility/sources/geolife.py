"""GeoLife's .plt tracks: six lines of preamble, no header, times in GMT, and a folder per user."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from .delimited import split_rows
from .files import File
from .part import Part

HEADER = ("lat", "lon", "unused", "altitude_ft", "days", "date", "time")
_PREAMBLE_LINES = 6
_BYTES_PER_ROW = 64
_PART_BYTES = 16 << 20


def user_of(file: File) -> str:
    *_, above, folder, _ = ["", "", *file.path.split("/")]
    return above if folder.lower() == "trajectory" else folder


@dataclass
class Tracks(Part):
    """Several of one user's files, parsed as one: there are thousands, and most are small."""

    paths: list[str]

    def read(self) -> Iterator[pa.Table]:
        bodies = []
        for path in self.paths:
            with self.file.system.open_input_stream(path) as stream:
                bodies += stream.read().split(b"\n", _PREAMBLE_LINES)[_PREAMBLE_LINES:]
        return split_rows(b"\n".join(bodies), self.columns, ",", len(HEADER), len(HEADER))


def parts(files: Sequence[File]) -> list[Part]:
    columns = {name: HEADER.index(name) for name in ("lat", "lon", "date", "time")}
    tracks: list[Tracks] = []
    for file in files:
        last = tracks[-1] if tracks else None
        if not last or user_of(last.file) != user_of(file) or last.estimated_rows * _BYTES_PER_ROW > _PART_BYTES:
            tracks.append(Tracks(file, columns, HEADER, 0, []))
        tracks[-1].paths.append(file.path)
        tracks[-1].estimated_rows += file.size // _BYTES_PER_ROW
    return [*tracks]
