"""Runs the stages that are stale, and commits their tables as one new state."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from operator import attrgetter
from threading import Event, Thread
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from deltalake.exceptions import DeltaError

from ..core import delta, storage
from ..core.manifest import DRAFT, Manifest, StageRecord
from ..core.progress import Update, say, step
from ..core.schemas import QUALITY, Table
from ..core.stage import Stage
from ..core.tables import Tables
from ..core.telemetry import without_credentials
from ..core.workspace import Workspace, fingerprint
from ..engines.spark.engine import Engine, open_engine
from ..errors import MobilityError
from ..sources.files import File, list_pois, list_shapes, list_source, signature
from ..sources.forgotten import Forgotten
from ..sources.layouts import FIXES, TRIPS, VISITS
from ..sources.source import Source, open_source
from .quality import Counts, account_of, check_enough_kept
from .settings import Preparation

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_LAYOUTS = {layout.name: layout for layout in (FIXES, VISITS, TRIPS)}
_SHORT_ROWS = {"fixes": 30_000_000, "visits": 1_000_000, "trips": 1_500_000}  # of fixes, only stays become rows


@dataclass(frozen=True)
class Findings:
    quality: Mapping[str, Counts] = field(default_factory=dict)  # by input: "fixes", "roads", ...
    facts: dict[str, Any] = field(default_factory=dict)
    periods: dict[str, dict[str, str]] = field(default_factory=dict)


class StageRunner:
    """One pass over a project's stages, and what their `build` functions work with."""

    def __init__(self, stages: Sequence[Stage], settings: Preparation, workspace: Workspace) -> None:
        self.stages, self.settings, self.workspace = stages, settings, workspace
        self.tables = self._committed = Tables.at(workspace.tables)
        self.forgotten = Forgotten.of(workspace)
        # Files that are gone are noticed here, before anything changes.
        given = {key: getattr(settings.input, key) for stage in stages for key in stage.files}
        self.files = {key: _list(key, location) if location else [] for key, location in given.items()}
        self._main = next(key for key in self.files if key in _LAYOUTS)
        self._cleanup = ExitStack()
        self.stage = stages[0]  # the one that is running

    @cached_property
    def source(self) -> Source:
        """The fixes, visits or trips."""
        source = open_source(self.files[self._main], _LAYOUTS[self._main], self.settings.input, self.settings.timezone)
        return source.without(self.forgotten) if "user_id" in source.layout.columns else source

    @cached_property
    def engine(self) -> Engine:
        """Asked for by the first stale stage. A mistake in any input shows here, not after an hour of others."""
        is_remote = storage.is_remote(getattr(self.settings.input, self._main))
        modules = [module for stage in self.stages for module in stage.task_modules]
        engine = self._cleanup.enter_context(open_engine(self.settings.spark, self.workspace, is_remote, modules))
        from ..sources.preflight import check_side_inputs

        engine.is_short = self.source.estimated_rows < _SHORT_ROWS[self._main]
        check_side_inputs(self.settings.input, self.settings.timezone)
        return engine

    def read(self, table: Table) -> DataFrame:
        return self.engine.read_table(self.tables, table)

    def write(self, table: Table, rows: DataFrame | pa.Table) -> None:
        self._committed.before_writing()
        path = self.tables.path(table.name)
        if isinstance(rows, pa.Table):
            delta.write(path, rows.select(table.schema.names).cast(table.schema))
        else:
            self.engine.write_delta(rows, table.schema, path)

    def check_kept(self, counts: Counts) -> None:
        """Refuse an input with nothing usable, and never replace tables with the remains of a misread one."""
        limit = self.settings.input.max_rejected_share if self._committed.manifest.state else 1
        check_enough_kept(self._main, counts, limit)

    def run(self) -> None:
        draft = Manifest.load(self.tables.root, DRAFT) or Manifest()
        for title in {stage.title for stage in self.stages} & draft.stages.keys():
            self._adopt(title, draft.stages[title])
        with plain_errors(), self._cleanup:
            for stage in self.stages:
                self._bring_up_to_date(stage)
        records = [self.tables.manifest.stages[stage.title] for stage in self.stages]
        self._record_quality([count for record in records for count in record.quality])
        settings = self.settings.model_dump_json(include=Preparation.model_fields.keys() - {"spark"})
        state = fingerprint([_identity(record) for record in records])
        made = {"state": state, "settings": json.loads(without_credentials(settings))}
        self.tables = replace(self.tables, manifest=self.tables.manifest.model_copy(update=made))
        if self.tables != self._committed:
            self.tables.manifest.save(self.tables.root)
        storage.remove(f"{self.tables.root}/{DRAFT}")
        self.tables.vacuum()

    def _bring_up_to_date(self, stage: Stage) -> None:
        files = {key: signature(self.files[key]) for key in stage.files}
        rules = [value() if callable(value := attrgetter(key)(self.settings)) else value for key in stage.settings]
        earlier = [_identity(self.tables.record(table.name)) for table in stage.reads]
        forgotten = self.forgotten if any(table.person for table in stage.writes) else None
        digest = fingerprint(stage.version, files, rules, earlier, forgotten)
        names = [table.name for table in stage.writes]
        if (record := self.tables.unchanged(stage.title, digest)) and record.tables.keys() == set(names):
            say(f"{stage.title}: up to date")
            return self._adopt(stage.title, record)
        engine, self.stage = self.engine, stage
        with step(stage.title) as update, _showing_tasks(engine, update), self._undone_on_failure(names):
            found: Findings = import_module(stage.module).build(self)
            quality = [
                (source, reason, rows)
                for source, counts in found.quality.items()
                for reason, rows in sorted(counts.items(), key=lambda item: item[0] or "")
                if rows or reason is None
            ]
            record = StageRecord(digest=digest, facts=found.facts, quality=quality, files=files, periods=found.periods)
            self.tables = self.tables.with_stage(stage.title, record, names)
        self.tables.manifest.save(self.tables.root, DRAFT)

    def _adopt(self, title: str, record: StageRecord) -> None:
        self.tables = replace(self.tables, manifest=self.tables.manifest.with_stage(title, record))

    def _record_quality(self, counts: list[tuple[str, str | None, int]]) -> None:
        account = account_of(counts)
        digest = fingerprint(account)
        if record := self.tables.unchanged("Quality", digest):
            self._adopt("Quality", record)
        else:
            self.write(QUALITY, pa.table(account, schema=QUALITY.schema))
            self.tables = self.tables.with_stage("Quality", StageRecord(digest=digest), [QUALITY.name])

    @contextmanager
    def _undone_on_failure(self, names: list[str]) -> Iterator[None]:
        """Our own readers follow the manifest. This is for others, who read a table's latest version."""
        before = {name: delta.opened(self.tables.path(name)) for name in names}
        try:
            yield
        except MobilityError:
            for name, table in before.items():
                if table and (now := delta.opened(self.tables.path(name))) and now.version() > table.version():
                    with suppress(DeltaError):
                        now.restore(table.version())
            raise


def _list(key: str, location: str) -> list[File]:
    if key in _LAYOUTS:
        return list_source(location, _LAYOUTS[key])
    return list_pois(location) if key == "pois" else list_shapes(location)


def _identity(record: StageRecord) -> str:
    """Equal for a table that is made again from the same, so that mending one sets off no later stage."""
    return fingerprint(record.digest, record.facts)


@contextmanager
def _showing_tasks(engine: Engine, update: Update) -> Iterator[None]:
    def watch() -> None:
        while not ended.wait(0.5):
            if tasks := engine.under_way:
                with suppress(MobilityError):
                    update(done=tasks.size_done(), total=sum(tasks.sizes))

    ended, thread, engine.under_way = Event(), Thread(target=watch, daemon=True), None
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


@contextmanager
def plain_errors() -> Iterator[None]:
    """A reader's error inside a Spark task reaches the driver as a line in a traceback."""
    try:
        yield
    except MobilityError:
        raise
    except Exception as error:
        if found := re.search(r"errors\.MobilityError: (.+)", str(error)):
            raise MobilityError(found[1]) from error
        raise
