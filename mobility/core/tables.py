"""The Delta tables where stages meet, as one manifest has them."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

from ..errors import MobilityError
from . import delta, storage
from .aliases import with_dock_ids
from .lease import lease_of
from .manifest import COMMITTED, DRAFT, Manifest, StageRecord
from .migration import manifest_of_format_1
from .schemas import BOOKKEEPING, DOCK_ALIASES, TRIPS, VISITS, stored_names
from .shards import SHARD_GROUP

_BATCHES = {"datafusion.execution.batch_size": "262144"}
Edit = Callable[[pa.Table], pa.Table]


@dataclass(frozen=True)
class Tables:
    root: Path | str
    manifest: Manifest

    @classmethod
    def at(cls, root: Path | str) -> Self:
        """The last whole state. Later runs do not change what this object reads."""
        return cls(root, Manifest.load(root) or manifest_of_format_1(root))

    def path(self, name: str) -> str:
        return storage.ready(f"{self.root}/{name}")

    def has(self, name: str) -> bool:
        return self.manifest.writer_of(name) is not None

    def names(self) -> list[str]:
        return sorted(self.versions)

    @property
    def versions(self) -> dict[str, int]:
        return {name: table.version for stage in self.manifest.stages.values() for name, table in stage.tables.items()}

    def digest(self) -> str:
        """Changes when a prepared table does."""
        if not self.manifest.state:
            raise MobilityError(f"{self.root} has not been prepared to the end. Run `mobility prepare` first.")
        return self.manifest.state

    def record(self, name: str) -> StageRecord:
        """Of the stage that wrote a table."""
        if record := self.manifest.writer_of(name):
            return record
        there = f"It has {', '.join(self.names())}." if self.names() else "Run `mobility prepare` first."
        raise MobilityError(f"There is no table {name!r} in {self.root}. {there}")

    def facts(self, name: str) -> dict[str, Any]:
        return self.record(name).facts

    def person_column(self, name: str) -> str | None:
        """The column that says whose a table's rows are, if they are people's."""
        return "user_id" if "user_id" in self.columns(name) else None

    @property
    def has_people(self) -> bool:
        """Whether the tables are made from people's rows. Vehicles are not people."""
        return bool(self.person_column(TRIPS.name)) if self.has(TRIPS.name) else self.has(VISITS.name)

    def columns(self, name: str) -> list[str]:
        """As stored."""
        return delta.schema_of(self.open(name)).names

    def periods(self, name: str) -> dict[str, str]:
        """Each period's rows in SQL, for a table of facts that a later stage has split."""
        return next((stage.periods[name] for stage in self.manifest.stages.values() if name in stage.periods), {})

    def read(self, name: str, columns: list[str] | None = None, where: str | None = None) -> pa.Table:
        """Rows in no particular order."""
        return self.query(self._select(name, columns, where))

    def scan(self, name: str, columns: list[str] | None, where: str | None = None) -> Iterator[pa.Table]:
        """As `read`, a bounded number of rows at a time."""
        return self.stream(self._select(name, columns, where))

    def sorted(self, name: str) -> pa.Table:
        """A whole table, in the order of its leading columns."""
        rows = self.as_shown(self.read(name))
        return rows.sort_by([(field.name, "ascending") for field in rows.schema if not field.type.num_fields][:6])

    @property
    def extra_columns(self) -> dict[str, str]:
        """The user's names for `input.extra_columns`, and those that they are stored under."""
        return stored_names(self.manifest.settings.get("input", {}).get("extra_columns", ()))

    def as_shown(self, rows: pa.Table) -> pa.Table:
        """Without the columns that increments go by, and with extra columns under the user's own names."""
        rows = rows.select([name for name in rows.column_names if name not in BOOKKEEPING])
        theirs = {
            stored: f"extra_{name}" if name in rows.column_names else name
            for name, stored in self.extra_columns.items()
            if name != stored
        }
        return rows.rename_columns([theirs.get(name, name) for name in rows.column_names])

    def count(self, name: str) -> int:
        if self.periods(name):
            return self.query(f'SELECT count(*) FROM "{name}"')[0][0].as_py()
        return self.record(name).tables[name].rows

    def query(self, sql: str) -> pa.Table:
        """Run DataFusion SQL, which streams the tables that it names. Users' text must not be part of it."""
        return _plain(self._execute(sql).read_all())

    def stream(self, sql: str) -> Iterator[pa.Table]:
        """As `query`, a bounded number of rows at a time."""
        return (_plain(pa.table(batch)) for batch in self._execute(sql))

    def open(self, name: str) -> DeltaTable:
        """The version that holds this state's rows."""
        path, known = self.path(name), self.record(name).tables[name]
        for version in (None, known.version):
            if (table := delta.opened(path, version)) and delta.has_files_of(table, known, path):
                return table
        if (table := delta.opened(path)) and delta.has_rows_of(table, known):
            return table
        raise MobilityError(f"Something else has changed or removed the rows of {path}. `mobility run` remakes them.")

    def data_files(self, name: str) -> list[str]:
        """The Parquet files that hold the rows of a table without partitions."""
        return [f"{self.path(name)}/{uri.rpartition('/')[2]}" for uri in self.open(name).file_uris()]

    def unchanged(self, title: str, digest: str) -> StageRecord | None:
        """A stage's record, if it was made from the same and its tables still hold its rows, maintained or not."""
        record, tables = self.manifest.stages.get(title), {}
        if record is None or record.digest != digest:
            return None
        for name, known in record.tables.items():
            table = delta.opened(self.path(name))
            if table and delta.has_files_of(table, known, self.path(name)):
                tables[name] = known
            elif table and delta.has_rows_of(table, known):
                tables[name] = delta.snapshot(table)
            else:
                return None
        return record.model_copy(update={"tables": tables})

    def before_writing(self) -> None:
        """Stop if the lease is lost. Store the manifest if there is none, since format 1's goes as tables change."""
        if lease := lease_of(f"{self.root}/{COMMITTED}"):
            lease.renew()
        if not storage.exists(f"{self.root}/{COMMITTED}"):
            self.manifest.save(self.root)

    def with_stage(self, title: str, record: StageRecord, written: Iterable[str]) -> Self:
        """This state with tables that a stage has just written. It is not stored."""
        for name in (names := list(written)):
            delta.compact(self.path(name))
        tables = {name: delta.snapshot(DeltaTable(self.path(name))) for name in names}
        return replace(self, manifest=self.manifest.with_stage(title, record.model_copy(update={"tables": tables})))

    def commit(self, title: str, record: StageRecord, rows: Mapping[str, pa.Table | pa.RecordBatchReader]) -> Self:
        """Add a stage's tables to the workspace, all or none."""
        self.before_writing()
        for name, table in rows.items():
            delta.write(self.path(name), table)
        later = self.with_stage(title, record, rows)
        later.manifest.save(self.root)
        return later

    def vacuum(self) -> None:
        for stage in self.manifest.stages.values():
            for name, known in stage.tables.items():
                # After a killed write, this state's files are among the replaced ones.
                if (table := delta.opened(self.path(name))) and delta.has_files_of(table, known, self.path(name)):
                    delta.vacuum(table)

    def roll_back(self, record: StageRecord) -> bool:
        """Whether a stage's tables are, or could be made, as it left them."""
        return all(delta.roll_back(self.path(name), known) for name, known in record.tables.items())

    def drop(self, names: Collection[str]) -> None:
        """Remove tables that no other is made from, with the records of the stages that wrote them."""
        self.before_writing()
        for name in names:
            storage.remove(self.path(name))
        stages = {title: record for title, record in self.manifest.stages.items() if record.tables.keys() - set(names)}
        self.manifest.model_copy(update={"stages": stages}).save(self.root)

    def rewrite(self, edits: Mapping[str, Edit | None], expiring: bool = False) -> int:
        """Edit tables, or remove those with None, so that no old version is left. Safe to repeat after a kill."""
        manifest, removed, snapshots = self.manifest, 0, {}
        # Facts can be added to afterwards only if they were whole before. With no state, this is a repeat.
        broken = [title for title, r in manifest.stages.items() if r.basis and not self.roll_back(r) and manifest.state]
        stages = {
            title: record.model_copy(update={"digest": "", "basis": "" if title in broken else record.basis})
            for title, record in manifest.stages.items()
        }
        manifest = manifest.model_copy(
            update={"state": "", "stages": dict(stages), "expiring": expiring or manifest.expiring}
        )
        manifest.save(self.root)
        storage.remove(f"{self.root}/{DRAFT}")
        for name, edit in edits.items():
            if edit is None:
                storage.remove(self.path(name))
            else:
                removed += delta.rewrite(self.path(name), edit)
                if rewritten := delta.opened(self.path(name)):
                    snapshots[name] = delta.snapshot(rewritten)
        for title, record in stages.items():
            left = {n: snapshots.get(n, known) for n, known in record.tables.items() if storage.exists(self.path(n))}
            stages[title] = record.model_copy(update={"tables": left})
        manifest.model_copy(update={"stages": stages, "expiring": manifest.expiring and not expiring}).save(self.root)
        return removed

    def _select(self, name: str, columns: list[str] | None, where: str | None) -> str:
        self.record(name)  # so the name is one of ours
        chosen = ", ".join(f'"{column}"' for column in columns) if columns else "*"
        return f'SELECT {chosen} FROM "{name}" WHERE {where or "true"}'

    def _execute(self, sql: str) -> pa.RecordBatchReader:
        session = QueryBuilder(_BATCHES)
        own = re.findall(r"\b(\w+) AS \(", sql)
        for name in set(re.findall(r'\b(?:FROM|JOIN) "?(\w+)\b(?![.(])', sql)).difference(own):
            periods = self.periods(name)
            session.register(f"stored_{name}" if periods else name, self.open(name))
            if periods:
                stored = f"stored_{name}"
                if name == TRIPS.name and self.has(DOCK_ALIASES.name) and self.facts(DOCK_ALIASES.name)["has_aliases"]:
                    session.register("stored_aliases", self.open(DOCK_ALIASES.name))
                    stored = with_dock_ids(stored, "stored_aliases")
                # A union, unlike CASE, lets a query for one period skip the others' files.
                view = " UNION ALL ".join(
                    f"SELECT *, '{period}' AS split FROM {stored} WHERE {rows}" for period, rows in periods.items()
                )
                session.execute(f"CREATE VIEW {name} AS {view.format(epoch_seconds='to_unixtime')}").read_all()
        return pa.RecordBatchReader.from_stream(session.execute(sql))


def _plain(rows: pa.Table) -> pa.Table:
    """DataFusion gives views of text and bytes, which much of Arrow does not take."""
    rows = rows.select([at for at, name in enumerate(rows.column_names) if name != SHARD_GROUP])
    plain = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}
    return rows.cast(pa.schema((field.name, plain.get(field.type, field.type)) for field in rows.schema))
