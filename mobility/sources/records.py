"""JSON lines, and spreadsheets. Every value becomes text, and is then read as in a CSV file."""

import csv
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa

from . import delimited
from .files import File, say_left_out
from .layouts import Layout
from .part import FIRST_LOOK_ROWS, NoHeader, Part, match_header
from .rows import MALFORMED
from .settings import InputSettings

_BATCH_LINES = 100_000
_BYTES_PER_ROW = 100


def _records(file: File, encoding: str) -> Iterator[dict[str, Any] | None]:
    """None stands for a line that is not a JSON object."""
    decode = json.JSONDecoder(parse_float=str, parse_int=str).decode
    with io.TextIOWrapper(file.stream(), encoding, "backslashreplace") as lines:
        for line in filter(str.strip, lines):
            try:
                record = decode(line.lstrip("\ufeff"))
            except ValueError:
                record = None
            yield record if isinstance(record, dict) else None


@dataclass
class JsonPart(Part):
    encoding: str

    def read(self, first_look: bool = False) -> Iterator[pa.Table]:
        records = _records(self.file, self.encoding)
        while batch := list(islice(records, FIRST_LOOK_ROWS if first_look else _BATCH_LINES)):
            rows = {
                ours: pa.array([_text((record or {}).get(self.header[at])) for record in batch], pa.string())
                for ours, at in self.columns.items()
            }
            yield pa.table({**rows, MALFORMED: [record is None for record in batch]})


def json_parts(file: File, layout: Layout, settings: InputSettings) -> list[Part]:
    first = list(islice(_records(file, settings.encoding), FIRST_LOOK_ROWS))
    if not first:
        return []
    if first.count(None) * 2 > len(first):
        raise ValueError("JSON is read only as lines, each with one row's object.")
    header = list(dict.fromkeys(name for record in first for name in record or ()))
    columns = match_header(file, header, layout, settings.columns)
    rows = max(len(first), file.size // _BYTES_PER_ROW)
    return [JsonPart(file, columns, header, rows, settings.encoding, may_have_numeric_dates=True)]


def _text(value: object) -> str | None:
    """A spreadsheet's whole numbers are floats, and the id 7 must not become 7.0."""
    return None if value is None else str(int(value) if isinstance(value, float) and value.is_integer() else value)


def sheet_parts(file: File, layout: Layout, settings: InputSettings) -> list[Part]:
    """Every sheet that has the columns. One that has hardly any of them is notes."""
    from python_calamine import CalamineError, CalamineWorkbook

    parts: list[Part] = []
    notes = {}
    try:
        with file.stream() as stream:
            book = CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
        for name in book.sheet_names:
            text = io.StringIO()
            csv.writer(text).writerows(map(_text, row) for row in book.get_sheet_by_name(name).iter_rows())
            try:
                parts += delimited.parts(file, layout, settings, text.getvalue().encode())
            except NoHeader as error:
                notes[f"sheet {name!r} of {file.relative}"] = error
    except CalamineError as error:
        raise ValueError(error) from error
    if notes and not parts:
        raise next(iter(notes.values()))
    say_left_out(list(notes))
    return parts
