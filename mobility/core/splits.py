"""The periods that data is cut into."""

from datetime import UTC, datetime
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, PositiveInt, model_validator

from .settings import Settings, Share

TRAIN, VALIDATION, TEST = "train", "validation", "test"
# Rows that are read as a person's past, but neither learned from nor scored.
HISTORY = "history"


def _read_moment(value: object) -> object:
    if isinstance(value, int | float) and value > 1e8:  # epoch seconds; 20240131 is a date
        return value
    try:
        return datetime.fromisoformat(str(value))
    except ValueError:
        raise ValueError(f"write {str(value)!r} as 2024-01-31 or 2024-01-31 08:00") from None


Moment = Annotated[datetime, BeforeValidator(_read_moment)]


class SplitSettings(Settings):
    by: Literal["auto", "time", "user"] = "auto"
    validation: Share = 0.1
    test: Share = 0.1
    validation_from: Moment | None = None
    test_from: Moment | None = None
    # Rolling: the last `validation_days` validate, the `train_days` before them train, and nothing is tested.
    train_days: PositiveInt | None = None
    validation_days: PositiveInt = 7

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test leave no rows to train on")
        if (self.validation_from is None) != (self.test_from is None):
            raise ValueError("give both validation_from and test_from, or neither")
        dates = self.dates("UTC")
        if dates and dates[0] >= dates[1]:
            raise ValueError("validation_from must come before test_from")
        if self.train_days and (dates or self.by == "user"):
            raise ValueError("train_days rolls with the data, so it cannot be combined with dates or by: user")
        if dates and self.by == "user":
            raise ValueError("dates apply to everyone, so they cannot be combined with by: user")
        return self

    @property
    def quantiles(self) -> tuple[float, float]:
        """The shares of rows that come before the validation period, and before the test period."""
        return round(1 - self.validation - self.test, 9), round(1 - self.test, 9)

    def dates(self, timezone: str) -> list[int]:
        """The given starts of validation and test as epoch seconds; empty if there are none."""
        given = [moment for moment in (self.validation_from, self.test_from) if moment]
        return [int(day.replace(tzinfo=day.tzinfo or ZoneInfo(timezone)).timestamp()) for day in given]


def describe_cuts(cuts: list[int], timezone: str, train_days: int | None = None) -> str:
    first, second = (
        f"{datetime.fromtimestamp(cut, UTC).astimezone(ZoneInfo(timezone)):%Y-%m-%d %H:%M}" for cut in cuts
    )
    if train_days:
        return f"rolling: {train_days} days of training, then validation from {first} to {second}"
    return f"by time: validation from {first}, test from {second}"
