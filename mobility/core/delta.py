"""One Delta table without a JVM: writing it, knowing it again after maintenance, and keeping it small."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import takewhile
from tempfile import TemporaryFile

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, write_deltalake
from deltalake.exceptions import DeltaError

from ..version import FORMAT_VERSION
from . import storage
from .manifest import Snapshot
from .shards import GROUPS, SHARD_GROUP, SHARDS_IN_GROUP
from .workspace import fingerprint

KEEP_HOURS = 7 * 24
PROPERTIES = {
    "delta.logRetentionDuration": f"interval {KEEP_HOURS} hours",  # its statistics hold ids and positions too
    # deltalake refuses tables with these features, which some platforms turn on.
    "delta.enableDeletionVectors": "false",
    "delta.columnMapping.mode": "none",
}
_CHECKSUM_ROWS = 500_000
_SMALL_FILE_BYTES, _MOST_SMALL_FILES = 16 << 20, 100
_MAINTENANCE = ("OPTIMIZE", "REORG", "VACUUM", "SET TBL", "UNSET TBL", "UPGRADE", "ADD FEATURE", "ROW TRACKING")
_FEATURES_WE_WRITE = {"appendOnly", "invariants"}


def opened(path: str, version: int | None = None) -> DeltaTable | None:
    with suppress(DeltaError):
        return DeltaTable(path, version=version)
    return None


def schema_of(table: DeltaTable) -> pa.Schema:
    return pa.schema(field for field in pa.schema(table.schema().to_arrow()) if field.name != SHARD_GROUP)


def batches(table: DeltaTable) -> Iterator[pa.Table]:
    schema = schema_of(table)
    for batch in pa.RecordBatchReader.from_stream(table.scan()):
        yield pa.table(batch).select(schema.names).cast(schema)


def make_writable(path: str) -> None:
    """Start a table afresh if it has gained a feature, such as row tracking, that only the JVM can write."""
    table = opened(path)
    if storage.exists(path) and not (table and _is_writable(table)):
        storage.remove(path)


def _is_writable(table: DeltaTable) -> bool:
    return set(table.protocol().writer_features or ()) <= _FEATURES_WE_WRITE


def write(path: str, rows: pa.Table | pa.RecordBatchReader, append: bool = False) -> None:
    """Rows that are not `settled` get data files of their own, since the next run replaces them."""
    if "shard" in rows.schema.names:
        rows = _with_shard_group(rows.to_reader() if isinstance(rows, pa.Table) else rows)
    if append:
        return write_deltalake(path, rows, mode="append")
    make_writable(path)
    # Format 1's releases read this note, and so refuse the workspace rather than misread it.
    note = CommitProperties(custom_metadata={"userMetadata": json.dumps({"mobility_format": FORMAT_VERSION})})
    how = {
        "configuration": PROPERTIES,
        "commit_properties": note,
        "partition_by": [name for name in ("settled", SHARD_GROUP) if name in rows.schema.names],
    }
    return write_deltalake(path, rows, mode="overwrite", schema_mode="overwrite", **how)  # type: ignore[call-overload]


def _with_shard_group(rows: pa.RecordBatchReader) -> pa.RecordBatchReader:
    import pyarrow.compute as pc

    schema = rows.schema.append(pa.field(SHARD_GROUP, pa.int64()))
    grouped = (batch.append_column(SHARD_GROUP, pc.divide(batch["shard"], SHARDS_IN_GROUP)) for batch in rows)
    return pa.RecordBatchReader.from_batches(schema, grouped)


def delete(path: str, where: str) -> None:
    DeltaTable(path).delete(where)


def delete_matching(path: str, source: pa.Table, on: str) -> None:
    DeltaTable(path).merge(source, on, "source", "target", streamed_exec=False).when_matched_delete().execute()


def roll_back(path: str, known: Snapshot) -> bool:
    """Undo what a killed run, or anything else, has written since. Says whether the table can now be added to."""
    table = opened(path)
    if not table or not _is_writable(table):
        return False
    if has_files_of(table, known, path) or has_rows_of(table, known):
        return True
    if (earlier := opened(path, known.version)) and has_files_of(earlier, known, path):
        with suppress(DeltaError):
            table.restore(known.version)
            return DeltaTable(path).schema() == earlier.schema()
    return False


def rewrite(path: str, edit: Callable[[pa.Table], pa.Table]) -> int:
    """Change rows for good, and count those that went. The table begins anew, as old versions and logs hold them."""
    beside, removed = f"{path}.rewritten", 0
    _move_if_whole(beside, path)  # what a kill left
    if table := opened(path):
        # deltalake cannot read one table while it writes another, so the rest goes through a file.
        with TemporaryFile() as file:
            with pa.ipc.new_stream(file, schema := schema_of(table)) as writer:
                for rows in batches(table):
                    writer.write((kept := edit(rows)).cast(schema))
                    removed += len(rows) - len(kept)
            file.seek(0)
            write(beside, pa.ipc.open_stream(file))
        _move_if_whole(beside, path)
    return removed


def _move_if_whole(source: str, destination: str) -> None:
    if opened(source):
        storage.remove(destination)
        storage.copy(source, destination)
    storage.remove(f"{source}/_delta_log")
    storage.remove(source)


def compact(path: str) -> None:
    table = DeltaTable(path)
    small = _SMALL_FILE_BYTES // (GROUPS if SHARD_GROUP in table.metadata().partition_columns else 1)
    if sum(size < small for size in _files(table).values()) > _MOST_SMALL_FILES:
        table.optimize.compact(target_size=2 * small)  # so larger files are never rewritten
    table.create_checkpoint()  # without one, no earlier log can ever go


def vacuum(table: DeltaTable) -> None:
    """Delete the files and logs of versions that were replaced over a week ago, and what a killed write left."""
    with suppress(DeltaError):  # a platform that has added its own features also has its own vacuum
        table.vacuum(KEEP_HOURS, dry_run=False, enforce_retention_duration=False, full=True)
        table.cleanup_metadata()


def snapshot(table: DeltaTable) -> Snapshot:
    rows = table.count()
    return Snapshot(
        id=str(table.metadata().id),
        version=table.version(),
        files=fingerprint(sorted(_files(table))),
        rows=rows,
        checksum=_checksum(table) if rows <= _CHECKSUM_ROWS else None,
    )


def has_files_of(table: DeltaTable, known: Snapshot, path: str) -> bool:
    names = sorted(_files(table))
    there = {file.base_name for file in storage.listing(path, recursive=True)}
    return fingerprint(names) == known.files and there >= set(names)


def has_rows_of(table: DeltaTable, known: Snapshot) -> bool:
    """Whether other files hold the same rows. A large table is judged by its log, as far as that goes back."""
    if table.count() != known.rows:
        return False
    if known.checksum:
        with suppress(DeltaError, pa.ArrowException, OSError):
            return _checksum(table) == known.checksum
        return False
    since = takewhile(lambda commit: commit["version"] > known.version, table.history())
    is_later = str(table.metadata().id) == known.id and table.version() > known.version
    return is_later and all(commit["operation"].startswith(_MAINTENANCE) for commit in since)


def _files(table: DeltaTable) -> dict[str, int]:
    actions = pa.RecordBatchReader.from_stream(table.get_add_actions()).read_all()  # pa.table would import pandas
    names = (path.rpartition("/")[2] for path in actions["path"].to_pylist())
    return dict(zip(names, actions["size_bytes"].to_pylist(), strict=True))


def _checksum(table: DeltaTable) -> str:
    from pandas.util import hash_pandas_object

    total = 0
    for rows in batches(table):
        # Integers with nulls would be floats in some batches only, and lists cannot be hashed.
        frame = rows.to_pandas(types_mapper=_nullable).drop(columns=[f.name for f in rows.schema if f.type.num_fields])
        total += int(hash_pandas_object(frame, index=False).to_numpy().sum())
    return f"{total % 2**64:x}"


def _nullable(kind: pa.DataType) -> object:
    import pandas as pd

    return pd.Int64Dtype() if pa.types.is_integer(kind) else pd.BooleanDtype() if pa.types.is_boolean(kind) else None
