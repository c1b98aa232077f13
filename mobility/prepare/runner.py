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
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from ..core import delta, storage
from ..core.manifest import DRAFT, Manifest, StageRecord
from ..core.progress import Update, say, step
from ..core.schemas import DAILY_QUALITY, QUALITY, TEXT, Table, stored_names
from ..core.stage import Stage
from ..core.tables import Tables
from ..core.telemetry import without_credentials
from ..core.workspace import Workspace, fingerprint
from ..engines.spark.engine import Engine, open_engine
from ..errors import MobilityError
from ..sources.files import File, NoFiles, list_pois, list_shapes, list_source, signature
from ..sources.forgotten import Forgotten
from ..sources.layouts import KNOWN_AHEAD, MAIN_LAYOUTS
from .increments import Increment, check_removal
from .quality import Counts, account_of, check_enough_kept, daily_account
from .retention import expire, has_expired
from .settings import Preparation

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# Of fixes and pings, only stays and trips become rows.
_SHORT_ROWS = {"fixes": 30_000_000, "visits": 1_000_000, "pings": 30_000_000, "trips": 1_500_000, "counts": 3_000_000}


@dataclass(frozen=True)
class Findings:
    quality: Mapping[str, Counts] = field(default_factory=dict)  # by input: "fixes", "roads", ...
    facts: dict[str, Any] = field(default_factory=dict)
    periods: dict[str, dict[str, str]] = field(default_factory=dict)


class StageRunner:
    """One pass over a project's stages, and what their `build` functions work with."""

    def __init__(
        self,
        stages: Sequence[Stage],
        settings: Preparation,
        workspace: Workspace,
        allow_removal: bool = False,
        forgotten: Forgotten | None = None,
    ) -> None:
        self.stages, self.settings, self.workspace = stages, settings, workspace
        self.allow_removal, self.forgotten = (
            allow_removal,
            forgotten if forgotten is not None else Forgotten.of(workspace, settings.privacy.forget_list),
        )
        self._facts = next(stage for stage in stages if DAILY_QUALITY in stage.writes)
        self._main = self._facts.files[0]
        # Files that are gone are noticed here, before anything changes.
        self.files = {key: self._list(key) for stage in stages for key in stage.files}
        self._load()
        self._cleanup = ExitStack()
        self.stage = stages[0]  # the one that is running
        self.absent_columns: tuple[str, ...] = ()  # of its tables, which it leaves out since the files lack them
        self.ran: dict[str, bool] = {}  # by title: whether it had to

    def _list(self, key: str) -> list[File]:
        if not (location := getattr(self.settings.input, key)):
            return []
        if key != self._main:
            if key == "known_ahead":
                return list_source(location, KNOWN_AHEAD)
            return list_pois(location) if key == "pois" else list_shapes(location)
        try:
            return list_source(location, MAIN_LAYOUTS[key])
        except NoFiles:
            if self.settings.input.keep_removed and Tables.at(self.workspace.tables).has(DAILY_QUALITY.name):
                return []
            raise

    def _load(self) -> None:
        """The committed state, with the stages that a killed run had finished."""
        self.tables = self._committed = Tables.at(self.workspace.tables)
        draft = Manifest.load(self.tables.root, DRAFT) or Manifest()
        for title in {stage.title for stage in self.stages} & draft.stages.keys():
            self._adopt(title, draft.stages[title])
        layout, files = MAIN_LAYOUTS[self._main], self.files[self._main]
        self.increment = Increment(layout, files, self.settings, self.tables, self.forgotten, self.allow_removal)

    @cached_property
    def engine(self) -> Engine:
        """Asked for by the first stale stage. A mistake in any input shows here, not after an hour of others."""
        is_remote = storage.is_remote(getattr(self.settings.input, self._main))
        modules = [module for stage in self.stages for module in stage.task_modules]
        engine = self._cleanup.enter_context(open_engine(self.settings.spark, self.workspace, is_remote, modules))
        from ..sources.preflight import check_side_inputs

        stored = sum(table.rows for table in self.increment.record.tables.values()) if self.increment.record else 0
        engine.is_short = stored + self.increment.source.estimated_rows < _SHORT_ROWS[self._main]
        check_side_inputs(self.settings.input, self.settings.timezone)
        return engine

    def read(self, table: Table) -> DataFrame:
        return self.engine.read_table(self.tables, table)

    def read_latest(self, table: Table) -> DataFrame:
        """A table that the running stage has written."""
        path = self.tables.path(table.name)
        return self.engine.read_delta(path, DeltaTable(path).version())

    def schema_of(self, table: Table) -> pa.Schema:
        extras = stored_names(self.settings.input.extra_columns).values() if table.has_extras else ()
        own = (field for field in table.schema if field.name not in self.absent_columns)
        return pa.schema([*own, *(pa.field(name, TEXT) for name in extras)])

    def write(self, table: Table, rows: DataFrame | pa.Table | pa.RecordBatchReader, append: bool = False) -> None:
        self._committed.before_writing()
        path, schema = self.tables.path(table.name), self.schema_of(table)
        if isinstance(rows, pa.Table):
            rows = rows.select(schema.names).cast(schema).to_reader()
        if isinstance(rows, pa.RecordBatchReader):
            delta.write(path, rows, append)
        else:
            self.engine.write_delta(rows, schema, path, append)

    def account_for(self, day_counts: pa.Table, **facts: Any) -> Findings:
        """Write `daily_quality`, and refuse an input that leaves too little."""
        dated = day_counts.filter(day_counts["day"].is_valid())
        # A name may be a person's id, so it goes with the last row that is theirs.
        named = set(dated["file_id"].to_pylist()) if self.increment.expired_before else self.increment.names
        names = {
            i: name
            for i, name in self.increment.names.items()
            if name and i in named and not self.forgotten.named_by(name)
        }
        days, counts = daily_account(self._main, day_counts, names)
        self.check_kept(self._main, counts)
        if self._committed.has(QUALITY.name) and not (self._committed.manifest.settings or self.allow_removal):
            # Format 1 has no record of files, so only the rows can tell that some have gone.
            read = self._committed.read(QUALITY.name, ["rows"], f"source = '{self._main}' AND outcome = 'read'")
            check_removal(1 - sum(counts.values()) / max(sum(read["rows"].to_pylist()), 1), self._main)
        self.write(DAILY_QUALITY, days)
        first_day = min(dated["day"].unique().to_pylist(), default=None)
        return Findings(
            {self._main: counts}, {**facts, "rows": counts[None], "first_day": first_day and str(first_day)}
        )

    def check_kept(self, source: str, counts: Counts) -> None:
        """Refuse an input with nothing usable, and never replace tables with the remains of a misread one."""
        limit = self.settings.input.max_rejected_share if self._committed.manifest.state else 1
        check_enough_kept(source, counts, limit)

    @property
    def has_expired(self) -> bool:
        """Whether the workspace holds rows that `privacy.retention` no longer allows."""
        return has_expired(self.tables, self.increment.expired_before)

    def run(self) -> None:
        if self.has_expired and (first_day := self.increment.expired_before):
            say(f"Removing the rows from before {first_day}, as privacy.retention asks")
            self.workspace.clear_derived()
            expire(self._committed, self._facts.writes, first_day, self.settings.timezone)
            self._load()
        with plain_errors(), self._cleanup:
            for stage in self.stages:
                self._bring_up_to_date(stage)
        records = [self.tables.manifest.stages[stage.title] for stage in self.stages]
        self._record_quality([count for record in records for count in record.quality])
        settings = self.settings.model_dump_json(include=Preparation.model_fields.keys() - {"spark"})
        state = fingerprint([_identity(record) for record in records])
        made = {"state": state, "settings": json.loads(without_credentials(settings))}
        manifest = self.tables.manifest.model_copy(update={**made, "stages": self._stages_to_keep()})
        self.tables = replace(self.tables, manifest=manifest)
        if self.tables != self._committed:
            self.tables.manifest.save(self.tables.root)
        for name in set(self._committed.names()).difference(self.tables.names()) if self._has_new_task else ():
            storage.remove(self.tables.path(name))
        storage.remove(f"{self.tables.root}/{DRAFT}")
        self.tables.vacuum()

    @property
    def _has_new_task(self) -> bool:
        """Whether the same facts last served another task, as fixes and trips can."""
        earlier = self._committed.manifest
        return earlier.settings.get("task") not in (None, self.settings.task) and self._facts.title in earlier.stages

    def _stages_to_keep(self) -> dict[str, StageRecord]:
        """What another task derived would go stale, and its periods would hide some of this one's trips."""
        own = {"Quality", *(stage.title for stage in self.stages)}
        records = self.tables.manifest.stages
        return {title: each for title, each in records.items() if title in own or each.basis or not self._has_new_task}

    def stale(self) -> list[str]:
        """The titles of the stages that `run` has yet to commit. It starts no engine and writes nothing."""
        is_void, stale = not self._committed.manifest.state or self.has_expired, list[Stage]()
        for stage in self.stages:
            follows = is_void or any(table in stage.reads for earlier in stale for table in earlier.writes)
            if follows or not _unchanged(self._committed, stage, self._digests(stage)[0]):
                stale.append(stage)
        return [stage.title for stage in stale]

    def _digests(self, stage: Stage) -> tuple[str, str, str]:
        """A record's `digest`, `basis` and `erasures`."""
        files = {key: signature(self.files[key]) for key in stage.files if key != self._main}
        rules = [value() if callable(value := attrgetter(key)(self.settings)) else value for key in stage.settings]
        earlier = [_identity(self.tables.record(table.name)) for table in stage.reads]
        basis = digest = fingerprint(stage.version, files, rules, earlier)
        erasures = fingerprint(self.forgotten.digests, self.settings.privacy.retention)
        if stage is self._facts:
            digest = fingerprint(basis, erasures, self.increment.contents)
        return digest, basis, erasures

    def _bring_up_to_date(self, stage: Stage) -> None:
        (digest, basis, erasures), names = self._digests(stage), [table.name for table in stage.writes]
        record = _unchanged(self.tables, stage, digest)
        self.ran[stage.title] = record is None
        if record:
            say(f"{stage.title}: up to date")
            return self._adopt(stage.title, record)
        if stage is self._facts:
            self.increment.begin(basis, erasures, names)
        engine, self.stage, self.absent_columns = self.engine, stage, ()
        with step(stage.title) as update, _showing_tasks(engine, update), self._undone_on_failure(names):
            found: Findings = import_module(stage.module).build(self)
            quality = [
                (source, reason, rows)
                for source, counts in found.quality.items()
                for reason, rows in sorted(counts.items(), key=lambda item: item[0] or "")
                if rows or reason is None
            ]
            record = StageRecord(digest=digest, facts=found.facts, quality=quality, periods=found.periods)
            if stage is self._facts:
                digest, seen = fingerprint(basis, erasures, self.increment.contents), {self._main: self.increment.seen}
                record = record.model_copy(
                    update={"digest": digest, "basis": basis, "erasures": erasures, "files": seen}
                )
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


def _unchanged(tables: Tables, stage: Stage, digest: str) -> StageRecord | None:
    record = tables.unchanged(stage.title, digest)
    return record if record and record.tables.keys() == {table.name for table in stage.writes} else None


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
