"""Chooses an engine, and does on it what goes beyond DataFrames: scratch files, Delta, and tasks in Python."""

from __future__ import annotations

import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable

from ...core import delta, storage
from ...core.progress import say
from ...core.schemas import Table
from ...core.shards import SHARD_GROUP, SHARDS_IN_GROUP
from ...core.tables import Tables
from ...core.workspace import Workspace, write_text
from ...errors import MobilityError
from .embedded import Server, SharedMachineError, is_connect, sail_server
from .settings import SparkSettings

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.types import StructType

_TASK_ROWS = 2_000_000
_BATCH_ROWS = 100_000
_GROUP_FILE_BYTES = 16 << 20
_NO_ROWS = pa.schema({"unused": pa.int64()})
Item = TypeVar("Item")
Report = dict[str, Any]  # small plain values that a task hands back beside its rows


@dataclass(frozen=True)
class Tasks:
    """Work that is done when `rows` is first used."""

    rows: DataFrame
    folder: str
    sizes: Sequence[int]

    def reports(self) -> list[Report]:
        return [json.loads(storage.read_bytes(f"{self.folder}/{item}.json")) for item in range(len(self.sizes))]

    def size_done(self) -> int:
        names = (file.base_name.removesuffix(".json") for file in storage.listing(self.folder))
        return sum(self.sizes[int(name)] for name in names if name.isdigit())


class Engine:
    def __init__(self, start: Callable[[Engine], SparkSession], server: Server | None, scratch: str) -> None:
        self._start, self._server, self._scratch = start, server, scratch
        self.is_embedded = server is not None
        self.is_short = False  # whether the job is so small that a JVM should skip what is slow to start
        self.under_way: Tasks | None = None

    @cached_property
    def spark(self) -> SparkSession:
        return self._start(self)

    @cached_property
    def cores(self) -> int:
        if self.is_embedded or is_connect(self.spark):
            return os.cpu_count() or 1
        return self.spark.sparkContext.defaultParallelism

    @cached_property
    def has_sedona(self) -> bool:
        """Asking makes it ready."""
        if self.is_embedded:
            return False
        from .jvm import with_sedona

        return with_sedona(self.spark)

    def partitions(self, rows: int, rows_each: int = _TASK_ROWS) -> int:
        """Sail runs all of a query's partitions at once, so more than its cores would only cost memory."""
        return self.cores if self.is_embedded else max(self.cores, rows // rows_each)

    def scratch_folder(self) -> str:
        """A new one, which every node reaches."""
        folder = storage.ready(f"{self._scratch}/{uuid4().hex}")
        with storage.reaching(folder) as (system, path):
            system.create_dir(path)
        return folder

    def saved(self, rows: DataFrame) -> DataFrame:
        """The same rows, computed once. Unlike a cache, they outlive an executor."""
        folder = self._uri(f"{self.scratch_folder()}/rows")
        rows.write.parquet(folder)
        return self.spark.read.schema(rows.schema).parquet(folder)

    def read_parquet(self, folder: str, schema: pa.Schema) -> DataFrame:
        return self.spark.read.schema(spark_schema(schema)).parquet(self._uri(folder))

    def read_table(self, tables: Tables, table: Table) -> DataFrame:
        """Its rows as stored."""
        return self.read_delta(tables.path(table.name), tables.open(table.name).version())

    def _skips_sparks_delta(self, path: str) -> bool:
        """Its start costs a short job on the JVM more than copying the rows through this process."""
        return self.is_short and not self.is_embedded and not storage.is_remote(path)

    def read_delta(self, path: str, version: int) -> DataFrame:
        if self._skips_sparks_delta(path):
            folder, table = self.scratch_folder(), DeltaTable(path, version)
            with pq.ParquetWriter(f"{folder}/rows.parquet", schema := delta.schema_of(table)) as file:
                for rows in delta.batches(table):
                    file.write(rows)
            return self.read_parquet(folder, schema)
        return self.spark.read.format("delta").option("versionAsOf", version).load(self._uri(path)).drop(SHARD_GROUP)

    def write_delta(self, rows: DataFrame, schema: pa.Schema, path: str, append: bool = False) -> None:
        declared = rows.select(
            *(rows[field.name].cast(field.dataType).alias(field.name) for field in spark_schema(schema))
        )
        if self._skips_sparks_delta(path):
            declared.write.parquet(self._uri(folder := f"{self.scratch_folder()}/rows"))
            files = (pq.ParquetFile(file) for file in sorted(Path(folder).glob("*.parquet")))
            batches = (batch.cast(schema) for file in files for batch in file.iter_batches())
            return delta.write(path, pa.RecordBatchReader.from_batches(schema, batches), append)
        writer = declared.write.format("delta")
        if "shard" in schema.names:
            grouped = declared.withColumn(SHARD_GROUP, (declared["shard"] / SHARDS_IN_GROUP).cast("long"))
            writer = grouped.write.format("delta").partitionBy(SHARD_GROUP)
            if self.is_embedded:  # whose few tasks would fill each file with months, all read and rewritten together
                writer = writer.option("target_file_size", _GROUP_FILE_BYTES)
        if append:
            return writer.mode("append").save(self._uri(path))
        delta.make_writable(path)
        writer = writer.mode("overwrite")
        if not self.is_embedded:  # as for those in PROPERTIES, but only the JVM knows this one
            writer = writer.option("delta.enableTypeWidening", "false")
        writer.options(**delta.PROPERTIES, overwriteSchema=True).save(self._uri(path))

    def from_arrow(self, rows: pa.Table) -> DataFrame:
        return self.spark.createDataFrame(rows.to_pandas(), spark_schema(rows.schema))

    def in_tasks(
        self,
        work: Callable[[Item, Report], Iterable[pa.Table]],
        items: Sequence[Item],
        sizes: Sequence[int],
        schema: pa.Schema = _NO_ROWS,
    ) -> Tasks:
        """Share out the items by their sizes in rows. `work` yields rows of `schema`, and fills in a report."""
        count, folder = max(1, min(len(items), self.partitions(sum(sizes)))), self.scratch_folder()
        shares: list[list[int]] = [[] for _ in range(count)]
        load = Counter(dict.fromkeys(range(count), 0))
        for item in sorted(range(len(items)), key=lambda item: -sizes[item]):
            lightest = min(load, key=load.__getitem__)
            shares[lightest].append(item)
            load[lightest] += sizes[item] + 1

        def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for task in (task for batch in batches for task in batch["id"].to_pylist()):
                for item in sorted(shares[task]):
                    report: Report = {}
                    for rows in work(items[item], report):
                        yield from rows.to_batches(_BATCH_ROWS)
                    write_text(f"{folder}/{item}.json", json.dumps(report))

        rows = self.spark.range(0, count, 1, count).mapInArrow(run, spark_schema(schema))
        self.under_way = Tasks(rows, folder, sizes)
        return self.under_way

    def map(self, work: Callable[[Item], Report], items: Sequence[Item], sizes: Sequence[int]) -> list[Report]:
        """As `in_tasks`, for work whose rows go to scratch files."""
        tasks = self.in_tasks(lambda item, report: report.update(work(item)) or (), items, sizes)
        tasks.rows.collect()
        return tasks.reports()

    def _uri(self, path: str) -> str:
        if not storage.is_remote(path):
            return f"file://{self._server.plain_path(path) if self._server else path}"
        return path if self.is_embedded else path.replace("s3://", "s3a://", 1)


def spark_schema(schema: pa.Schema) -> StructType:
    from pyspark.sql.pandas.types import from_arrow_schema

    return from_arrow_schema(schema)


def to_arrow(rows: DataFrame) -> pa.Table:
    """A small result, on the driver."""
    from pyspark.sql.pandas.types import to_arrow_schema

    return pa.Table.from_pandas(rows.toPandas(), to_arrow_schema(rows.schema), preserve_index=False)


@contextmanager
def open_engine(
    settings: SparkSettings, workspace: Workspace, reads_remote: bool = False, task_modules: Sequence[str] = ()
) -> Iterator[Engine]:
    """The session itself starts when it is first asked for."""
    with ExitStack() as cleanup:
        server = None
        if settings.engine == "embedded" or (settings.engine == "auto" and not _is_meant_for_jvm(settings)):
            try:
                needs_network = reads_remote or workspace.is_remote
                storage.ready(workspace.location)  # the server inherits the environment that this sets
                server = cleanup.enter_context(sail_server(settings, workspace, needs_network, task_modules))
            except SharedMachineError as error:
                if settings.engine == "embedded":
                    raise MobilityError(f"{error} Set spark.engine: jvm.") from None
                say(f"{error} Using Spark's JVM instead.")

        def start(engine: Engine) -> SparkSession:
            if server:
                return server.session
            from .jvm import jvm_session

            return cleanup.enter_context(jvm_session(settings, workspace.log, workspace.is_remote, engine.is_short))

        yield Engine(start, server, workspace.scratch)


def _is_meant_for_jvm(settings: SparkSettings) -> bool:
    if settings.master or settings.conf or settings.connect_url or "PYSPARK_GATEWAY_PORT" in os.environ:
        return True
    if Server.running or "pyspark.sql" not in sys.modules:
        return False
    from .jvm import running_session

    return running_session() is not None
