"""An input's files, checked before any engine starts, and read part by part wherever the work runs."""

import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from urllib.parse import unquote
from zipfile import BadZipFile
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from ..errors import MobilityError
from . import columnar, delimited, geolife, gpx
from .files import DELTA, File, find_files
from .forgotten import Forgotten
from .layouts import FIXES, Layout, comparable
from .part import Part
from .rows import typed_rows
from .settings import InputSettings
from .times import Clock, DateOrder, ambiguous_dates, date_orders
from .values import to_numpy

READERS = {
    ".csv": delimited.parts,
    ".tsv": delimited.parts,
    ".txt": delimited.parts,
    ".parquet": columnar.parquet_parts,
    ".gpx": gpx.parts,
    DELTA: columnar.delta_parts,
}
_SAMPLE_ROWS = 1000
_SET_ORDER = "Set input.date_order to day-first or month-first."
_NOT_A_PERSON = r"(?i)^(part|chunk|data)[-_]?\d|(19|20)\d\d[-_]?[01]\d|="


@contextmanager
def _naming(file: File) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError, BadZipFile, zlib.error) as error:
        raise MobilityError(f"{file.uri} cannot be read: {error}") from error


@dataclass(frozen=True)
class Piece:
    """A part of a file, with what its rows do not say themselves."""

    part: Part
    clock: Clock
    user_id: str | None
    forgotten: Forgotten = field(default_factory=Forgotten)

    def raw(self) -> Iterator[dict[str, pa.Array]]:
        with _naming(self.part.file):
            for table in self.part.read():
                if len(table):
                    yield {name: table[name].combine_chunks() for name in table.column_names}

    def read(self, layout: Layout) -> Iterator[pa.Table]:
        for raw in self.raw():
            if self.user_id is not None:
                raw["user_id"] = pa.repeat(self.user_id, len(next(iter(raw.values()))))
            with _naming(self.part.file):
                yield self.forgotten.blank(typed_rows(raw, layout, self.clock))


@dataclass(frozen=True)
class Source:
    layout: Layout
    pieces: list[Piece]

    @property
    def estimated_rows(self) -> int:
        return sum(piece.part.estimated_rows for piece in self.pieces)

    def without(self, forgotten: Forgotten) -> "Source":
        return Source(self.layout, [replace(piece, forgotten=forgotten) for piece in self.pieces])

    def has(self, column: str) -> bool:
        return any(column in piece.part.columns for piece in self.pieces)

    def file_without(self, *columns: str) -> Part | None:
        """The first file that has none of these columns."""
        return next((p.part for p in self.pieces if not set(columns) & set(p.part.columns)), None)

    def read_all(self) -> pa.Table:
        return pa.concat_tables(table for piece in self.pieces for table in piece.read(self.layout))


def list_source(location: str, layout: Layout) -> list[File]:
    return without_notes(find_files(location, [*READERS, ".plt"] if layout is FIXES else READERS))


def without_notes(files: list[File]) -> list[File]:
    """Text files beside real data are notes, such as GeoLife's labels.txt."""
    return [file for file in files if file.format != ".txt"] or files


def read_header(file: File, layout: Layout, settings: InputSettings) -> Sequence[str]:
    with _naming(file):
        parts = geolife.parts([file]) if file.format == ".plt" else READERS[file.format](file, layout, settings)
    if not parts:
        raise MobilityError(f"{file.uri} has no rows.")
    return parts[0].header


def open_source(files: list[File], layout: Layout, settings: InputSettings, timezone: str) -> Source:
    """Read every file's header, and refuse what would be misread."""
    tracks = geolife.parts([file for file in files if file.format == ".plt"])
    pieces = [Piece(part, Clock("UTC"), geolife.user_of(part.file)) for part in tracks]
    clock = Clock("UTC" if settings.clock == "utc" else timezone, settings.date_order)
    tabular = []
    for file in files:
        if file.format != ".plt":
            with _naming(file):
                for part in READERS[file.format](file, layout, settings):
                    needs_user = "user_id" in layout.columns and "user_id" not in part.columns
                    user_id = _user_in_path(part, settings, len(files)) if needs_user else None
                    tabular.append(Piece(part, Clock("UTC") if file.format == ".gpx" else clock, user_id))
    source = Source(layout, pieces + (tabular if clock.date_order else _with_date_orders(tabular, layout)))

    present = {comparable(name) for piece in tabular for name in piece.part.header}
    for ours, theirs in settings.columns.items():
        if tabular and ours in layout.columns and comparable(theirs) not in present:
            raise MobilityError(f"input.columns maps {ours} to {theirs!r}, but {files[0].uri} has no such column.")
    for piece in source.pieces:
        for raw in piece.raw():
            sample = {name: values[:: len(values) // _SAMPLE_ROWS + 1] for name, values in raw.items()}
            with _naming(piece.part.file):
                _check_axes(typed_rows(sample, layout, piece.clock), piece.part.file, timezone)
            return source
    raise MobilityError(f"{files[0].uri} has no rows.")


def _user_in_path(part: Part, settings: InputSettings, file_count: int) -> str:
    file = part.file
    if partition := re.search(r"(?i)/user_?(?:id)?=([^/]+)/", file.path):
        return unquote(partition[1])
    folder = file.relative.split("/")[0] if "/" in file.relative else None
    if settings.user_from:
        return file.stem if settings.user_from == "file" else folder or file.uri.split("/")[-2]
    # A GPX file is one person's, but several side by side may be one person's or many people's.
    is_clear = (file_count == 1 or folder) if file.format == ".gpx" else file_count > 1
    if is_clear and (file_count == 1 or not re.search(_NOT_A_PERSON, folder or file.stem)):
        return folder or file.stem
    raise MobilityError(
        f"{file.uri} has no column for user_id. Its columns are {', '.join(map(repr, part.header))}. "
        "Name it in input.columns, or set input.user_from to file or folder if that name is the user."
    )


def _with_date_orders(pieces: list[Piece], layout: Layout) -> list[Piece]:
    """Settle 01/02/2024 by each file's own dates or, where they fit both orders, by the other files'."""
    names = ["date", *(name for name, column in layout.columns.items() if column.kind == "time")]

    def evidence(piece: Piece) -> DateOrder | MobilityError | None:
        doubt = None
        if not piece.part.may_have_numeric_dates:
            return None
        for raw in piece.raw():
            for values in (raw[name] for name in names if name in raw):
                orders = date_orders(values)
                if orders and len(orders) == 1:
                    return orders.pop()
                doubt = doubt or (orders and ambiguous_dates(piece.part.file.uri, values, _SET_ORDER))
            if not doubt:
                return None
        return doubt or None

    found = [evidence(piece) for piece in pieces]
    settled = {order for order in found if isinstance(order, str)}
    dated = []
    for piece, order in zip(pieces, found, strict=True):
        if isinstance(order, MobilityError):
            if len(settled) != 1:
                raise order
            order = next(iter(settled))
        dated.append(replace(piece, clock=Clock(piece.clock.timezone, order)))
    return dated


def _check_axes(sample: pa.Table, file: File, timezone: str) -> None:
    name = next(name for name in sample.column_names if name.endswith("lon"))
    lon, lat = to_numpy(sample[name]), to_numpy(sample[name.replace("lon", "lat")])
    located = ~np.isnan(lon + lat) & ((lon != 0) | (lat != 0))
    lon, lat = lon[located], lat[located]
    swapped = (np.abs(lat) > 90) & (np.abs(lat) <= 180) & (np.abs(lon) <= 90)
    if "/" in timezone and not timezone.startswith("Etc/"):
        # Where both readings are on the globe, only one is near the time zone's meridian.
        offset = ZoneInfo(timezone).utcoffset(datetime(2020, 1, 15))
        meridian = offset.total_seconds() / 240 if offset else 0
        far = np.abs((lon - meridian + 180) % 360 - 180) > 60
        swapped |= far & (np.abs(lat - meridian) < 20) & (np.abs(lon) <= 90)
    if swapped.sum() * 2 > len(lon):
        raise MobilityError(
            f"The longitude and latitude columns of {file.uri} look swapped: it has longitude "
            f"{np.median(lon):.4g} and latitude {np.median(lat):.4g}, for {timezone}. "
            "Exchange them with input.columns."
        )
    if np.sum(np.abs(lon) + np.abs(lat) > 1000) * 2 > len(lon):
        raise MobilityError(
            f"{file.uri} has coordinates such as {np.median(lon):.0f}, {np.median(lat):.0f}, which are not "
            "degrees. Convert them to WGS 84 longitude and latitude."
        )
