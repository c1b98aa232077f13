"""Moves rows between files, Arrow, Spark and Delta."""

from collections.abc import Callable, Iterator

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from ..core.tables import SHARDS, Stamp
from ..engines.spark.session import hadoop_path
from ..sources.rows import REASON
from ..sources.source import Piece, Source
from .stage import Counts

_TASK_ROWS = 2_000_000
# The reader that training uses refuses tables with these features, which some platforms turn on.
_PLAIN_DELTA = {
    "delta.enableDeletionVectors": "false",
    "delta.columnMapping.mode": "none",
    "delta.enableTypeWidening": "false",
}


def read_source(
    spark: SparkSession,
    source: Source,
    schema: pa.Schema,
    reshape: Callable[[Iterator[tuple[int, pa.Table]]], Iterator[pa.Table]],
) -> DataFrame:
    """Read with Arrow inside Spark's tasks. `reshape` turns (piece number, typed rows) into `schema`."""
    tasks = min(len(source.pieces), max(spark.sparkContext.defaultParallelism, source.estimated_rows // _TASK_ROWS))
    shares: list[list[tuple[int, Piece]]] = [[] for _ in range(tasks)]
    done = 0
    for number, piece in enumerate(source.pieces):
        shares[done * tasks // (source.estimated_rows + len(source.pieces))].append((number, piece))
        done += piece.part.estimated_rows + 1
    layout = source.layout

    def read(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        pieces = (piece for batch in batches for task in batch["id"].to_pylist() for piece in shares[task])
        for table in reshape((number, rows) for number, piece in pieces for rows in piece.read(layout)):
            yield from table.to_batches(100_000)

    return spark.range(tasks, numPartitions=tasks).mapInArrow(read, from_arrow_schema(schema))  # type: ignore[arg-type]


def count_reasons(rows: DataFrame) -> Counts:
    return {None: 0, **{row[0]: row[1] for row in rows.groupBy(REASON).count().collect()}}


def shard_of(key: str) -> Column:
    return F.pmod(F.xxhash64(key), F.lit(SHARDS))


def local_seconds(instant: Column | str, timezone: str) -> Column:
    """The wall clock as seconds since its own 1970, whatever the session's zone."""
    return F.unix_seconds(F.from_utc_timestamp(instant, timezone))


def write_delta(rows: DataFrame, schema: pa.Schema, path: str, stamp: Stamp) -> None:
    declared = rows.select(*(F.col(field.name).cast(field.dataType) for field in from_arrow_schema(schema)))
    writer = declared.write.format("delta").mode("overwrite").options(**_PLAIN_DELTA)
    writer.options(overwriteSchema=True, userMetadata=stamp.to_json()).save(hadoop_path(path))
