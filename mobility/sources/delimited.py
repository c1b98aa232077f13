"""CSV and its relatives. The header is the first line that names the columns we need."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from ..errors import MobilityError
from .files import File
from .layouts import Layout
from .part import NoHeader, Part, match_header
from .rows import MALFORMED
from .settings import InputSettings

_DELIMITERS = ",;\t|"
_HEAD_BYTES = 1 << 16
_HEAD_LINES = 60
_BLOCK_BYTES = 16 << 20
_DEGREES_OR_TIME = rb"\d[.,]\d{3}|\d:\d\d|\d{9}"


def _open(file: File, encoding: str, text: bytes | None) -> pa.NativeFile:
    return pa.transcoding_input_stream(file.stream(), encoding, "utf-8") if text is None else pa.BufferReader(text)


def _fields(line: bytes | str, delimiter: str) -> list[str]:
    text = line if isinstance(line, str) else line.decode("utf-8-sig", "backslashreplace")
    text = text.strip(None if delimiter == " " else "\r\n")
    return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])


@dataclass
class DelimitedPart(Part):
    encoding: str
    delimiter: str
    header_bytes: int
    width: int  # of most rows, which may end in more separators than the header
    text: bytes | None  # a sheet of a workbook, in place of the file's own bytes

    def read(self, first_look: bool = False) -> Iterator[pa.Table]:
        size = _HEAD_BYTES if first_look else _BLOCK_BYTES
        with _open(self.file, self.encoding, self.text) as stream:
            stream.read(self.header_bytes)
            rest = b""
            while block := stream.read_buffer(size):
                text = b"".join([rest, block])
                end = _last_row_end(text) if len(block) == size else len(text)
                yield from split_rows(text[:end], self.columns, self.delimiter, len(self.header), self.width)
                rest = text[end:]
            yield from split_rows(rest, self.columns, self.delimiter, len(self.header), self.width)


def _last_row_end(text: bytes) -> int:
    """Just past the last line end that is outside quotes; a quote that never closes does not count."""
    last = end = max(text.rfind(b"\n"), text.rfind(b"\r"), 0)
    quotes = text.count(b'"', 0, end)
    while quotes % 2 and last - end < _HEAD_BYTES and end > 0:
        earlier = max(text.rfind(b"\n", 0, end), 0)
        quotes -= text.count(b'"', earlier, end)
        end = earlier
    return (last if quotes % 2 else end) + 1


def split_rows(text: bytes, columns: dict[str, int], delimiter: str, named: int, width: int) -> Iterator[pa.Table]:
    """Rows of `named` fields, or more if the extra ones are empty. Others are marked as malformed."""
    if not text or text.isspace():
        return
    odd: dict[int, str] = {}

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        odd[row.number - 1] = row.text
        return "skip"

    if not text.isascii():
        # Escapes keep two ids apart even where their bytes are not UTF-8.
        text = text.decode("utf-8", "backslashreplace").encode()
    if delimiter == " " and re.search(rb"(?m)  |^ | \r?$", text):  # columns aligned by eye
        text = re.sub(rb"(?m)^ +| +(?= |\r?$)", b"", text)
    names = [str(position) for position in range(width)]
    wanted = sorted({str(position) for position in columns.values()} | set(names[named:]))
    table = arrow_csv.read_csv(
        pa.BufferReader(text),
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
        arrow_csv.ParseOptions(delimiter=delimiter, invalid_row_handler=set_aside),
        arrow_csv.ConvertOptions(
            include_columns=wanted,
            column_types=dict.fromkeys(wanted, pa.string()),
            strings_can_be_null=True,
            null_values=[""],
            check_utf8=False,
        ),
    )
    if b'"' in text and len(table) + len(odd) < sum(map(bool, text.splitlines())):
        # Some row spans lines: a note may, but a stray quote would swallow the rows after it.
        yield _odd_rows(list(_careful_rows(text, delimiter, named)), columns, named)
        return
    rows = {ours: table[str(position)] for ours, position in columns.items()}
    if overflow := [table[name].is_valid() for name in names[named:] if table[name].null_count < len(table)]:
        rows[MALFORMED] = reduce(pc.or_, overflow)
    if not odd:
        yield pa.table(rows)
        return
    # The rows of another width go back where they stood.
    lines = {number: _fields(line, delimiter) for number, line in odd.items() if line.strip()}
    numbers = np.concatenate([np.delete(np.arange(len(table) + len(odd)), list(odd)), list(lines)])
    both = [pa.table(rows), _odd_rows(list(lines.values()), columns, named)]
    yield pa.concat_tables(both, promote_options="default").take(np.argsort(numbers))


def _careful_rows(text: bytes, delimiter: str, named: int) -> Iterator[list[str]]:
    """A quote runs on over lines only if it closes soon, with no whole row inside it."""
    lines, at = [line.decode() for line in text.splitlines(keepends=True) if line.strip()], 0
    while at < len(lines):
        reader = csv.reader(lines[at : at + _HEAD_LINES], delimiter=delimiter, strict=True)
        try:
            fields = next(reader)
        except csv.Error:
            fields = []
        inner = lines[at + 1 : at + reader.line_num - 1]
        whole = fields and all(len(_fields(line, delimiter)) < named for line in inner)
        yield fields if whole else []
        at += reader.line_num if whole else 1


def _odd_rows(lines: Sequence[list[str]], columns: dict[str, int], named: int) -> pa.Table:
    whole = [len(fields) >= named and not "".join(fields[named:]).strip() for fields in lines]
    rows = {
        ours: pa.array([fields[at] if ok else None for fields, ok in zip(lines, whole, strict=True)], pa.string())
        for ours, at in columns.items()
    }
    return pa.table({**rows, MALFORMED: pa.array([not ok for ok in whole], pa.bool_())})


def parts(file: File, layout: Layout, settings: InputSettings, text: bytes | None = None) -> list[Part]:
    with _open(file, settings.encoding, text) as stream:
        head = stream.read(_HEAD_BYTES)
    lines = head.splitlines(keepends=True)[:_HEAD_LINES]
    if not head.strip():
        return []
    if b"\0" in head:
        raise MobilityError(
            f"{file.uri} is not {settings.encoding} text. Save it as UTF-8, or set input.encoding, such as utf-16."
        )
    above, delimiter, header = _find_header(file, lines, layout, settings)
    columns = match_header(file, header, layout, settings.columns)
    while not header[-1]:
        header.pop()
    width = max(len(header), _usual_width(lines[above:], delimiter))
    rows = len(text or b"") or file.size * (5 if file.codec else 1)
    rows = rows * len(lines) // sum(map(len, lines))
    skipped = sum(map(len, lines[:above]))
    part = DelimitedPart(file, columns, header, rows, settings.encoding, delimiter, skipped, width, text)
    part.may_have_numeric_dates = bool(re.search(rb"(?<![\d./-])\d\d?[-/.]\d\d?[-/.]\d\d", head))
    return [part]


def _usual_width(lines: list[bytes], delimiter: str) -> int:
    widths = Counter(len(_fields(line, delimiter)) for line in lines if line.strip())
    return max(widths, key=widths.__getitem__, default=0)


def _find_header(file: File, lines: list[bytes], layout: Layout, settings: InputSettings) -> tuple[int, str, list[str]]:
    """The number of lines above the rows, the delimiter, and the columns' names."""
    best = (-1, 0), 0, ",", [""]
    for delimiters in (_DELIMITERS, " "):  # spaces last, since a title has them too
        for above, line in enumerate(lines, 1):
            for delimiter in delimiters:
                header = [name.strip() for name in _fields(line, delimiter)]
                found = layout.match(header, settings.columns)
                if not layout.unmet(found):
                    return above, delimiter, header
                fit = len(found), 0 if found else len(header)
                if fit > best[0] and delimiter != " ":
                    best = fit, above, delimiter, header
    (known, _), above, delimiter, header = best
    if known > 1 or layout.name == "pois":
        return above, delimiter, header
    rows, is_data = [line for line in lines if line.strip()], re.search(_DEGREES_OR_TIME, lines[above - 1])
    begins = f"begins {rows[0].decode(errors='replace').strip()[:100]!r}"
    if not settings.header:
        if is_data:
            raise MobilityError(
                f"{file.uri} has no header: it {begins}. Name its columns in order with input.header, such as "
                "[user_id, time, lon, lat]."
            )
        return above, delimiter, header
    # Commas come late, since they may be decimal marks.
    delimiter = next((one for one in _DELIMITERS[::-1] if _usual_width(rows, one) > 1), " ")
    bare = [row.rstrip().rstrip(delimiter.encode()) for row in rows]
    if _usual_width(bare, delimiter) <= len(settings.header) <= _usual_width(rows, delimiter):
        return 0, delimiter, list(settings.header)
    raise (MobilityError if is_data else NoHeader)(
        f"input.header names {len(settings.header)} columns, but {file.uri} {begins}. Name every field; where spaces "
        "separate them, a date and a time are two."
    )
