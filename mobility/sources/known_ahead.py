"""The user's own columns that are known in advance, such as weather or events, in a file or a request."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from .layouts import Column, Layout
from .values import as_amounts, as_flags


def widened(layout: Layout, names: Sequence[str]) -> Layout:
    """With these columns, if they are there, as text. Brackets keep them apart from ours."""
    return replace(layout, columns={**layout.columns, **{f"[{name}]": Column("text") for name in names}})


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
    values = pa.concat_tables(parts)
    # A later number for the same time and region corrects an earlier one. Events may coincide.
    is_corrected = values.select(["time", "region_id", "column"]).to_pandas().duplicated(keep="last").to_numpy()
    return values.filter(pc.or_(values["number"].is_null(), pa.array(~is_corrected)))
