"""Turns a column, however it was typed or spelled, into text, numbers or flags. What cannot be read is null."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_TRUE, _FALSE = ["true", "t", "yes", "y", "1"], ["false", "f", "no", "n", "0"]


def keep_where(mask: pa.Array | np.ndarray, values: pa.Array) -> pa.Array:
    return pc.if_else(mask, values, pa.scalar(None, values.type))


def as_text(values: pa.Array) -> pa.Array:
    """Trimmed, with empty as null. The float 7.0 is "7": pandas makes floats of ids with gaps."""
    if pa.types.is_floating(values.type):
        values = keep_where(pc.is_finite(values), values)
        if pc.all(pc.equal(values, pc.floor(values))).as_py():
            values = values.cast(pa.int64(), safe=False)
    text = pc.utf8_trim_whitespace(values.cast(pa.string()))
    return keep_where(pc.not_equal(text, ""), text)


def as_numbers(values: pa.Array) -> pa.Array:
    """Finite doubles. A comma is a decimal mark, as it must be in coordinates."""
    try:
        numbers = values.cast(pa.float64(), safe=False)
    except pa.ArrowInvalid:
        text = pc.replace_substring(pc.replace_substring(as_text(values), ",", "."), "\N{MINUS SIGN}", "-")
        numbers = keep_where(pc.match_substring_regex(text, _NUMBER), text).cast(pa.float64())
    finite = pc.is_finite(numbers)
    return numbers if pc.all(finite).as_py() else keep_where(finite, numbers)


def as_amounts(values: pa.Array, coordinates: pa.Array | None) -> pa.Array:
    """Numbers that may be grouped in thousands, or say "m". The rows' coordinates show the decimal mark."""
    if not pa.types.is_string(values.type):
        return as_numbers(values)
    spelled = coordinates is not None and pa.types.is_string(coordinates.type)
    thousands = r"\." if spelled and pc.match_substring(coordinates, ",").true_count else ","
    text = pc.replace_substring_regex(values, r"[\s\x{a0}\x{202f}']|m\s*$", "")
    grouped = pc.match_substring_regex(text, rf"^[1-9]\d{{0,2}}({thousands}\d{{3}})+(\D|$)")
    return as_numbers(pc.if_else(grouped, pc.replace_substring_regex(text, thousands, ""), text))


def as_flags(values: pa.Array) -> pa.Array:
    text = pc.utf8_lower(as_text(values))
    return keep_where(pc.is_in(text, pa.array(_TRUE + _FALSE)), pc.is_in(text, pa.array(_TRUE)))


def to_numpy(numbers: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Doubles, with NaN for null."""
    return np.asarray(numbers.cast(pa.float64()))
