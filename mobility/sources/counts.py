"""What rows of counts hold, and which of them can be used. Files and requests go by the same rules."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from ..errors import MobilityError
from .rows import REASON

UNNAMED = "missing region"


def values_in(found: Collection[str]) -> list[str]:
    """The counted columns, given those of a header. Trips by region are its departures."""
    if {"origin_id", "destination_id", "trips"} <= set(found):
        return ["trips"]
    return ["departures", *["arrivals"] * ("arrivals" in found)]


def as_counted(rows: pa.Table, values: list[str]) -> pa.Table:
    """Typed rows with only `time`, their keys and these values. One that names no region is rejected."""
    keys = ["origin_id", "destination_id"] if values == ["trips"] else ["region_id"]
    columns = {name: rows[name] for name in ("time", *keys, *values)}
    if "departures" in values:
        columns["departures"] = pc.coalesce(rows["departures"], rows["trips"])
    is_unnamed = pc.or_(rows[keys[0]].is_null(), rows[keys[-1]].is_null())
    return pa.table({**columns, REASON: pc.coalesce(rows[REASON], pc.if_else(is_unnamed, UNNAMED, None))})


def conflict(where: str, time: object, names: Collection[object]) -> MobilityError:
    return MobilityError(
        f"{where} has different counts for {' to '.join(map(repr, names))} at {time}. If they are parts of one count, "
        "such as by kind of vehicle, add them up or choose one with input.where; if one corrects the other, drop it."
    )
