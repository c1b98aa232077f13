"""Where the input is, and how to read it."""

import codecs
from datetime import date
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from ..core.settings import Settings, Share
from .layouts import COLUMN_NAMES, MAIN_LAYOUTS, comparable

MAIN_INPUTS = tuple(MAIN_LAYOUTS)
PATH_KEYS = (*MAIN_INPUTS, "roads", "pois", "zones", "boundary", "known_ahead")


class InputSettings(Settings):
    model_config = ConfigDict(serialize_by_alias=True, coerce_numbers_to_str=True)

    fixes: str | None = None
    visits: str | None = None
    pings: str | None = None
    trips: str | None = None
    counts: str | None = None
    known_ahead: str | None = None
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
    extra_columns: tuple[str, ...] = ()
    first: date | None = Field(default=None, alias="from")  # local dates, both included
    last: date | None = Field(default=None, alias="to")
    where: dict[str, tuple[str, ...]] = {}  # noqa: RUF012
    keep_removed: bool = False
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

    @field_validator("extra_columns")
    @classmethod
    def _are_distinct(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(map(comparable, names))) < len(names):
            raise ValueError("it names a column twice")
        return names

    @field_validator("where", mode="before")
    @classmethod
    def _as_text(cls, where: Any) -> Any:
        """Values are compared as the text that a file's values are read as."""

        def text(value: object) -> str:
            is_whole = isinstance(value, float) and value.is_integer()
            return str(value).lower() if isinstance(value, bool) else str(value).removesuffix(".0" * is_whole).strip()

        if not isinstance(where, dict):
            return where
        return {name: [*map(text, v if isinstance(v, list | tuple) else [v])] for name, v in where.items()}

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, name: str) -> str:
        try:
            return codecs.lookup(name).name
        except LookupError as error:
            raise ValueError(str(error)) from None

    @model_validator(mode="after")
    def _has_one_main_input(self) -> Self:
        if sum(getattr(self, key) is not None for key in MAIN_INPUTS) != 1:
            raise ValueError(f"give exactly one of {', '.join(MAIN_INPUTS[:-1])} and {MAIN_INPUTS[-1]}")
        if self.first and self.last and self.first > self.last:
            raise ValueError("from is later than to")
        return self

    @property
    def main(self) -> str:
        """The key of the main input."""
        return next(key for key in MAIN_INPUTS if getattr(self, key) is not None)

    def selection(self) -> dict[str, object]:
        """The settings that choose the main input's rows and columns."""
        return self.model_dump(include={"extra_columns", "first", "last", "where"})

    def reading(self) -> dict[str, object]:
        """The settings that change what a file is read as."""
        return self.model_dump(include={"header", "columns", "clock", "date_order", "user_from", "encoding"})
