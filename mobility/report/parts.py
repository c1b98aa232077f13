"""What a report is about, and what it is made of."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..core.tables import Tables
from ..core.task import Task
from ..sources.settings import InputSettings
from .settings import ReportSettings

if TYPE_CHECKING:
    from .maps import Places

Picture = dict[str, Any]  # a chart or a map, as the page's script takes it


@dataclass(frozen=True)
class ReportInputs:
    name: str
    task: Task
    timezone: str
    input: InputSettings
    settings: ReportSettings
    tables: Tables
    # What the last training recorded, if it was on these tables; else empty.
    training: dict[str, Any]
    predictor: Callable[[], Any] | None

    @property
    def shows_people(self) -> bool:
        return self.settings.show_people or self.input.synthetic

    @property
    def min_shared(self) -> int:
        return 1 if self.shows_people else self.settings.min_shared

    @cached_property
    def has_people(self) -> bool:
        return self.tables.has_people

    @property
    def hides_people(self) -> bool:
        return self.has_people and not self.shows_people

    @property
    def sharers(self) -> str:
        """What `min_shared` counts."""
        return "people" if self.has_people else "trips"

    def local(self, column: str) -> str:
        """SQL for a time on the study area's clock. The zone's name has been checked."""
        return f"({column} AT TIME ZONE '{self.timezone}')"


@dataclass(frozen=True)
class Link:
    """A table's cell that chooses a place on its section's map, or else the page's first."""

    text: str
    place: int  # its row in `Places`, or -1 if it is not drawn


@dataclass(frozen=True)
class Figure:
    title: str
    caption: str
    picture: Picture | None = None
    table: Sequence[Sequence[str | Link]] = ()  # a header, then rows
    terms: Mapping[str, str] = field(default_factory=dict)  # and what they mean
    wide: bool = False


@dataclass(frozen=True)
class Section:
    title: str
    figures: Sequence[Figure]


@dataclass
class Content:
    """A task's share of the page."""

    map: Figure | None = None
    left_out: list[tuple[str, int, dict[str, int]]] = field(default_factory=list)  # what, how many, and their fates
    sections: list[Section] = field(default_factory=list)
    places: Places | None = None
