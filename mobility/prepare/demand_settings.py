"""What demand is counted by, and how far ahead it is forecast."""

from datetime import timedelta
from importlib.resources import files
from typing import Literal

from pydantic import Field, field_validator

from ..core.settings import Duration, Settings
from ..errors import MobilityError

NO_HOLIDAYS = "none"


class DemandRules(Settings):
    step: Duration | None = None  # an hour, or the counts' own if that is longer
    horizon: int = Field(default=24, ge=1, le=672)  # steps
    of: Literal["regions", "pairs"] | None = None  # regions, unless the input is counts of pairs
    holidays: str | None = None  # a code such as US or DE-BY, or none; by default the time zone's country

    @field_validator("step")
    @classmethod
    def _divides_a_day(cls, step: timedelta | None) -> timedelta | None:
        if step is not None and (not step or step % timedelta(minutes=15) or timedelta(days=1) % step):
            raise ValueError("it must be whole quarters of an hour that divide a day, such as 15min, 1h, 6h or 1d")
        return step

    @field_validator("holidays", mode="before")
    @classmethod
    def _as_a_code(cls, code: object) -> object:
        if code is False:
            raise ValueError('YAML reads no and off as false. Write none, or "NO" in quotes for Norway')
        if isinstance(code, str):
            return NO_HOLIDAYS if code.strip().lower() == NO_HOLIDAYS else code.strip().upper()
        return code


def holidays_of(rules: DemandRules, timezone: str) -> str | None:
    """The code of the country whose holidays count."""
    if rules.holidays == NO_HOLIDAYS or not (code := rules.holidays or country_of(timezone)):
        return None
    from holidays import country_holidays

    country, _, subdivision = code.partition("-")
    try:
        country_holidays(country, subdivision or None)
    except NotImplementedError:
        if rules.holidays:
            raise MobilityError(
                f"demand.holidays: {code} is not known. Give a code such as US or DE-BY, or none."
            ) from None
        return None
    return code


def country_of(timezone: str) -> str | None:
    """By the zone's name or, for an older name such as US/Eastern, by the one that it now has."""
    zones = files("tzdata") / "zoneinfo"
    rows = (line.split("\t") for line in (zones / "zone.tab").read_text("utf-8").splitlines() if line[0] != "#")
    countries = {row[2]: row[0] for row in rows}
    links = (line.split() for line in (zones / "tzdata.zi").read_text("utf-8").splitlines() if line.startswith("L "))
    return countries.get(timezone) or countries.get({old: new for _, new, old in links}.get(timezone, ""))
