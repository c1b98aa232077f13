"""Where the input is, and how to read it."""

import codecs
from typing import Literal, Self

from pydantic import field_validator, model_validator

from ..core.settings import Settings, Share
from .layouts import COLUMN_NAMES

PATH_KEYS = ("fixes", "visits", "trips", "roads", "pois", "zones", "boundary")


class InputSettings(Settings):
    fixes: str | None = None
    visits: str | None = None
    trips: str | None = None
    roads: str | None = None
    pois: str | None = None
    zones: str | None = None
    boundary: str | None = None
    header: list[str] | None = None  # of delimited files that have none
    columns: dict[str, str] = {}  # noqa: RUF012
    clock: Literal["local", "utc"] = "local"
    date_order: Literal["day-first", "month-first"] | None = None
    user_from: Literal["file", "folder"] | None = None
    encoding: str = "utf-8"
    max_rejected_share: Share = 0.5
    synthetic: bool = False

    @field_validator("columns")
    @classmethod
    def _maps_our_names(cls, columns: dict[str, str]) -> dict[str, str]:
        unknown = sorted(set(columns) - COLUMN_NAMES)
        if unknown:
            raise ValueError(
                f"it maps our names to yours, and {unknown[0]!r} is not one of ours: " + ", ".join(sorted(COLUMN_NAMES))
            )
        return columns

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, name: str) -> str:
        try:
            return codecs.lookup(name).name
        except LookupError as error:
            raise ValueError(str(error)) from None

    @model_validator(mode="after")
    def _has_one_main_input(self) -> Self:
        if sum(path is not None for path in (self.fixes, self.visits, self.trips)) != 1:
            raise ValueError("give exactly one of fixes, visits and trips")
        return self

    def reading(self) -> dict[str, object]:
        """The settings that change what a file is read as."""
        return self.model_dump(include={"header", "columns", "clock", "date_order", "user_from", "encoding"})
