"""Gives raw columns their types, and each row the first reason to reject it. Serving uses this too."""

from collections.abc import Iterator, Mapping
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.clock import DAY_S, INSTANT
from ..core.splits import HISTORY, TEST, TRAIN, VALIDATION
from .layouts import Layout
from .times import Clock, as_instants, as_span, as_step_times, as_track_times, with_date
from .values import (
    IDS,
    NO_ID,
    NO_VALUE,
    as_amounts,
    as_coordinates,
    as_counts,
    as_flags,
    as_ids,
    as_text,
    as_zone_ids,
    plain,
    to_numpy,
)

REASON = "reject_reason"
EMPTY_ROW = "empty row"
MALFORMED = "malformed"  # a reader adds this column to rows that it could not split into fields
_TYPES = {"text": pa.string(), "number": pa.float64(), "time": INSTANT, "flag": pa.bool_(), "count": pa.float64()}
_SERIES = ("region_id", "origin_id", "destination_id")  # the columns that tell counts apart
_PERIODS = {
    **{period: period for period in (TRAIN, VALIDATION, TEST, HISTORY)},
    **{"training": TRAIN, "val": VALIDATION, "valid": VALIDATION, "dev": VALIDATION, "testing": TEST},
}
Columns = Mapping[str, pa.Array]
Checks = Iterator[tuple[str, np.ndarray]]


def row_schema(layout: Layout) -> pa.Schema:
    """Fixes and pings are many and their owners few, so those ids are dictionary-encoded."""
    columns = {name: _TYPES[column.kind] for name, column in layout.columns.items() if column.kind != "date"}
    return pa.schema(
        {**columns, **({layout.owner: IDS} if "time" in columns and layout.owner else {}), REASON: pa.string()}
    )


def typed_rows(raw: Columns, layout: Layout, clock: Clock) -> pa.Table:
    """All of the layout's columns, null where `raw` lacks them, and `reject_reason`. Rows keep their order."""
    raw = {name: values if name == layout.owner else plain(values) for name, values in raw.items()}
    count = len(next(iter(raw.values())))
    schema = row_schema(layout)
    main_time = next((name for name, column in layout.columns.items() if column.kind == "time"), "")
    raw |= _with_dates(raw, main_time, clock)

    typed = {}
    if "started_at" in raw and "finished_at" in raw:
        typed["started_at"], typed["finished_at"] = as_span(raw["started_at"], raw["finished_at"], clock)
    for name, stored in zip(schema.names[:-1], schema.types, strict=False):
        kind, values = layout.columns[name].kind, raw.get(name)
        if values is None or values.null_count == count:
            typed[name] = _nulls(stored, count)
        elif name == "time" and not layout.owner:
            series = [raw[key] for key in _SERIES if key in raw]
            typed[name] = as_step_times(values, series, clock.of(name))
        elif name == "time":
            typed[name] = as_track_times(values, typed[layout.owner or ""], clock.of(name))
        elif kind == "time":
            typed[name] = typed[name] if name in typed else as_instants(values, clock.of(name))
        elif name.endswith(("lon", "lat")):
            typed[name] = as_coordinates(values, name.endswith("lat"))
        elif kind == "count":
            typed[name] = as_counts(values)
        elif kind == "number":
            typed[name] = as_amounts(values, next((raw[lat] for lat in raw if lat.endswith("lat")), None))
        elif name in ("user_id", layout.owner):
            typed[name] = as_ids(values, NO_ID).cast(stored)
        elif kind == "text":
            typed[name] = as_zone_ids(values) if name.endswith(("_zone", *_SERIES)) else as_text(values, NO_VALUE)
        else:
            typed[name] = as_flags(values)
    if "split" in raw:
        known = pc.index_in(pc.utf8_lower(typed["split"]), pa.array(_PERIODS))
        typed["split"] = pa.array(_PERIODS.values()).take(known)

    reasons: list[str] = []
    first = np.full(count, -1, np.int8)
    for reason, broken in _checks(raw, typed, layout, main_time):
        if broken.any():
            first[broken & (first < 0)] = len(reasons)
            reasons.append(reason)
    typed[REASON] = pa.array(reasons).take(pa.array(first, mask=first < 0)) if reasons else _nulls(pa.string(), count)
    return pa.table([typed[name] for name in schema.names], schema=schema)


def _with_dates(raw: Columns, main_time: str, clock: Clock) -> Columns:
    """The time columns, completed by the date columns where they hold only the time of day."""
    if "date" not in raw or main_time not in raw:
        return {}
    whole = {main_time: with_date(raw["date"], raw[main_time], clock)}
    if (ends := raw.get("finished_at")) is not None:
        whole["finished_at"] = dated = with_date(raw.get("end_date", raw["date"]), ends, clock)
        if "end_date" not in raw and dated is not ends:
            # An end that is earlier by more than a change of the clocks is on the next day.
            wall = Clock("UTC", clock.date_order)
            start, end, day = (as_instants(times, wall) for times in (whole[main_time], dated, raw["date"]))
            overnight = pc.greater(pc.minutes_between(end, start), 60).fill_null(False)
            days = pc.add(day, pc.multiply(overnight.cast(pa.int64()), DAY_S).cast(pa.duration("s")))
            whole["finished_at"] = with_date(days, ends, clock)
    return whole


def _nulls(kind: pa.DataType, count: int) -> pa.Array:
    """A slice of one shared array, so that absent columns cost neither time nor memory."""
    return _shared_nulls(kind, 1 << count.bit_length())[:count]


@lru_cache(32)
def _shared_nulls(kind: pa.DataType, count: int) -> pa.Array:
    return pa.nulls(count, kind)


def _missing(values: pa.Array) -> np.ndarray:
    return np.asarray(values.is_null()) if values.null_count else np.zeros(len(values), bool)


def _blank(values: pa.Array) -> np.ndarray:
    return _missing(as_text(values, NO_VALUE) if pa.types.is_string(values.type) else values)


def _checks(raw: Columns, typed: Columns, layout: Layout, main_time: str) -> Checks:
    if MALFORMED in raw:
        yield "malformed row", np.asarray(raw[MALFORMED].fill_null(False))
    stored = [name for name in raw if name in typed and name != layout.owner]
    if all(typed[name].null_count for name in stored):
        yield EMPTY_ROW, np.logical_and.reduce([_blank(raw[name]) for name in stored])
    if layout.owner:
        yield f"missing {layout.owner.removesuffix('_id')}", _missing(typed[layout.owner])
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
    for name in ("split", "is_target", "occupied"):
        if name in raw:
            yield f"unreadable {name}", _missing(typed[name])
    for name in {"position", "rank"} & set(raw):
        yield f"unreadable {name}", _missing(typed[name]) & ~_blank(raw[name])
    for prefix in (name.removesuffix("lon") for name in typed if name.endswith("lon")):
        # A query for a destination has no destination.
        if any(name.startswith(prefix) for need in layout.needs for group in need for name in group):
            yield from _position_checks(typed, prefix)
    if "accuracy_m" in raw:
        yield "negative accuracy", to_numpy(typed["accuracy_m"]) < 0  # how phones mark an invalid fix


def _position_checks(typed: Columns, prefix: str) -> Checks:
    lon, lat = to_numpy(typed[f"{prefix}lon"]), to_numpy(typed[f"{prefix}lat"])
    if typed[f"{prefix}lon"].null_count or typed[f"{prefix}lat"].null_count:
        named = [~_missing(typed[name]) for name in ("place_id", f"{prefix}zone", f"{prefix}name") if name in typed]
        yield "missing coordinates", (np.isnan(lon) | np.isnan(lat)) & ~np.logical_or.reduce(named)
    yield "impossible position", (lon > 180) | (lon < -180) | (lat > 90) | (lat < -90)
    yield "at (0, 0)", (lon == 0) & (lat == 0)
