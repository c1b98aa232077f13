"""Consecutive steps of time on a local clock, which makes some days 23 or 25 hours long."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from .clock import DAY_S, HOUR_S, local_seconds

QUARTER_S = 900  # every time zone's hours begin on one


@dataclass(frozen=True, eq=False)
class Steps:
    edges_s: np.ndarray  # epoch seconds: each step's start, and the last one's end
    step_s: int
    timezone: str

    @classmethod
    def spanning(cls, first_s: int, last_s: int, step_s: int, timezone: str, ahead: int = 0) -> Self:
        """From the step that holds the one instant to the step that holds the other, and `ahead` more."""
        until_s = last_s + (ahead + 2) * step_s + DAY_S
        quarters_s = np.arange(first_s // QUARTER_S * QUARTER_S - 2 * DAY_S, until_s, QUARTER_S)
        local_s = local_seconds(quarters_s, timezone)
        # The hour that comes twice has its own steps each time. A longer step takes it in.
        begins = np.diff(np.maximum.accumulate(local_s // step_s), prepend=0) > 0
        edges_s = quarters_s[begins | (local_s % step_s == 0) if HOUR_S % step_s == 0 else begins]
        first, last = np.searchsorted(edges_s, [first_s, last_s], side="right") - 1
        return cls(edges_s[first : last + ahead + 2], step_s, timezone)

    def __len__(self) -> int:
        return len(self.edges_s) - 1

    def __getitem__(self, part: slice) -> Self:
        first, end, _ = part.indices(len(self))
        return replace(self, edges_s=self.edges_s[first : end + 1])

    @property
    def starts_s(self) -> np.ndarray:
        return self.edges_s[:-1]

    @cached_property
    def local_s(self) -> np.ndarray:
        return local_seconds(self.starts_s, self.timezone)

    @property
    def per_day(self) -> int:
        return DAY_S // self.step_s

    @cached_property
    def lengths(self) -> np.ndarray:
        """In usual steps. A whole day counts as one, since the hour that it gains or loses is a quiet one."""
        return (np.diff(self.edges_s) / self.step_s if self.per_day > 1 else np.ones(len(self))).astype(np.float32)

    def at(self, seconds: np.ndarray | int) -> np.ndarray:
        """The step that holds each instant: -1 before the first, and the number of steps after the last."""
        return np.searchsorted(self.edges_s, seconds, side="right") - 1

    def first_from(self, seconds: np.ndarray | list[int] | int) -> np.ndarray:
        """The first step that starts at or after each instant."""
        return np.searchsorted(self.starts_s, seconds)
