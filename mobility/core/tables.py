"""The Delta tables where stages meet: their schemas, their format version, and access without a JVM."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from ..errors import MobilityError
from . import storage
from .clock import INSTANT
from .workspace import fingerprint

if TYPE_CHECKING:  # a served model imports this module, and has no deltalake
    from deltalake import DeltaTable

FORMAT_VERSION = 1
# Workers read the rows whose `shard` they own.
SHARDS = 1024
OTHER = "other"  # in `flows`, everywhere outside the regions

_TEXT, _REAL, _COUNT, _FLAG, _WKB = pa.string(), pa.float64(), pa.int64(), pa.bool_(), pa.binary()
_POSITION = {"lon": _REAL, "lat": _REAL}
_SPAN = {"started_at": INSTANT, "last_seen_at": INSTANT, "finished_at": INSTANT}
_RANK = {"model": _TEXT, "rank": _COUNT, "ties": _COUNT, "probability": _REAL}
_TRIP_END = {"id": _TEXT, "name": _TEXT, **_POSITION}
_COLUMNS: dict[str, dict[str, pa.DataType]] = {
    "quality": {"source": _TEXT, "outcome": _TEXT, "reason": _TEXT, "rows": _COUNT},
    "areas": {"place_id": _TEXT, "name": _TEXT, "geometry": _WKB},
    "stays": {"user_id": _TEXT, **_SPAN, **_POSITION, "fixes": _COUNT},
    "fix_days": {"user_id": _TEXT, "day": pa.date32(), "fixes": _COUNT, "rejected": _COUNT},
    "places": {
        "place_id": _TEXT,
        "name": _TEXT,
        **_POSITION,
        "category": _TEXT,
        "train_visits": _COUNT,
        "train_users": _COUNT,
        "geometry": _WKB,
    },
    "visits": {
        "user_id": _TEXT,
        "position": _COUNT,
        "place_id": _TEXT,
        **_SPAN,
        **_POSITION,
        "category": _TEXT,
        "activity": _TEXT,
        "split": _TEXT,
        "is_target": _FLAG,
        "shard": _COUNT,
    },
    "users": {
        "user_id": _TEXT,
        "kept": _FLAG,
        "reason": _TEXT,
        "fixes": _COUNT,
        "rejected_fixes": _COUNT,
        "active_days": _COUNT,
        "visits": _COUNT,
        "train_targets": _COUNT,
        "validation_targets": _COUNT,
        "test_targets": _COUNT,
        "home_place_id": _TEXT,
        "work_place_id": _TEXT,
    },
    "transitions": {"from_place_id": _TEXT, "to_place_id": _TEXT, "transitions": _COUNT, "users": _COUNT},
    "place_pois": {"place_id": _TEXT, "category": _TEXT, "weight": _REAL},
    "trips": {
        "started_at": INSTANT,
        "finished_at": INSTANT,
        "hour_of_week": pa.int32(),
        **{f"origin_{name}": kind for name, kind in _TRIP_END.items()},
        **{f"destination_{name}": kind for name, kind in _TRIP_END.items()},
        "split": _TEXT,
        "shard": _COUNT,
    },
    "regions": {
        "region_id": _TEXT,
        "name": _TEXT,
        **_POSITION,
        "rank": _COUNT,
        "train_departures": _COUNT,
        "train_arrivals": _COUNT,
        "recent_arrivals": _REAL,
        "geometry": _WKB,
    },
    "flows": {
        "split": _TEXT,
        "origin_id": _TEXT,
        "hour_of_week": pa.int32(),
        "destination_id": _TEXT,
        "trips": _COUNT,
        "shard": _COUNT,
    },
    "region_pois": {"region_id": _TEXT, "end": _TEXT, "category": _TEXT, "weight": _REAL, "share": _REAL},
}
SCHEMAS = {name: pa.schema(columns) for name, columns in _COLUMNS.items()}
VISIT_PREDICTIONS = pa.schema(
    {
        "user_id": _TEXT,
        "position": _COUNT,
        "started_at": INSTANT,
        "place_id": _TEXT,
        **_RANK,
        "top_place_id": _TEXT,
        "top_probability": _REAL,
        "new_place": _FLAG,
        "new_user": _FLAG,
        "same_place": _FLAG,
    }
)


@dataclass(frozen=True)
class Stamp:
    """Stored in the Delta commit that writes a table, so that the two cannot part."""

    fingerprint: str  # of all that the table was made from
    facts: dict[str, Any] = field(default_factory=dict)
    mobility_format: int = FORMAT_VERSION

    def to_json(self) -> str:
        return json.dumps(asdict(self))


def check_format(version: int, what: str) -> None:
    if version > FORMAT_VERSION:
        raise MobilityError(
            f"{what} has format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade mobility."
        )


def _stamp_of(delta: DeltaTable, path: str) -> Stamp | None:
    for commit in delta.history():
        note = commit.get("userMetadata") or ""
        if '"mobility_format"' in note:
            stored = json.loads(note)
            check_format(stored["mobility_format"], path)
            return Stamp(**stored)
    return None


def _as_declared(rows: pa.Table, delta: DeltaTable) -> pa.Table:
    declared = pa.schema(delta.schema().to_arrow())
    return rows.cast(pa.schema(declared.field(column) for column in rows.column_names))


@dataclass(frozen=True)
class Tables:
    """A folder of Delta tables. Those named in `versions` are read at that version."""

    root: Path | str
    versions: dict[str, int] = field(default_factory=dict)

    def path(self, name: str) -> str:
        return storage.ready(f"{self.root}/{name}")

    def has(self, name: str) -> bool:
        return any(file.extension == "json" for file in storage.listing(f"{self.path(name)}/_delta_log"))

    def names(self) -> list[str]:
        return sorted(
            entry.base_name for entry in storage.listing(self.root) if not entry.is_file and self.has(entry.base_name)
        )

    def schema(self, name: str) -> pa.Schema:
        return pa.schema(self._open(name).schema().to_arrow())

    def pinned(self, *names: str) -> Tables:
        return Tables(self.root, {name: self._open(name).version() for name in names})

    def stamp(self, name: str) -> Stamp | None:
        return _stamp_of(self._open(name), self.path(name)) if self.has(name) else None

    def facts(self, name: str) -> dict[str, Any]:
        stamp = self.stamp(name)
        if stamp is None:
            raise self._missing(name)
        return stamp.facts

    def read(self, name: str, columns: list[str] | None = None, where: str | None = None) -> pa.Table:
        """Rows in no particular order."""
        delta = self._open_ours(name)
        return _as_declared(delta.to_pyarrow_table(columns=columns, filters=where, engine="datafusion"), delta)

    def scan(self, name: str, columns: list[str] | None, where: str | None = None) -> Iterator[pa.Table]:
        """As `read`, a bounded number of rows at a time."""
        delta = self._open_ours(name)
        batches = delta.scan(columns, where, {"datafusion.execution.batch_size": "262144"})
        for batch in pa.RecordBatchReader.from_stream(batches):
            yield _as_declared(pa.table(batch), delta)

    def sorted(self, name: str) -> pa.Table:
        """A whole table, in the order of its leading columns."""
        rows = self.read(name)
        return rows.sort_by([(field.name, "ascending") for field in rows.schema if not field.type.num_fields][:4])

    def count(self, name: str) -> int:
        return self._open(name).count()

    def query(self, sql: str) -> pa.Table:
        """Run DataFusion SQL, which streams the tables that it names. Users' text must not be part of it."""
        from deltalake import QueryBuilder

        session = QueryBuilder()
        for name in set(re.findall(r"\b(?:FROM|JOIN) (\w+)", sql)) & {*SCHEMAS, *self.names()}:
            session.register(name, self._open_ours(name))
        rows = pa.RecordBatchReader.from_stream(session.execute(sql)).read_all()
        return rows.cast(pa.schema(f.with_type(_TEXT) if pa.types.is_string_view(f.type) else f for f in rows.schema))

    def digest(self) -> str:
        """Changes when any pinned table does."""
        return fingerprint(self.versions, [stamp and stamp.fingerprint for stamp in map(self.stamp, self.versions)])

    def write(self, name: str, rows: pa.Table | pa.RecordBatchReader, stamp: Stamp) -> None:
        from deltalake import CommitProperties, write_deltalake

        note = CommitProperties(custom_metadata={"userMetadata": stamp.to_json()})
        write_deltalake(self.path(name), rows, mode="overwrite", schema_mode="overwrite", commit_properties=note)

    def erase(self, name: str, rows: pc.Expression) -> int:
        """Remove rows for good, and count them: older versions go too, as do the statistics in their logs."""
        before, schema = self.count(name), self.schema(name)
        # deltalake cannot read one table while it writes another, so the rest goes through a file.
        with TemporaryFile() as file:
            with pa.ipc.new_stream(file, schema) as writer:
                for part in self.scan(name, None):
                    writer.write(part.filter(~rows))
            file.seek(0)
            self.write(name, pa.ipc.open_stream(file), Stamp("erased", self.facts(name)))
        delta = self._open(name)
        delta.create_checkpoint()
        live = {uri.rpartition("/")[2] for uri in delta.file_uris()} | {"_last_checkpoint"}
        with storage.reaching(self.path(name)) as (system, _):
            for file in storage.listing(self.path(name), recursive=True):
                if (
                    file.is_file
                    and file.base_name not in live
                    and not file.base_name.startswith(f"{delta.version():020}.")
                ):
                    system.delete_file(file.path)
        return before - self.count(name)

    def _open(self, name: str) -> DeltaTable:
        from deltalake import DeltaTable

        if not self.has(name):
            raise self._missing(name)
        return DeltaTable(self.path(name), version=self.versions.get(name))

    def _open_ours(self, name: str) -> DeltaTable:
        """Refuses a table that has no stamp, or a newer format."""
        delta = self._open(name)
        if _stamp_of(delta, self.path(name)) is None:
            raise self._missing(name)
        return delta

    def _missing(self, name: str) -> MobilityError:
        there = f"It has {', '.join(self.names())}." if self.names() else "Run `mobility prepare` first."
        return MobilityError(f"There is no table {name!r} in {self.root}. {there}")
