"""Recognises a fleet's pings in a file that has no header, by what each column holds."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import MobilityError
from . import delimited
from .axes import is_longitude_first
from .files import DELIMITED, File, naming
from .layouts import Column, Layout
from .settings import InputSettings
from .times import Clock, as_instants
from .values import as_flags, as_numbers, to_numpy

_NEEDED = ["degrees", "degrees", "occupied", "time"]
_MOSTLY = 0.9  # of the first rows, since some may be damaged
_EARLIEST_EPOCH = 1e8  # a smaller number is no time


def header_of_pings(file: File, settings: InputSettings, timezone: str | None) -> list[str] | None:
    """Four columns, or five with the vehicle. None if they could be anything else."""
    for width in (4, 5) if file.format in DELIMITED else ():
        names = [f"field_{at}" for at in range(width)]
        layout = Layout("fields", dict.fromkeys(names, Column("text")), [[names]])
        with suppress(MobilityError, StopIteration), naming(file):
            (part,) = delimited.parts(file, layout, settings.model_copy(update={"header": names, "columns": {}}))
            rows = next(filter(len, part.read(first_look=True)))
            columns = [rows[name].combine_chunks() for name in names]
            if _content(columns[0][:1], True) == "vehicle_id" == _content(columns[-1][:1], True):
                return None  # its first line is a header, with names that we do not know
            kinds = [_content(values, at == 0) for at, values in enumerate(columns)]
            if sorted(kinds) == _NEEDED + ["vehicle_id"] * (width - len(_NEEDED)):
                one, other = (
                    np.nanmedian(to_numpy(as_numbers(columns[at]))) for at in range(width) if kinds[at] == "degrees"
                )
                if (lon_first := is_longitude_first(one, other, timezone)) is None:
                    return None
                axes = iter(["lon", "lat"] if lon_first else ["lat", "lon"])
                return [next(axes) if kind == "degrees" else kind for kind in kinds]
    return None


def _content(values: pa.Array, is_first: bool) -> str:
    def mostly(marks: pa.Array | np.ndarray) -> bool:
        return bool(np.mean(np.asarray(marks)) >= _MOSTLY)

    numbers = to_numpy(as_numbers(values))
    if mostly(np.abs(numbers) <= 180) and mostly(pc.match_substring_regex(values, r"[.,]\d\d").fill_null(False)):
        return "degrees"
    if mostly(as_flags(values).is_valid()):
        return "occupied"
    if not mostly(numbers < _EARLIEST_EPOCH) and mostly(as_instants(values, Clock("UTC", "day-first")).is_valid()):
        return "time"
    # Elsewhere, a number that varies may be a speed or a heading.
    return "vehicle_id" if is_first or mostly(np.isnan(numbers)) else "unknown"
