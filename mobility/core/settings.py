"""The base of every component's settings."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer

_SECONDS = {"d": 86400, "h": 3600, "min": 60, "s": 1}


def _read_duration(value: object) -> timedelta:
    if isinstance(value, timedelta):
        return value
    match = re.fullmatch(r"([\d.]+) *(d|h|min|s)", str(value))
    if not match:
        raise ValueError("give a number and a unit, such as 90s, 45min, 24h or 7d")
    return timedelta(seconds=float(match[1]) * _SECONDS[match[2]])


def _write_duration(value: timedelta) -> str:
    seconds = value.total_seconds()
    unit = next((unit for unit, size in _SECONDS.items() if seconds % size == 0), "s")
    return f"{seconds / _SECONDS[unit]:.12g}{unit}"


Duration = Annotated[timedelta, BeforeValidator(_read_duration), PlainSerializer(_write_duration)]
Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    """Immutable, and an unknown key is an error."""

    # Defaults are validated, so that spelling one out, as 200.0 for 200, changes no digest.
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, validate_default=True)
