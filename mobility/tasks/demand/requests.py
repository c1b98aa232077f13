"""The recent trips or counts that a request gives, and what it knows of the steps to come."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from ...serving.requests import Request, instants
from ...serving.stored import Card
from ...sources.counts import UNNAMED, as_counted, values_in
from ...sources.known_ahead import widened
from ...sources.layouts import COUNTS, KNOWN_AHEAD, TRIPS
from ...sources.rows import REASON

AS_OF = "as_of"


def read(request: Request, card: Card, as_of: object) -> pa.Table:
    """One table for the model: the rows, then those of `input.known_ahead`. The model judges trips itself."""
    ahead = request.known_ahead()
    names = [name[1:-1] for name in ahead.column_names if name.startswith("[")] if ahead else []
    rows, given = recent_rows(request, names)
    # What the request itself knows comes last, and so counts.
    rows = pa.concat_tables([rows, *filter(None, (ahead, given))], promote_options="default")
    if REASON in rows.column_names:
        rows = rows.filter(rows[REASON].is_null()).drop_columns(REASON)
    if as_of is not None:
        rows = rows.append_column(AS_OF, pa.repeat(instants(as_of, card.timezone, AS_OF)[0], len(rows)))
    return rows.rename_columns([name[1:-1] if name.startswith("[") else name for name in rows.column_names])


def recent_rows(request: Request, names: Sequence[str]) -> tuple[pa.Table, pa.Table | None]:
    """Counts, or trips with their reasons to be rejected; and the rows that give a value for any of `names`."""
    if (header := request.header(COUNTS)) is not None or request.header(TRIPS) is None:
        rows = request.typed(widened(COUNTS, names))
        values = values_in(COUNTS.match(header or [], request.columns))
        counted, given = as_counted(rows, values), _with_values(rows)
        # A row may be there for what is known ahead alone.
        is_empty = pc.coalesce(*(counted[name] for name in values)).is_null()
        is_aside = pc.equal(counted[REASON], UNNAMED).fill_null(False)
        counted = counted.filter(
            pc.invert(pc.and_(is_empty, pc.or_(is_aside, _has_value(rows)) if names else is_aside))
        )
        return request.usable(counted).drop_columns(REASON), given
    trips = request.typed(TRIPS)
    if "user_id" in trips.column_names:
        trips = trips.drop_columns("user_id")
    if not names or request.header(KNOWN_AHEAD) is None:
        return trips, None
    return trips, _with_values(request.typed(widened(KNOWN_AHEAD, names)))


def _has_value(rows: pa.Table) -> pa.ChunkedArray:
    return pc.coalesce(*(rows[name] for name in rows.column_names if name.startswith("["))).is_valid()


def _with_values(rows: pa.Table) -> pa.Table | None:
    names = [name for name in rows.column_names if name.startswith("[")]
    return rows.filter(_has_value(rows)).select(["time", "region_id", *names]) if names else None
