"""An input's files, checked before any engine starts, and read part by part wherever the work runs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from ..errors import MobilityError
from . import columnar, delimited, geolife, gpx, records
from .axes import check_axes
from .files import DELIMITED, DELTA, JSON_LINES, SHEETS, TRACKS, File, naming, say_left_out
from .files import list_source as list_source
from .forgotten import Forgotten
from .layouts import Layout, comparable, named_utc
from .owners import users_in_paths
from .part import NoHeader, Part
from .rows import typed_rows
from .settings import InputSettings
from .times import Clock, DateOrder, ambiguous_dates, as_instants, date_orders, readings, with_date
from .values import plain

READERS = {
    **dict.fromkeys(DELIMITED, delimited.parts),
    **dict.fromkeys(JSON_LINES, records.json_parts),
    **dict.fromkeys(SHEETS, records.sheet_parts),
    ".parquet": columnar.parquet_parts,
    ".gpx": gpx.parts,
    DELTA: columnar.delta_parts,
}
_SAMPLED_PIECES = 40
_SET_ORDER = "Set input.date_order to day-first or month-first."


def _arrays(table: pa.Table) -> dict[str, pa.Array]:
    columns = (column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns)
    return dict(zip(table.column_names, columns, strict=True))


@dataclass(frozen=True)
class Piece:
    """A part of a file, with what its rows do not say themselves."""

    part: Part
    clock: Clock
    user_id: str | None
    forgotten: Forgotten = field(default_factory=Forgotten)

    def raw(self, first_look: bool = False) -> Iterator[dict[str, pa.Array]]:
        with naming(self.part.file):
            yield from map(_arrays, filter(len, self.part.read(first_look)))

    def read(self, layout: Layout) -> Iterator[pa.Table]:
        """Typed rows, in the file's order."""
        with naming(self.part.file):
            tables: Iterator[pa.Table] = filter(len, self.part.read())
            if "time" in self.part.columns and self.clock.of("time").timezone != "UTC":
                tables = self._with_whole_nights(tables)
            for table in tables:
                yield self.forgotten.blank(self._typed(_arrays(table), layout))

    def first_rows(self, layout: Layout) -> pa.Table | None:
        with naming(self.part.file):
            return next((self._typed(raw, layout) for raw in self.raw(first_look=True)), None)

    def _typed(self, raw: dict[str, pa.Array], layout: Layout) -> pa.Table:
        if layout.owner and self.user_id is not None:
            same = np.zeros(len(next(iter(raw.values()))), np.int32)
            raw[layout.owner] = pa.DictionaryArray.from_arrays(same, pa.array([self.user_id]), safe=False)
        return typed_rows(raw, layout, self.clock)

    def _with_whole_nights(self, tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
        """Tables are joined where they meet in the hour that comes twice, which only the rows' order can settle."""

        def repeats(rows: pa.Table) -> bool:
            raw = {name: plain(values) for name, values in _arrays(rows.select(times)).items()}
            time = with_date(raw["date"], raw["time"], self.clock) if "date" in raw else raw["time"]
            return not np.array_equal(*readings(time, self.clock))

        times = [name for name in ("date", "time") if name in self.part.columns]
        held: list[pa.Table] = []
        for table in tables:
            if held and not (repeats(held[-1][-100:]) or repeats(table[:100])):
                yield pa.concat_tables(held, promote_options="default")
                held = []
            held.append(table)
        if held:
            yield pa.concat_tables(held, promote_options="default")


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


def read_header(file: File, layout: Layout, settings: InputSettings) -> Sequence[str]:
    with naming(file):
        parts = geolife.parts([file]) if file.format == ".plt" else READERS[file.format](file, layout, settings)
    if not parts:
        raise MobilityError(f"{file.uri} has no rows.")
    return parts[0].header


def open_source(files: list[File], layout: Layout, settings: InputSettings, timezone: str) -> Source:
    """Read every file's header and some files' first rows, and refuse what would be misread."""
    tracks = geolife.parts([file for file in files if file.format == ".plt"])
    parts = _parts([file for file in files if file.format != ".plt"], layout, settings, bool(tracks))
    present = {comparable(name) for part in parts for name in part.header}
    for ours, theirs in settings.columns.items():
        in_path = ours == layout.owner and any(f"/{theirs}=" in file.path for file in files)
        if parts and ours in layout.columns and comparable(theirs) not in present and not in_path:
            raise MobilityError(f"input.columns maps {ours} to {theirs!r}, but {files[0].uri} has no such column.")

    def clock(part: Part) -> Clock:
        in_utc = settings.clock == "utc" or part.file.format in TRACKS
        return Clock("UTC" if in_utc else timezone, settings.date_order, named_utc(part.header, part.columns))

    users = users_in_paths(parts, layout, settings)
    pieces = [Piece(part, clock(part), geolife.user_of(part.file)) for part in tracks]
    pieces += [Piece(part, clock(part), user) for part, user in zip(parts, users, strict=True)]
    pieces = pieces if settings.date_order else _with_date_orders(pieces, layout)

    # Some from all over the input, and one of each header.
    chosen = [*{tuple(p.part.header): p for p in pieces}.values(), *pieces[:: len(pieces) // _SAMPLED_PIECES + 1]]
    samples = [(p.part, rows) for p in {id(p): p for p in chosen}.values() if (rows := p.first_rows(layout))]
    if not samples and not any(piece.first_rows(layout) for piece in pieces):
        raise MobilityError(f"{files[0].uri} has no rows.")
    for piece in {tuple(piece.part.header): piece for piece in pieces}.values():
        _check_time_of_day(piece, layout, settings)
    check_axes(samples, timezone)
    return Source(layout, pieces)


def _parts(files: list[File], layout: Layout, settings: InputSettings, beside_tracks: bool) -> list[Part]:
    """A text file that has neither our columns nor coordinates is notes, if there is other data."""
    parts: list[Part] = []
    notes: dict[str, MobilityError] = {}
    for file in files:
        try:
            with naming(file):
                if file.format == ".txt" and beside_tracks and file.stem == "labels":
                    raise NoHeader  # GeoLife's modes of travel
                if not (found := READERS[file.format](file, layout, settings)):
                    notes[f"{file.relative} (empty)"] = MobilityError(f"{file.uri} has no rows.")
                parts += found
        except NoHeader as error:
            if file.format != ".txt":
                raise
            notes[file.relative] = error
    if notes and not parts and not beside_tracks:
        raise next(iter(notes.values()))
    say_left_out(list(notes))
    return parts


def _check_time_of_day(piece: Piece, layout: Layout, settings: InputSettings) -> None:
    """Dates alone are not taken for times while another column may hold the time of day."""
    part = piece.part
    ours = next((name for name in part.columns if layout.columns[name].kind == "time"), None)
    unread = [name for at, name in enumerate(part.header) if at not in part.columns.values()]
    others = [name for name in unread if re.search(r"(?i)time(?!.?zone)|hour|clock|hms|hhmm", name)]
    if ours and others and ours not in settings.columns and "date" not in part.columns:
        for raw in piece.raw(first_look=True):
            wall = as_instants(plain(raw[ours]), Clock("UTC", piece.clock.date_order)).drop_null()
            if len(wall) and wall.equals(wall.cast(pa.date32()).cast(wall.type)):
                raise MobilityError(
                    f"{part.header[part.columns[ours]]!r} in {part.file.uri} holds only dates. If {others[0]!r} is "
                    f"the time, set input.columns.{ours} to it; if there is none, set it to the dates' column."
                )
            return


def _with_date_orders(pieces: list[Piece], layout: Layout) -> list[Piece]:
    """Settle 01/02/2024 by each file's own dates or, where they fit both orders, by the other files'."""
    names = [name for name, column in layout.columns.items() if column.kind in ("time", "date")]

    def evidence(piece: Piece) -> DateOrder | MobilityError | None:
        doubt = None
        if not piece.part.may_have_numeric_dates:
            return None
        for raw in chain(islice(piece.raw(first_look=True), 1), piece.raw()):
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
        dated.append(replace(piece, clock=replace(piece.clock, date_order=order)) if order else piece)
    return dated
