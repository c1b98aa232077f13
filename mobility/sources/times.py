"""Turns times, however they were typed or spelled, into UTC instants. What cannot be read is null."""

import calendar
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.clock import DAY_S, HOUR_S, INSTANT
from ..errors import MobilityError
from .values import as_numbers, as_text, keep_where, to_numpy

DateOrder = Literal["day-first", "month-first"]

_MICROS = 1_000_000
_UNREADABLE = 0  # as 1970-01-01 00:00 is, in practice
_LATEST = 7_258_118_400 * _MICROS  # the year 2200
_SPREADSHEET_EPOCH_DAYS = 25569
_MONTHS = pa.array([name.lower() for name in calendar.month_abbr])
_NUMERIC_DATE = r"^\s*(?P<first>\d{1,2})[-/.](?P<second>\d{1,2})[-/.](?:\d{4}|\d{2})(?:\D|$)"
_CLOCK = (
    r"(?:,? +|t)?(?:(?P<hour>\d{1,2})[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d(?:[.,]\d+)?))?)?"
    r"[\s\x{202f}]*(?P<half>[ap]m)? *(?P<utc>z|utc|gmt)? *(?:(?P<zone_hours>[+-]\d\d):?(?P<zone_minutes>\d\d)?)?$"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DAY, _MONTH, _NAMED = r"(?P<day>\d{1,2})", r"(?P<month>\d{1,2})", r"(?P<month>[a-z]{3})[a-z]*\.?"
_YEAR = r"(?P<year>\d{4}|\d{2})"
_SPELLINGS = [
    rf"^(?P<year>\d{{4}})[-/.]{_MONTH}[-/.]{_DAY}{_CLOCK}",
    rf"^{_WEEKDAY}{_DAY}\.?[- ]{_NAMED}[- ]{_YEAR}{_CLOCK}",
    rf"^{_WEEKDAY}{_NAMED} {_DAY},? {_YEAR}{_CLOCK}",
    rf"^{_WEEKDAY}{_NAMED} {_DAY} {_CLOCK[:-1]} (?P<year>\d{{4}})$",
]
_ORDERED = {
    "day-first": rf"^{_DAY}[-/.]{_MONTH}[-/.]{_YEAR}{_CLOCK}",
    "month-first": rf"^{_MONTH}[-/.]{_DAY}[-/.]{_YEAR}{_CLOCK}",
}


@dataclass(frozen=True)
class Clock:
    timezone: str  # of times that carry no offset
    date_order: DateOrder | None = None


def date_orders(values: pa.Array) -> set[DateOrder] | None:
    """The orders that fit dates such as 01/02/2024, or None if there are no such dates."""
    if not (pa.types.is_string(values.type) or pa.types.is_large_string(values.type)):
        return None
    dates = pc.extract_regex(values, _NUMERIC_DATE).drop_null()
    if not len(dates):
        return None
    first, second = (to_numpy(as_numbers(dates.field(index))) for index in (0, 1))
    # A majority decides, so that one mistyped row is rejected and not obeyed.
    lead = int(np.sum(first > 12)) - int(np.sum(second > 12))
    return {"day-first", "month-first"} if lead == 0 else {"day-first" if lead > 0 else "month-first"}


def ambiguous_dates(where: str, values: pa.Array, remedy: str) -> MobilityError:
    example = next(text for text in as_text(values).to_pylist() if text and re.match(_NUMERIC_DATE, text))
    return MobilityError(f"{where} has dates such as {example!r}, which could be day or month first. {remedy}")


def as_instants(values: pa.Array, clock: Clock, repeated_hour: str = "earliest") -> pa.Array:
    """`repeated_hour` picks between the two readings of a local time on the night the clocks go back."""
    micros, has_offset = _read(values, clock)
    readable = (micros > _UNREADABLE) & (micros < _LATEST)
    micros = np.where(readable, micros, _UNREADABLE)
    if clock.timezone != "UTC" and not np.all(has_offset):
        wall = pa.array(micros, pa.timestamp("us"))
        zoned = pc.assume_timezone(wall, clock.timezone, ambiguous=repeated_hour, nonexistent="latest")
        micros = np.where(has_offset, micros, np.asarray(zoned.cast(pa.int64())))
    return pa.array(micros, INSTANT, mask=None if readable.all() else ~readable)


def as_span(starts: pa.Array, ends: pa.Array, clock: Clock) -> tuple[pa.Array, pa.Array]:
    """Starts and ends. In a repeated hour, the readings that make the span shortest but not negative."""
    start, end = as_instants(starts, clock), as_instants(ends, clock)
    seconds = to_numpy(pc.subtract(end, start).cast(pa.int64()).cast(pa.float64(), safe=False)) / _MICROS
    backwards, long = pa.array(seconds < 0), pa.array(seconds >= HOUR_S)
    if backwards.true_count:
        end = pc.replace_with_mask(end, backwards, as_instants(ends.filter(backwards), clock, "latest"))
    if long.true_count:
        start = pc.replace_with_mask(start, long, as_instants(starts.filter(long), clock, "latest"))
    return start, end


def _micros(times: pa.Array) -> np.ndarray:
    exact = times.cast(pa.timestamp("us", getattr(times.type, "tz", None)), safe=False)
    return np.asarray(exact.cast(pa.int64()).fill_null(_UNREADABLE))


def _read(values: pa.Array, clock: Clock) -> tuple[np.ndarray, np.ndarray | bool]:
    """Microseconds since 1970, and whether they are UTC already."""
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        return _micros(values), getattr(values.type, "tz", None) is not None
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        return _from_numbers(to_numpy(as_numbers(values)))
    for iso in (pa.timestamp("us"), INSTANT):
        # The first value alone tells cheaply whether the fast path can work.
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            values[:1].cast(pa.string()).cast(iso)
            return _micros(values.cast(pa.string()).cast(iso)), iso.tz is not None
    text = pc.utf8_lower(as_text(values))
    micros, has_offset = _from_numbers(to_numpy(as_numbers(text)))
    for pattern in [*_SPELLINGS, *([_ORDERED[clock.date_order]] if clock.date_order else [])]:
        rows = np.flatnonzero((micros == _UNREADABLE) & np.asarray(text.is_valid()))
        if len(rows):
            parts = pc.extract_regex(text.take(rows), pattern)
            rows = rows[np.asarray(parts.is_valid())]
            micros[rows], has_offset[rows] = _from_parts(parts.drop_null())
    return micros, has_offset


def _from_numbers(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Epoch seconds down to nanoseconds, spreadsheet days, and 20240131235959: their ranges do not meet."""
    micros = np.zeros(len(numbers), np.int64)
    for per_second in (1, 1e3, 1e6, 1e9):
        fits = (numbers >= 1e8 * per_second) & (numbers < 8e9 * per_second)
        micros[fits] = np.round(numbers[fits] * (_MICROS / per_second))
    has_offset = micros != _UNREADABLE
    days = (numbers > 30_000) & (numbers < 80_000)
    micros[days] = np.round((numbers[days] - _SPREADSHEET_EPOCH_DAYS) * DAY_S) * _MICROS
    digits = (numbers > 1.97e13) & (numbers < 2.2e13)
    if digits.any():
        text = pa.array(numbers[digits].astype(np.int64)).cast(pa.string())
        micros[digits] = _micros(pc.strptime(text, "%Y%m%d%H%M%S", "us", error_is_null=True))
    return micros, has_offset


def _from_parts(parts: pa.StructArray) -> tuple[np.ndarray, np.ndarray]:
    def number(name: str) -> np.ndarray:
        field = parts.field(name)
        return np.nan_to_num(to_numpy(as_numbers(keep_where(pc.not_equal(field, ""), field))))

    def has(name: str, prefix: str = "") -> np.ndarray:
        return np.asarray(pc.match_substring_regex(parts.field(name), f"^{prefix or '.'}"))

    year, day, hour, minute, second = map(number, ("year", "day", "hour", "minute", "second"))
    year = np.where(year < 70, year + 2000, np.where(year < 100, year + 1900, year))
    month = number("month") + np.asarray(pc.index_in(parts.field("month"), _MONTHS).fill_null(0))
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    date = months.astype("datetime64[D]") + (day - 1).astype(int)
    real = (month >= 1) & (month <= 12) & (date.astype("datetime64[M]") == months)
    real &= (hour <= np.where(has("half"), 12, 23)) & (minute < 60) & (second < 61)
    hour = np.where(has("half"), hour % 12 + 12 * has("half", "p"), hour)
    offset = np.abs(number("zone_hours")) * HOUR_S + number("zone_minutes") * 60
    whole = date.astype(np.int64) * DAY_S + hour * HOUR_S + minute * 60
    whole -= np.where(has("zone_hours", "-"), -offset, offset)
    micros = whole.astype(np.int64) * _MICROS + np.round(second * _MICROS).astype(np.int64)
    return np.where(real, micros, _UNREADABLE), has("utc") | has("zone_hours")
