"""Which of an input's rows are wanted, and which columns beside ours."""

from dataclasses import dataclass, replace
from datetime import date, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from ..core.clock import midnight
from ..core.schemas import stored_names
from .layouts import Column, Layout
from .rows import EMPTY_ROW, REASON
from .settings import InputSettings
from .values import keep_where

OUTSIDE_DATES, NOT_ALLOWED = "outside input.from and input.to", "left out by input.where"


@dataclass(frozen=True)
class Selection:
    settings: InputSettings
    timezone: str
    expired_before: date | None = None

    def widened(self, layout: Layout) -> Layout:
        """With the user's columns as text. Brackets keep them apart from ours, and do not count in a match."""
        theirs = [f"[{name}]" for name in (*self.settings.extra_columns, *self.settings.where)]
        columns = {**layout.columns, **dict.fromkeys(theirs, Column("text"))}
        return replace(layout, columns=columns, needs=[*layout.needs, *([[name]] for name in theirs)])

    def __call__(self, rows: pa.Table) -> pa.Table:
        """Unwanted rows are rejected, whatever else is wrong with them. Expired ones are not even counted."""
        settings, time = self.settings, "time" if "time" in rows.column_names else "started_at"
        if self.expired_before:
            rows = rows.filter(
                pc.greater_equal(rows[time], midnight(self.expired_before, self.timezone)).fill_null(True)
            )
            if rows[time].null_count and "user_id" in rows.column_names:  # such a row would never expire
                rows = _with(
                    rows, "user_id", keep_where(*(c.combine_chunks() for c in (rows[time].is_valid(), rows["user_id"])))
                )
        for name, allowed in settings.where.items():
            other = pc.invert(pc.is_in(rows[f"[{name}]"], pa.array(allowed, pa.string())))
            was_split = pc.invert(pc.is_in(rows[REASON], pa.array([EMPTY_ROW, "malformed row"])))
            rows = _rejected(rows, pc.and_(other, was_split), NOT_ALLOWED)
        if settings.first:
            rows = _rejected(rows, pc.less(rows[time], midnight(settings.first, self.timezone)), OUTSIDE_DATES)
        if settings.last:
            end = midnight(settings.last + timedelta(days=1), self.timezone)
            rows = _rejected(rows, pc.greater_equal(rows[time], end), OUTSIDE_DATES)
        for name, stored in stored_names(settings.extra_columns).items():
            rows = rows.append_column(stored, rows[f"[{name}]"])
        return rows.drop_columns([name for name in rows.column_names if name.startswith("[")])


def _rejected(rows: pa.Table, which: pa.ChunkedArray, reason: str) -> pa.Table:
    return _with(rows, REASON, pc.if_else(which.fill_null(False), reason, rows[REASON]))


def _with(rows: pa.Table, name: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    return rows.set_column(rows.column_names.index(name), name, values)
