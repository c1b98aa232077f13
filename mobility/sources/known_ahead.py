"""Reads the user's own columns that are known in advance, such as weather or events."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from ..errors import MobilityError
from .files import File
from .layouts import KNOWN_AHEAD, Column, Layout
from .rows import EMPTY_ROW, REASON
from .settings import InputSettings
from .values import as_amounts, as_flags

_MOST_COLUMNS = 30


def widened(layout: Layout, names: Sequence[str]) -> Layout:
    """With these columns, if they are there, as text. Brackets keep them apart from ours."""
    return replace(layout, columns={**layout.columns, **{f"[{name}]": Column("text") for name in names}})


def read_known_ahead(files: list[File], settings: InputSettings, timezone: str) -> pa.Table:
    """`time`, `region_id`, and every other column in brackets."""
    from .source import open_source, read_header

    # Its columns are its own, so the main input's names and header do not apply, unless it has them too.
    plain = settings.model_copy(update={"header": None, "columns": {}})
    try:
        header = read_header(files[0], KNOWN_AHEAD, plain)
    except MobilityError:
        plain = plain.model_copy(update={"columns": {k: v for k, v in settings.columns.items() if k == "time"}})
        header = read_header(files[0], KNOWN_AHEAD, plain)
    if settings.columns.get("region_id") in header:
        plain = plain.model_copy(update={"columns": {**plain.columns, "region_id": settings.columns["region_id"]}})
    own = KNOWN_AHEAD.match(header, plain.columns).values()
    names = [name.strip() for at, name in enumerate(header) if at not in own and name.strip()]
    if not 0 < len(names) <= _MOST_COLUMNS:
        raise MobilityError(
            f"{files[0].uri} has {len(names)} columns beside its time and region_id. Give 1 to {_MOST_COLUMNS}."
        )
    rows = open_source(files, widened(KNOWN_AHEAD, names), plain, timezone).read_all()
    rows = rows.filter(pc.not_equal(rows[REASON], EMPTY_ROW).fill_null(True))
    if 2 * rows[REASON].null_count < len(rows):
        raise MobilityError(f"Most rows of {files[0].uri} cannot be used: {rows[REASON].drop_null()[0]}.")
    return rows.filter(rows[REASON].is_null()).drop_columns(REASON)


def by_value(rows: pa.Table) -> pa.Table:
    """A row for each value in a bracketed column: `time, region_id, column, number, text`. Yes is 1, and no is 0."""
    names, parts = [name for name in rows.column_names if name.startswith("[")], []
    # A comma that cannot be between thousands shows that it is the decimal mark.
    every = pa.concat_arrays([rows[name].combine_chunks() for name in names])
    decimals = every.filter(pc.match_substring_regex(every, r"^-?(0,\d+|[\d.]+,(\d\d?|\d{4,}))$"))
    for name in names:
        own = rows.filter(pc.and_(rows[name].is_valid(), rows["time"].is_valid()))
        text = own[name].combine_chunks()
        number = pc.coalesce(as_amounts(text, decimals), as_flags(text).cast(pa.float64()))
        labels = {"time": own["time"], "region_id": own["region_id"], "column": pa.repeat(name[1:-1], len(own))}
        parts.append(pa.table({**labels, "number": number, "text": text}))
    return pa.concat_tables(parts)
