"""Turns a column, however it was typed or spelled, into text, numbers or flags. What cannot be read is null."""

from collections.abc import Sequence
from contextlib import suppress
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_TRUE = ["true", "t", "yes", "y", "1", "1.0", "1,0", "on", "occupied", "hired"]
_FALSE = ["false", "f", "no", "n", "0", "0.0", "0,0", "off", "vacant", "free", "empty"]
# How databases and R write a missing value. A person may be called NA, so ids have a shorter list.
NO_ID = ("", "\\N", "NULL", "__HIVE_DEFAULT_PARTITION__")
NO_VALUE = (*NO_ID, "null", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "None")
IDS = pa.dictionary(pa.int32(), pa.string())
_EXACT_DIGITS = 15  # in a double


def keep_where(mask: pa.Array | np.ndarray, values: pa.Array) -> pa.Array:
    return pc.if_else(mask, values, pa.scalar(None, values.type))


def plain(values: pa.Array) -> pa.Array:
    """One type for all the ways in which Arrow stores text, and no dictionary."""
    if pa.types.is_dictionary(values.type):
        return plain(values.dictionary_decode())
    if values.type in (pa.uuid(), pa.binary(16)):
        ids = pc.dictionary_encode(getattr(values, "storage", values))
        return pa.array([str(UUID(bytes=id)) for id in ids.dictionary.to_pylist()], pa.string()).take(ids.indices)
    if isinstance(values, pa.ExtensionArray):
        return plain(values.storage)
    return values.cast(pa.string()) if values.type in (pa.large_string(), pa.string_view()) else values


def as_text(values: pa.Array, missing: Sequence[str] = ("",)) -> pa.Array:
    """Trimmed, with `missing` as null. The float 7.0 is "7": pandas makes floats of ids with gaps."""
    if pa.types.is_floating(values.type):
        values = keep_where(pc.is_finite(values), values)
        if pc.all(pc.equal(values, pc.floor(values))).as_py():
            values = values.cast(pa.int64(), safe=False)
    text = pc.utf8_trim_whitespace(plain(values).cast(pa.string()))
    absent = pc.is_in(text, pa.array(missing))
    return keep_where(pc.invert(absent), text) if absent.true_count else text


def as_ids(values: pa.Array, missing: Sequence[str]) -> pa.DictionaryArray:
    """`as_text` for values that repeat: each is spelled once."""
    coded = values if pa.types.is_dictionary(values.type) else pc.dictionary_encode(plain(values))
    ids = pc.dictionary_encode(as_text(coded.dictionary, missing))
    indices = coded.indices.cast(pa.int32()) if len(ids.dictionary) == len(ids) else ids.indices.take(coded.indices)
    return pa.DictionaryArray.from_arrays(indices, ids.dictionary, safe=False)


def as_zone_ids(values: pa.Array) -> pa.Array:
    """Trips and maps must agree on them, and pandas writes 7 as 7.0 in a column with gaps."""
    ids = as_ids(values, NO_VALUE)
    return pc.replace_substring_regex(ids.dictionary, r"^(\d+)\.0$", r"\1").take(ids.indices)


def as_numbers(values: pa.Array) -> pa.Array:
    """Finite doubles. A comma is a decimal mark, as it must be in coordinates."""
    if pa.types.is_decimal128(values.type) and values.type.precision <= _EXACT_DIGITS and not values.null_count:
        # What Arrow's cast gives, in a fraction of its time.
        digits = np.frombuffer(values.buffers()[1], "<i8")[2 * values.offset :: 2][: len(values)]
        return pa.array(digits * float(f"1e{-values.type.scale}"))
    try:
        numbers = values.cast(pa.float64(), safe=False)
    except pa.ArrowInvalid:
        text = pc.replace_substring(pc.replace_substring(as_text(values), ",", "."), "\N{MINUS SIGN}", "-")
        numbers = keep_where(pc.match_substring_regex(text, _NUMBER), text).cast(pa.float64())
    if not numbers.null_count and np.isfinite(numbers).all():
        return numbers
    return keep_where(pc.is_finite(numbers), numbers)


def as_coordinates(values: pa.Array, axis: int) -> pa.Array:
    """Longitudes (axis 0) or latitudes (1), from numbers or from points in WKT, WKB or GeoArrow."""
    if pa.types.is_struct(values.type):
        return as_numbers(pc.struct_field(values, "xy"[axis]))
    if not (values.type in (pa.binary(), pa.large_binary()) or _any_match(values, r"(?i)point|^0101000[0-9a-f]{35}")):
        return as_numbers(values)
    import shapely

    if _any_match(values, "(?i)point"):
        shapes = shapely.from_wkt(pc.replace_substring_regex(values, "^SRID=4326;", "").to_pylist(), "ignore")
    else:
        shapes = shapely.from_wkb(values.to_pylist(), "ignore")
    return as_numbers(
        pa.array(np.where(shapely.get_type_id(shapes) == 0, shapely.bounds(shapes)[:, int(axis)], np.nan))
    )


def sample_of(values: pa.Array) -> pa.Array:
    return (values if len(values) <= 200 else values[:: len(values) // 100]).drop_null()


def _any_match(values: pa.Array, pattern: str) -> bool:
    return pa.types.is_string(values.type) and bool(pc.match_substring_regex(sample_of(values), pattern).true_count)


def as_amounts(values: pa.Array, coordinates: pa.Array | None) -> pa.Array:
    """Numbers that may be grouped in thousands, or say "m". The rows' coordinates show the decimal mark."""
    if not pa.types.is_string(values.type):
        return as_numbers(values)
    thousands = r"\." if coordinates is not None and _any_match(coordinates, ",") else ","
    if thousands == ",":
        with suppress(pa.ArrowInvalid):
            return as_numbers(values.cast(pa.float64()))
    text = pc.replace_substring_regex(values, r"[\s\x{a0}\x{202f}']|m\s*$", "")
    grouped = pc.match_substring_regex(text, rf"^[1-9]\d{{0,2}}({thousands}\d{{3}})+(\D|$)")
    return as_numbers(pc.if_else(grouped, pc.replace_substring_regex(text, thousands, ""), text))


def as_counts(values: pa.Array) -> pa.Array:
    """Whole numbers, rounded if need be; a negative one marks a missing value. 1.234 among 56 and 789 is thousands."""
    if pa.types.is_string(values.type) and (dotted := pc.match_substring(values, ".").true_count) > 0:
        grouped = pc.match_substring_regex(values, r"^\s*[1-9]\d{0,2}(\.\d{3})+\s*$").true_count
        if grouped == dotted and pc.ends_with(values, ".000").true_count < len(values) - values.null_count:
            values = pc.replace_substring(values, ".", "")
    numbers = as_amounts(values, None)
    return keep_where(pc.greater_equal(numbers, 0), pc.round(numbers))


def as_flags(values: pa.Array) -> pa.Array:
    text = pc.utf8_lower(as_text(values))
    return keep_where(pc.is_in(text, pa.array(_TRUE + _FALSE)), pc.is_in(text, pa.array(_TRUE)))


def to_numpy(numbers: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Doubles, with NaN for null."""
    return np.asarray(numbers.cast(pa.float64()))
