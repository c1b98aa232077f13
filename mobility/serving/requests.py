"""What a model is asked, typed by the same rules as the files that it was trained on."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import MobilityError
from ..sources.layouts import MOMENTS, Layout, named_utc
from ..sources.rows import REASON, typed_rows
from ..sources.times import Clock, ambiguous_dates, date_orders


@dataclass(kw_only=True)
class Request(ABC):
    name: str = "the input"
    columns: Mapping[str, str] = field(default_factory=dict)  # our names to theirs

    @abstractmethod
    def header(self, layout: Layout) -> Sequence[str] | None:
        """None if the rows cannot be of this kind."""

    @abstractmethod
    def typed(self, layout: Layout) -> pa.Table:
        """In input order, each row with any reason to reject it."""

    def usable(self, rows: pa.Table) -> pa.Table:
        """A program can mend what it sends, so a bad row is an error."""
        return all_usable(rows, self.name)

    def known_ahead(self) -> pa.Table | None:
        """The rows of `input.known_ahead` as they are now, if there is a config that names it."""
        return None

    def note(self, message: str) -> None:  # noqa: B027
        """Say what was left out, if there is anyone to tell."""

    def account(self, counts: Mapping[str | None, int]) -> None:
        """`counts` has rows by the reason they were rejected; None counts those kept."""
        rejected = ", ".join(f"{rows:,} {reason}" for reason, rows in counts.items() if reason and rows)
        if not counts.get(None):
            raise MobilityError(f"There is no usable row in {self.name}: {rejected or 'it is empty'}.")
        if rejected:
            self.note(f"Left out of {sum(counts.values()):,} rows: {rejected}")


@dataclass
class FrameRequest(Request):
    frame: pd.DataFrame
    clock: Clock
    text_ids: Collection[str] = ()  # the columns whose ids do not survive being read as numbers

    def header(self, layout: Layout) -> Sequence[str] | None:
        header = list(map(str, self.frame.columns))
        return None if layout.unmet(layout.match(header, self.columns)) else header

    def typed(self, layout: Layout) -> pa.Table:
        header = list(map(str, self.frame.columns))
        found = layout.match(header, self.columns)
        if unmet := layout.unmet(found) + [name for name in [layout.owner] if name and name not in found]:
            raise MobilityError(f"The input has no column for {'; '.join(unmet)}. It has {header}.")
        raw = {ours: _as_arrow(self.frame.iloc[:, position]) for ours, position in found.items()}
        order = self.clock.date_order
        for name, values in raw.items():
            is_number = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
            if name in self.text_ids and is_number and values.null_count < len(values):
                raise MobilityError(
                    f"{name} holds numbers, but this model's ids are text such as 007, which numbers "
                    "cannot spell. Send them as text; to a server, as JSON or Parquet, since it reads CSV's as numbers."
                )
            if not order and layout.columns[name].kind in ("time", "date") and (orders := date_orders(values[:1000])):
                orders = date_orders(values) or orders
                if len(orders) > 1:
                    raise ambiguous_dates("The input", values, "Write them as 2024-01-31.")
                order = orders.pop()
        return typed_rows(raw, layout, Clock(self.clock.timezone, order, named_utc(header, found)))


def _as_arrow(values: pd.Series) -> pa.Array:
    try:
        array = pa.array(values)
    except pa.ArrowException:  # a mix of types
        array = pa.array(values.astype("string"))
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def all_usable(rows: pa.Table, name: str) -> pa.Table:
    if rows[REASON].null_count < len(rows):
        number = pc.index(rows[REASON].is_valid(), True).as_py()
        raise MobilityError(f"Row {number} of {name} cannot be used: {rows[REASON][number]}. Mend or drop it.")
    return rows


def instants(times: object, timezone: str, name: str) -> pa.ChunkedArray:
    """One time or several, spelled in any way that a file may."""
    given = pd.Series(times if pd.api.types.is_list_like(times) else [times])
    request = FrameRequest(given.to_frame("started_at"), Clock(timezone))
    read = request.typed(MOMENTS)["started_at"] if len(given) else None
    if read is None or read.null_count:
        raise MobilityError(f"{name} cannot be read from {times!r}. Write a time such as 2024-01-31 08:00.")
    return read


def spoiled_as_numbers(ids: pa.Array | pa.ChunkedArray) -> bool:
    """Whether any id would be spelled otherwise once it had been read as a number."""
    return bool(pc.any(pc.match_substring_regex(ids, r"^(-?0\d+|\+\d+|\d+\.\d*0|\d+[eE]\d+)$")).as_py())
