"""Turns times, however they were typed or spelled, into UTC instants. What cannot be read is null."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.clock import DAY_S, HOUR_S, INSTANT, local_seconds
from ..errors import MobilityError
from .values import NO_VALUE, as_numbers, as_text, keep_where, plain, sample_of, to_numpy

DateOrder = Literal["day-first", "month-first"]

_MICROS = 1_000_000
_UNREADABLE = 0  # as 1970-01-01 00:00 is, in practice
_LATEST = 7_258_118_400 * _MICROS  # the year 2200
_DAY_MICROS = DAY_S * _MICROS
_SPREADSHEET_EPOCH_DAYS = 25569
# A bare number is a time only from 1990 to 2039, which leaves little room for it to mean something else.
_FIRST_S, _LAST_S = 631_152_000, 2_208_988_800
_DIGITS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_MONTHS = ["", "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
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
    utc: frozenset[str] = frozenset()  # the columns whose names say that they are in UTC

    def of(self, column: str) -> "Clock":
        return Clock("UTC", self.date_order) if column in self.utc else self


class UnclearTimes(MobilityError, ValueError):
    """A whole column could be misread. Whoever knows the file adds its name."""


def date_orders(values: pa.Array) -> set[DateOrder] | None:
    """The orders that fit dates such as 01/02/2024, or None if there are no such dates."""
    if not pa.types.is_string((values := plain(values)).type):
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


def readings(values: pa.Array, clock: Clock) -> tuple[np.ndarray, np.ndarray]:
    """The earlier and the later reading, in microseconds: one array, unless the clocks went back. 0 is unreadable."""
    micros, has_offset = _read(values, clock)
    readable = (micros > _UNREADABLE) & (micros < _LATEST)
    if clock.timezone == "UTC" or np.all(has_offset) or not readable.any():
        micros = micros if readable.all() else micros * readable
        return micros, micros
    wall = micros if readable.all() else np.where(readable, micros, micros[readable.argmax()])
    earlier, later = _from_wall_clock(wall, clock.timezone)
    if wall is micros and not np.any(has_offset):
        return earlier, later
    return np.where(has_offset, micros, earlier) * readable, np.where(has_offset, micros, later) * readable


def instants(micros: np.ndarray) -> pa.Array:
    return pa.array(micros, INSTANT, mask=None if micros.all() else micros == _UNREADABLE)


def as_instants(values: pa.Array, clock: Clock) -> pa.Array:
    """A local time that came twice, on the night the clocks went back, is the earlier."""
    return instants(readings(values, clock)[0])


def as_span(starts: pa.Array, ends: pa.Array, clock: Clock) -> tuple[pa.Array, pa.Array]:
    """Starts and ends. In a repeated hour, the readings that make the span shortest but not negative."""
    (start, late_start), (end, late_end) = (
        readings(starts, clock.of("started_at")),
        readings(ends, clock.of("finished_at")),
    )
    if late_start is not start or late_end is not end:
        start, end = np.where(end >= late_start, late_start, start), np.where(end < start, late_end, end)
    return instants(start), instants(end)


def as_track_times(values: pa.Array, users: pa.DictionaryArray, clock: Clock) -> pa.Array:
    """In a repeated hour, the readings that put each user's rows in order, oldest or newest first, if any do."""
    time, later = readings(values, clock)
    if later is time or np.array_equal(time, later):
        return instants(time)
    user = np.asarray(users.indices.fill_null(-1))
    rows = np.flatnonzero(np.isin(user, user[time != later]) & (time != _UNREADABLE))
    rows = rows[np.argsort(user[rows], kind="stable")]
    for track in np.split(rows, np.flatnonzero(np.diff(user[rows])) + 1):
        twice = np.flatnonzero(time[track] != later[track])
        for night in np.split(twice, np.flatnonzero(np.abs(np.diff(time[track[twice]])) > _DAY_MICROS) + 1):
            around = track[max(night[0] - 2, 0) : night[-1] + 3]
            for run, context in ((track[night], around), (track[night][::-1], around[::-1])):
                # The same time twice is the step back only where there is one fix an hour; else it is a duplicate.
                back = np.flatnonzero(np.diff(time[run]) < (len(run) == 2))
                second_pass = run[back[0] + 1 :] if len(back) else run[:0]
                if np.all(np.diff(np.where(np.isin(context, second_pass), later[context], time[context])) >= 0):
                    time[second_pass] = later[second_pass]
                    break
    return instants(time)


def as_step_times(values: pa.Array, series: Sequence[pa.Array], clock: Clock) -> pa.Array:
    """Times that each come once for every series, or twice in a repeated hour.

    A table made on the wall clock also has the hour that the clocks skip. That is null, and not the next hour again.
    """
    coded = pc.dictionary_encode(values)
    earlier, later = readings(coded.dictionary, clock)
    if later is not earlier and not np.array_equal(earlier, later):
        keys = pc.binary_join_element_wise(*(as_text(key) for key in series), pa.repeat("", len(values)), "\n")
        times = as_track_times(values, pc.dictionary_encode(keys), clock)
    else:
        times = instants(earlier).take(coded.indices)
    wall, has_offset = _read(coded.dictionary, clock)
    skipped = (local_seconds(earlier // _MICROS, clock.timezone) != wall // _MICROS) & np.logical_not(has_offset)
    skipped &= np.isin(earlier, earlier[~skipped])
    return keep_where(pa.array(~skipped).take(coded.indices), times) if skipped.any() else times


def with_date(dates: pa.Array, times: pa.Array, clock: Clock) -> pa.Array:
    """Whole times, from a column of dates and one that holds only the time of day. Others are left as they are."""
    is_typed = pa.types.is_time(times.type) or pa.types.is_duration(times.type)
    spelled = None if is_typed else _times_of_day(times)
    if not is_typed and spelled is None:
        return times
    micros, has_offset = _read(dates, clock)
    if not pa.types.is_date(dates.type):
        # With an offset, a midnight is some quarter hour in UTC.
        if np.any(micros % np.where(has_offset, _DAY_MICROS // 96, _DAY_MICROS)):
            return dates  # they are whole times, and the other column was made from them
        micros = (micros + _DAY_MICROS // 2) // _DAY_MICROS * _DAY_MICROS
    midnights = instants(micros).view(pa.timestamp("us"))
    if spelled is not None:
        return pc.binary_join_element_wise(midnights.cast(pa.date32()).cast(pa.string()), spelled, " ")
    exact = times.cast(pa.time64("us") if pa.types.is_time(times.type) else pa.duration("us"), safe=False)
    return pc.add(midnights, exact.view(pa.duration("us")))


def _times_of_day(times: pa.Array) -> pa.Array | None:
    """As text, such as 06:30:00, or None if the column holds dates of its own."""
    if pa.types.is_temporal(times.type):
        return None
    text = as_text(times, NO_VALUE)
    sample = sample_of(text)
    if pc.match_substring_regex(sample, r"(?i)^\d\d?(:\d\d|\.\d\d\.\d\d$| ?[ap]m)").true_count * 2 > len(sample):
        return pc.replace_substring_regex(text, r"(?i)^(\d\d?)( ?[ap]m)", r"\1:00\2")
    if pc.match_substring_regex(sample, r"^(\d{1,6}|\d{1,4}[.,]\d+|\d{6}\.\d+)$").true_count * 2 <= len(sample):
        return None
    widths = pc.min_max(pc.binary_length(keep_where(pc.utf8_is_digit(text), text))).as_py()
    if widths["max"] in (1, 2):
        return pc.binary_join_element_wise(text, "00", ":")
    if widths["max"] == 6:  # too long for the seconds of a day
        return pc.replace_substring_regex(pc.utf8_lpad(text, 6, "0"), r"^(\d\d)(\d\d)(\d\d)", r"\1:\2:\3")
    raise UnclearTimes(f"The time of day {sample[0].as_py()!r} could be in several units. Write it as 06:30:00.")


def _from_wall_clock(wall: np.ndarray, timezone: str) -> tuple[np.ndarray, np.ndarray]:
    """Asking the zone is slow, so it is asked once a day, and row by row only on days when the clocks change."""

    def exactly(micros: np.ndarray, repeated: str) -> np.ndarray:
        naive = pa.array(micros, pa.timestamp("us"))
        return np.asarray(
            pc.assume_timezone(naive, timezone, ambiguous=repeated, nonexistent="latest").view(pa.int64())
        )

    day = wall // _DAY_MICROS
    first = day.min()
    day -= first
    midnights = (first + np.arange(day.max() + 2)) * _DAY_MICROS
    shift = exactly(midnights[:-1], "earliest") - midnights[:-1]
    changes = shift != exactly(midnights[1:], "latest") - midnights[1:]
    earlier = later = shift.take(day)
    earlier += wall
    if changes.any() and len(rows := np.flatnonzero(changes.take(day))):
        earlier[rows], latest = exactly(wall[rows], "earliest"), exactly(wall[rows], "latest")
        if np.any(latest != earlier[rows]):
            later = earlier.copy()
            later[rows] = latest
    return earlier, later


def _micros(times: pa.Array) -> np.ndarray:
    exact = times.cast(pa.timestamp("us", getattr(times.type, "tz", None)), safe=False).view(pa.int64())
    return np.asarray(exact.fill_null(_UNREADABLE) if exact.null_count else exact)


def _read(values: pa.Array, clock: Clock) -> tuple[np.ndarray, np.ndarray | bool]:
    """Microseconds since 1970, and whether they are UTC already."""
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        return _micros(values), getattr(values.type, "tz", None) is not None
    if pa.types.is_float32(values.type):
        raise UnclearTimes("The times are 32-bit floats, which round them by minutes. Export them again as integers.")
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        return _from_numbers(to_numpy(as_numbers(values)))
    values = values.cast(pa.string())
    for iso in (pa.timestamp("us"), INSTANT):
        # The first value alone tells cheaply whether the fast path can work.
        with suppress(pa.ArrowInvalid):
            values[:1].cast(iso)
            return _micros(values.cast(iso)), iso.tz is not None
    sample = sample_of(values)
    rounded = pc.match_substring_regex(sample, r"^\s*\d([.,]\d{1,5})?[eE]\+?(0?9|1\d)\s*$")
    if rounded.true_count * 2 > len(sample):
        raise UnclearTimes(
            f"Times such as {sample.filter(rounded)[0].as_py()!r} have lost their last digits, as in a spreadsheet. "
            "Export them again in full."
        )
    micros, has_offset = _from_numbers(to_numpy(as_numbers(values)))
    for pattern in [*_SPELLINGS, *([_ORDERED[clock.date_order]] if clock.date_order else [])]:
        rows = np.flatnonzero((micros == _UNREADABLE) & np.asarray(values.is_valid()))
        if len(rows):
            parts = pc.extract_regex(pc.utf8_lower(as_text(values.take(rows))), pattern)
            rows = rows[np.asarray(parts.is_valid())]
            micros[rows], has_offset[rows] = _from_parts(parts.drop_null())
    return micros, has_offset


def _from_numbers(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Epoch seconds down to nanoseconds, spreadsheet days, and 20240131 to 20240131235959."""
    micros = np.zeros(len(numbers), np.int64)
    for per_second in (1, 1e3, 1e6, 1e9):
        fits = (numbers >= _FIRST_S * per_second) & (numbers < _LAST_S * per_second)
        micros[fits] = np.round(numbers[fits] * (_MICROS / per_second))
    has_offset = micros != _UNREADABLE
    small = numbers[(numbers > 0) & (numbers < 1e6)]
    if len(small):
        seconds = np.round((numbers - _SPREADSHEET_EPOCH_DAYS) * DAY_S)
        days = (seconds >= _FIRST_S) & (seconds < _LAST_S)
        if days.sum() > 0.9 * len(small):  # else they are seconds since midnight, or the like
            micros[days] = seconds[days] * _MICROS
    for width, spelling in _DIGITS.items():
        rows = np.flatnonzero((numbers >= 1990 * 10 ** (width - 4)) & (numbers < 2100 * 10 ** (width - 4)))
        if len(rows):
            text = pa.array(numbers[rows].astype(np.int64)).cast(pa.string())
            read = pc.strptime(text, spelling, "us", error_is_null=True)
            if read.null_count * 2 < len(rows):  # else they are epoch seconds of the 2030s
                micros[rows], has_offset[rows] = _micros(read), False
    return micros, has_offset


def _from_parts(parts: pa.StructArray) -> tuple[np.ndarray, np.ndarray]:
    def number(name: str) -> np.ndarray:
        field = parts.field(name)
        return np.nan_to_num(to_numpy(as_numbers(keep_where(pc.not_equal(field, ""), field))))

    def has(name: str, prefix: str = "") -> np.ndarray:
        return np.asarray(pc.match_substring_regex(parts.field(name), f"^{prefix or '.'}"))

    year, day, hour, minute, second = map(number, ("year", "day", "hour", "minute", "second"))
    year = np.where(year < 70, year + 2000, np.where(year < 100, year + 1900, year))
    month = number("month") + np.asarray(pc.index_in(parts.field("month"), pa.array(_MONTHS)).fill_null(0))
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
