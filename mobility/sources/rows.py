"""Gives raw columns their types, and each row the first reason to reject it. Serving uses this too."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.clock import INSTANT
from ..core.splits import HISTORY, TEST, TRAIN, VALIDATION
from .layouts import Layout
from .part import MALFORMED
from .times import Clock, as_instants, as_span
from .values import as_amounts, as_flags, as_numbers, as_text, to_numpy

REASON = "reject_reason"
EMPTY_ROW = "empty row"
_TYPES = {"text": pa.string(), "number": pa.float64(), "time": INSTANT, "flag": pa.bool_()}
_READERS = {"text": as_text, "number": as_numbers, "flag": as_flags}
_PERIODS = {
    **{period: period for period in (TRAIN, VALIDATION, TEST, HISTORY)},
    **{"training": TRAIN, "val": VALIDATION, "valid": VALIDATION, "dev": VALIDATION, "testing": TEST},
}
Columns = Mapping[str, pa.Array]
Checks = Iterator[tuple[str, np.ndarray]]


def row_schema(layout: Layout) -> pa.Schema:
    columns = {name: _TYPES[column.kind] for name, column in layout.columns.items() if name != "date"}
    return pa.schema({**columns, REASON: pa.string()})


def typed_rows(raw: Columns, layout: Layout, clock: Clock) -> pa.Table:
    """All of the layout's columns, null where `raw` lacks them, and `reject_reason`."""
    raw = {
        name: values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
        for name, values in raw.items()
    }
    count = len(next(iter(raw.values())))
    schema = row_schema(layout)
    main_time = next((name for name, column in layout.columns.items() if column.kind == "time"), None)
    if main_time and "date" in raw:
        raw[main_time] = _with_date(raw["date"], raw[main_time])

    typed = {}
    if "started_at" in raw and "finished_at" in raw:
        typed["started_at"], typed["finished_at"] = as_span(raw["started_at"], raw["finished_at"], clock)
    for name in schema.names[:-1]:
        kind = layout.columns[name].kind
        if name not in raw or raw[name].null_count == count:
            typed[name] = pa.nulls(count, _TYPES[kind])
        elif kind == "number" and not name.endswith(("lon", "lat")):
            typed[name] = as_amounts(raw[name], next((raw[lat] for lat in raw if lat.endswith("lat")), None))
        elif name not in typed:
            typed[name] = as_instants(raw[name], clock) if kind == "time" else _READERS[kind](raw[name])
    if "split" in raw:
        known = pc.index_in(pc.utf8_lower(typed["split"]), pa.array(_PERIODS))
        typed["split"] = pa.array(_PERIODS.values()).take(known)

    reasons: list[str] = []
    first = np.full(count, -1, np.int8)
    for reason, broken in _checks(raw, typed, layout, main_time):
        if broken.any():
            first[broken & (first < 0)] = len(reasons)
            reasons.append(reason)
    typed[REASON] = pa.nulls(count, pa.string())
    if reasons:
        typed[REASON] = pa.array(reasons).take(pa.array(first, mask=first < 0))
    return pa.table([typed[name] for name in schema.names], schema=schema)


def _with_date(dates: pa.Array, times: pa.Array) -> pa.Array:
    """Join a date column to a column that holds only the time of day."""
    if pa.types.is_time(times.type):
        times = times.cast(pa.string())
    if not pa.types.is_string(times.type):
        return times
    sample = times[:: len(times) // 100 + 1].drop_null()
    if pc.match_substring_regex(sample, r"^\s*\d\d?:\d\d").true_count * 2 <= len(sample):
        return times
    return pc.binary_join_element_wise(dates.cast(pa.string()), times, " ")


def _missing(values: pa.Array) -> np.ndarray:
    return np.asarray(values.is_null()) if values.null_count else np.zeros(len(values), bool)


def _blank(values: pa.Array) -> np.ndarray:
    return _missing(as_text(values) if pa.types.is_string(values.type) else values)


def _checks(raw: Columns, typed: Columns, layout: Layout, main_time: str | None) -> Checks:
    if MALFORMED in raw:
        yield "malformed row", np.asarray(raw[MALFORMED])
    stored = [name for name in raw if name in typed and name != "user_id"]
    if all(typed[name].null_count for name in stored):
        yield EMPTY_ROW, np.logical_and.reduce([_blank(raw[name]) for name in stored])
    if "user_id" in typed:
        yield "missing user", _missing(typed["user_id"])
    for name in stored:
        if layout.columns[name].kind == "time" and typed[name].null_count:
            unread = _missing(typed[name])
            yield "unreadable time", unread if name == main_time else unread & ~_blank(raw[name])
    if "started_at" in typed and layout.name == "visits":
        for end in {"last_seen_at", "finished_at"} & set(raw):
            yield (
                "ends before it starts",
                np.asarray(pc.less(typed[end], typed["started_at"]).fill_null(False)),
            )
    for name in ("split", "is_target"):
        if name in raw:
            yield f"unreadable {name}", _missing(typed[name])
    for prefix in (name.removesuffix("lon") for name in typed if name.endswith("lon")):
        # A query for a destination has no destination.
        if any(name.startswith(prefix) for need in layout.needs for group in need for name in group):
            yield from _position_checks(typed, prefix)


def _position_checks(typed: Columns, prefix: str) -> Checks:
    lon, lat = to_numpy(typed[f"{prefix}lon"]), to_numpy(typed[f"{prefix}lat"])
    unnamed = np.ones(len(lon), bool)
    for name in ("place_id", f"{prefix}zone", f"{prefix}name"):
        if name in typed:
            unnamed &= _missing(typed[name])
    yield "missing coordinates", unnamed & np.isnan(lon + lat)
    yield "impossible position", (np.abs(lon) > 180) | (np.abs(lat) > 90)
    yield "at (0, 0)", (lon == 0) & (lat == 0)
