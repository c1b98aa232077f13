"""A stage makes some tables from files, settings and earlier tables, and runs only if those changed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ..core.progress import say, step
from ..core.tables import SCHEMAS, Stamp, Tables
from ..core.workspace import Workspace, fingerprint
from ..sources.files import File
from ..sources.forgotten import Forgotten
from ..sources.layouts import Layout
from ..sources.preflight import check_side_inputs
from ..sources.source import list_source
from ..version import __version__
from .settings import Preparation

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_SHORT_BYTES = 50e6
SHORT_ROWS = 1_000_000
# Rows of one input by the reason they were rejected; None counts those kept.
Counts = Mapping[str | None, int]


@dataclass
class Output:
    tables: Mapping[str, DataFrame | pa.Table]
    quality: Mapping[str, Counts] = field(default_factory=dict)  # by input: "fixes", "roads", ...
    facts: dict[str, Any] = field(default_factory=dict)  # small plain values, stored with each table


class StageRunner:
    """One pass over a project's stages. Spark starts when a stage first asks for it."""

    def __init__(self, settings: Preparation, workspace: Workspace, cleanup: ExitStack) -> None:
        self.settings = settings
        self.workspace = workspace
        self.tables = Tables(workspace.tables)
        self.forgotten = Forgotten.of(workspace)
        self.quality: list[tuple[str, str | None, int]] = []
        self.is_short = False  # whether a local JVM should skip its optimising compiler
        self._cleanup = cleanup
        self._check_side_inputs = cache(partial(check_side_inputs, settings.input, settings.timezone))

    @cached_property
    def spark(self) -> SparkSession:
        from ..engines.spark.session import spark_session

        session = spark_session(self.settings.spark, self.workspace.log, self.workspace.is_remote, self.is_short)
        return self._cleanup.enter_context(session)

    def main_files(self, layout: Layout) -> list[File]:
        """The fixes, visits or trips. Their size decides how a local JVM is started."""
        files = list_source(getattr(self.settings.input, layout.name), layout)
        self.is_short = sum(file.size for file in files) < _SHORT_BYTES
        return files

    def read(self, name: str) -> DataFrame:
        from ..engines.spark.session import hadoop_path

        return self.spark.read.format("delta").load(hadoop_path(self.tables.path(name)))

    def stage(self, title: str, makes: list[str], inputs: list[object], build: Callable[[], Output]) -> str:
        """Build the tables unless all were made from these same `inputs`. Returns an input for later stages."""
        digest = fingerprint(__version__, inputs)
        stamps = [self.tables.stamp(name) for name in makes]
        if all(stamp and stamp.fingerprint == digest for stamp in stamps):
            say(f"{title}: up to date")
        else:
            self._check_side_inputs()
            with step(title):
                output = build()
                quality = [
                    [source, reason, rows]
                    for source, counts in output.quality.items()
                    for reason, rows in sorted(counts.items(), key=lambda item: item[0] or "")
                    if rows or reason is None
                ]
                self._write(output, Stamp(digest, {**output.facts, "quality": quality, "written_with": makes}))
        self.quality += map(tuple, self.tables.facts(makes[0])["quality"])
        return fingerprint(digest, self.tables.pinned(*makes).versions)

    def _write(self, output: Output, stamp: Stamp) -> None:
        for name, rows in output.tables.items():
            if isinstance(rows, pa.Table):
                self.tables.write(name, rows.select(SCHEMAS[name].names).cast(SCHEMAS[name]), stamp)
            else:
                from .frames import write_delta

                write_delta(rows, SCHEMAS[name], self.tables.path(name), stamp)
