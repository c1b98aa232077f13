"""Rows that a caller hands over in memory, read by the same rules as files."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import MobilityError
from .layouts import MOMENTS, Layout, named_utc
from .rows import REASON, typed_rows
from .times import Clock, ambiguous_dates, date_orders


def _as_arrow(values: pd.Series) -> pa.Array:
    try:
        array = pa.array(values)
    except pa.ArrowException:  # a mix of types
        array = pa.array(values.astype("string"))
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def typed_frame(frame: pd.DataFrame, layout: Layout, timezone: str) -> pa.Table:
    """One typed row for each of the frame's. A caller can mend its input, so a bad row is an error."""
    header = [str(name) for name in frame.columns]
    found = layout.match(header, {})
    unmet = layout.unmet(found) + ["user_id"] * ("user_id" in layout.columns and "user_id" not in found)
    if unmet:
        raise MobilityError(f"The input has no column for {'; '.join(unmet)}. It has {list(frame.columns)}.")
    raw = {ours: _as_arrow(frame.iloc[:, position]) for ours, position in found.items()}
    order = None
    for name, values in raw.items():
        if layout.columns[name].kind in ("time", "date") and (orders := date_orders(values[:1000])):
            orders = date_orders(values) or orders
            if len(orders) > 1:
                raise ambiguous_dates("The input", values, "Write them as 2024-01-31.")
            order = orders.pop()
    return all_usable(typed_rows(raw, layout, Clock(timezone, order, named_utc(header, found))), "the input")


def with_as_of(visits: pa.Table, as_of: object, timezone: str) -> pa.Table:
    if as_of is None:
        return visits
    if visits["as_of"].null_count < len(visits):
        raise MobilityError("The input has its own as_of column. Drop that, or the as_of given beside it.")
    moment = typed_frame(pd.DataFrame({"started_at": [as_of]}), MOMENTS, timezone)["started_at"][0]
    return visits.set_column(visits.column_names.index("as_of"), "as_of", pa.repeat(moment, len(visits)))


def all_usable(rows: pa.Table, name: str) -> pa.Table:
    if rows[REASON].null_count < len(rows):
        number = pc.index(rows[REASON].is_valid(), True).as_py()
        raise MobilityError(f"Row {number} of {name} cannot be used: {rows[REASON][number]}. Mend or drop it.")
    return rows
