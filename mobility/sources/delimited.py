"""CSV and its relatives. The header is the first line that names the columns we need."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from ..errors import MobilityError
from .files import COMPRESSIONS, File
from .layouts import Layout
from .part import MALFORMED, Part, match_header
from .settings import InputSettings

_DELIMITERS = ",;\t|"
_HEAD_BYTES = 1 << 16
_HEAD_LINES = 60
_BLOCK_BYTES = 16 << 20


def _open(file: File, encoding: str) -> pa.NativeFile:
    return pa.transcoding_input_stream(file.system.open_input_stream(file.path), encoding, "utf-8")


def _fields(line: bytes | str, delimiter: str) -> list[str]:
    text = line if isinstance(line, str) else line.decode("utf-8-sig", "backslashreplace")
    return next(csv.reader([text.strip("\r\n")], delimiter=delimiter, skipinitialspace=True), [])


@dataclass
class DelimitedPart(Part):
    encoding: str
    delimiter: str
    header_bytes: int
    width: int  # of most rows, which may end in more separators than the header

    def read(self) -> Iterator[pa.Table]:
        with _open(self.file, self.encoding) as stream:
            stream.read(self.header_bytes)
            rest = b""
            while block := stream.read(_BLOCK_BYTES):
                text = rest + block
                end = _last_row_end(text) if len(block) == _BLOCK_BYTES else len(text)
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
    odd: list[str] = []

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        odd.append(row.text)
        return "skip"

    if not text.isascii():
        # Escapes keep two ids apart even where their bytes are not UTF-8.
        text = text.decode("utf-8", "backslashreplace").encode()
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
    yield pa.table(rows)
    if lines := [_fields(line, delimiter) for line in odd if line.strip()]:
        yield _odd_rows(lines, columns, named)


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
    return pa.table({**rows, MALFORMED: [not ok for ok in whole]})


def parts(file: File, layout: Layout, settings: InputSettings) -> list[Part]:
    with _open(file, settings.encoding) as stream:
        head = stream.read(_HEAD_BYTES)
    lines = head.splitlines(keepends=True)[:_HEAD_LINES]
    if not head.strip():
        return []
    if b"\0" in head:
        raise MobilityError(
            f"{file.uri} is not {settings.encoding} text. Save it as UTF-8, or set input.encoding, such as utf-16."
        )
    best = (-1, 0), 0, ",", [""]
    for number, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            header = [name.strip() for name in _fields(line, delimiter)]
            fit = len(layout.match(header, settings.columns)), len(header)
            if fit[0] > best[0][0] or (fit[0] == 0 == best[0][0] and fit > best[0]):
                best = fit, number, delimiter, header
        if not layout.unmet(layout.match(best[3], settings.columns)):
            break
    _, number, delimiter, header = best
    columns = match_header(file, header, layout, settings.columns)
    while not header[-1]:
        header.pop()
    widths = Counter(len(_fields(line, delimiter)) for line in lines[number + 1 :] if line.strip())
    width = max([len(header), *(width for width, _ in widths.most_common(1))])
    packing = 5 if any(file.path.endswith(suffix) for suffix in COMPRESSIONS) else 1
    rows = packing * file.size * len(lines) // sum(map(len, lines))
    skipped = sum(map(len, lines[: number + 1]))
    part = DelimitedPart(file, columns, header, rows, settings.encoding, delimiter, skipped, width)
    part.may_have_numeric_dates = bool(re.search(rb"(?<![\d./-])\d\d?[-/.]\d\d?[-/.]\d\d", head))
    return [part]
