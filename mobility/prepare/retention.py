"""`privacy.retention`: removes every trace of the rows that have grown too old."""

from collections.abc import Sequence
from datetime import date
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ..core.clock import midnight
from ..core.schemas import AREAS, DAILY_QUALITY, QUALITY, REGIONS, TRACE_START, Table
from ..core.tables import Edit, Tables


def has_expired(tables: Tables, first_day: date | None) -> bool:
    if first_day is None:
        return False
    if tables.manifest.expiring or not tables.has(DAILY_QUALITY.name):  # an unfinished removal, or format 1
        return bool(tables.names())
    oldest = tables.facts(DAILY_QUALITY.name)["first_day"]
    return oldest is not None and oldest < first_day.isoformat()


def expire(tables: Tables, facts: Sequence[Table], first_day: date, timezone: str) -> None:
    """The facts lose their old rows and versions. All that was derived from them goes, to be made again."""
    edits: dict[str, Edit | None] = dict.fromkeys(set(tables.names()) - {AREAS.name})
    # Totals only. Models could not be compared on other regions.
    edits |= dict.fromkeys((REGIONS.name, QUALITY.name), lambda totals: totals)
    for table in facts:
        edits[table.name] = partial(_recent, table, first_day, midnight(first_day, timezone))
    tables.rewrite(edits, expiring=True)


def _recent(table: Table, first_day: date, start: pa.Scalar, rows: pa.Table) -> pa.Table:
    dates = rows[table.day]
    rows = rows.filter(pc.greater_equal(dates, first_day if dates.type == pa.date32() else start).fill_null(True))
    changed = {}
    if table.person and dates.null_count:  # such a row would never expire
        changed[table.person] = pc.if_else(rows[table.day].is_valid(), rows[table.person], None)
    if "since" in rows.column_names:  # a trace that has lost its resume point now starts at the cut
        lost = pc.less(rows["since"], start.value)
        changed |= {
            n: pc.if_else(lost, TRACE_START, rows[n]) for n in ("since", "settled_by") if n in rows.column_names
        }
    return pa.table({name: changed.get(name, rows[name]) for name in rows.column_names})
