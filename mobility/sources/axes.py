"""Refuses coordinates that are swapped, projected, or not coordinates at all."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from ..errors import MobilityError
from .layouts import comparable
from .part import Part
from .values import to_numpy

_NEAR_DEGREES = 2


def check_axes(samples: list[tuple[Part, pa.Table]], timezone: str) -> None:
    """`samples` are the first typed rows of parts from all over an input."""
    located = [(part, centre) for part, rows in samples if (centre := centre_of(rows)) is not None]
    named = np.array([centre for part, centre in located if not _has_xy(part)]).reshape(-1, 2)
    for part, (lon, lat) in located:
        if abs(lon) + abs(lat) > 1000:
            raise MobilityError(
                f"{part.file.uri} has coordinates such as {lon:.0f}, {lat:.0f}, which are not degrees. "
                "Convert them to WGS 84 longitude and latitude."
            )
        if _has_xy(part) and len(named) and np.abs(named - [lon, lat]).max(axis=1).min() > _NEAR_DEGREES:
            raise MobilityError(
                f"{part.file.uri} has x and y such as {lon:.4g}, {lat:.4g}, far from the other files' longitudes and "
                "latitudes. If it is another kind of data, name the right files with a pattern, such as */gps/*.csv."
            )
    swapped = [(part, centre) for part, centre in located if _looks_swapped(centre[0], centre[1], timezone)]
    # Somebody may travel to the mirror image of the study area, but hardly to that of the very same city.
    others = np.array([centre for _, centre in located])
    mirrored = [(p, c) for p, c in swapped if np.abs(others - c[::-1]).max(axis=1).min() < _NEAR_DEGREES]
    most = sum(part.estimated_rows for part, _ in swapped) * 2 > sum(part.estimated_rows for part, _ in located)
    for part, (lon, lat) in swapped if most or len(swapped) == len(located) else mirrored:
        raise MobilityError(
            f"The longitude and latitude columns of {part.file.uri} look swapped: it has longitude {lon:.4g} and "
            f"latitude {lat:.4g}, for {timezone}. Exchange them with input.columns, or correct timezone."
        )


def centre_of(rows: pa.Table) -> np.ndarray | None:
    """The median longitude and latitude of typed rows, if any are located."""
    if not (name := next((name for name in rows.column_names if name.endswith("lon")), None)):
        return None
    points = np.column_stack([to_numpy(rows[name]), to_numpy(rows[name.replace("lon", "lat")])])
    points = points[~np.isnan(points).any(axis=1) & points.any(axis=1)]
    return np.quantile(points, 0.5, axis=0, method="lower") if len(points) else None


def is_longitude_first(one: float, other: float, timezone: str | None) -> bool | None:
    """Of two coordinates without names. None if the place could be either."""
    from tzfpy import get_tz

    if max(abs(one), abs(other)) > 90:
        return abs(one) > 90
    if timezone:
        fits = _fit(one, other, timezone), _fit(other, one, timezone)
    else:
        fits = is_inhabited(get_tz(float(one), float(other))), is_inhabited(get_tz(float(other), float(one)))
    return None if fits[0] == fits[1] else fits[0] > fits[1]


def is_inhabited(zone: str | None) -> bool:
    return bool(zone) and not str(zone).startswith(("Etc/", "Antarctica/"))


def _has_xy(part: Part) -> bool:
    return any(comparable(part.header[at]) == "x" for at in part.columns.values())


def _looks_swapped(lon: float, lat: float, timezone: str) -> bool:
    if abs(lon) > 90 or abs(lat) > 90:
        return abs(lon) <= 90 < abs(lat) <= 180
    return "/" in timezone and _fit(lat, lon, timezone) > _fit(lon, lat, timezone)


def _fit(lon: float, lat: float, timezone: str) -> int:
    """2 for a point in the zone, 1 on other land that keeps the same time, else 0."""
    from tzfpy import get_tz

    def offsets(zone: str) -> list[object]:
        return [ZoneInfo(zone).utcoffset(datetime(2024, month, 15)) for month in (1, 7)]

    zone = get_tz(float(lon), float(lat))
    if not is_inhabited(zone):
        return 0
    return (zone == timezone) + (offsets(zone) == offsets(timezone))
