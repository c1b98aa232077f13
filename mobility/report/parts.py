"""What a report is about, and what it is made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from markupsafe import Markup

from ..core.tables import Tables
from ..core.task import Task
from ..sources.files import list_shapes
from ..sources.settings import InputSettings
from ..sources.shapes import read_features, read_roads
from .settings import ReportSettings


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
    def ground(self) -> np.ndarray:
        """The lines under every map: the roads, or else the outlines of given zones."""
        inputs = self.input
        if inputs.roads:
            return read_roads(list_shapes(inputs.roads), inputs)[0]
        if inputs.zones and self.tables.has("areas"):
            return shapely.boundary(shapely.from_wkb(self.tables.read("areas")["geometry"].to_pylist()))
        files = list_shapes(inputs.boundary) if inputs.boundary else []
        return shapely.boundary([shape for file in files for shape in read_features(file, "multipolygons").shapes])

    def local(self, column: str) -> str:
        """SQL for a time on the study area's clock. The zone's name has been checked."""
        return f"({column} AT TIME ZONE '{self.timezone}')"


@dataclass(frozen=True)
class Figure:
    title: str
    caption: str
    body: Markup | None = None
    table: Sequence[Sequence[str]] = ()  # a header, then rows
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
    data: dict[str, Any] = field(default_factory=dict)  # for the page's script
