"""Reads the files of `input.known_ahead`, whose columns are the user's own."""

import pyarrow as pa
import pyarrow.compute as pc

from ..errors import MobilityError
from .files import File
from .known_ahead import widened
from .layouts import KNOWN_AHEAD
from .rows import EMPTY_ROW, REASON
from .settings import InputSettings
from .source import open_source, read_header

_MOST_COLUMNS = 30


def read_known_ahead(files: list[File], settings: InputSettings, timezone: str) -> pa.Table:
    """`time`, `region_id`, and every other column in brackets."""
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
