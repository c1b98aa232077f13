"""Fixes to stays on Spark. Fixes cross the JVM as Arrow blocks, one per group of users, never as rows."""

import zlib
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from ..core.tables import SCHEMAS
from ..sources.rows import row_schema
from ..sources.source import Source
from .frames import read_source
from .settings import Preparation
from .stage import Output

_GROUP_FIXES = 500_000
_BLOCK_FIXES = 250_000
_BLOCKS = pa.schema({"group": pa.int64(), "fixes": pa.binary()})
_COUNTS = pa.schema({"reason": pa.string(), "rows": pa.int64()})
_INTERVALS = pa.schema({"gaps": pa.int64(), "steps": pa.int64()})
_PARTS = {
    "stays": SCHEMAS["stays"],
    "fix_days": SCHEMAS["fix_days"],
    "counts": _COUNTS,
    "intervals": _INTERVALS,
}
_FINDINGS = pa.schema({name: pa.list_(pa.struct(schema)) for name, schema in _PARTS.items()})


def _blocks(fixes: pa.Table, groups: int) -> Iterator[pa.Table]:
    users = fixes["user_id"].combine_chunks().dictionary_encode()
    group_of_user = np.array([zlib.crc32(user.encode()) % groups for user in users.dictionary.to_pylist()] + [0])
    group = group_of_user[np.asarray(users.indices.fill_null(-1))]
    fixes = fixes.set_column(fixes.column_names.index("user_id"), "user_id", users)
    if np.any(np.diff(group) < 0):
        order = np.argsort(group, kind="stable")
        fixes, group = fixes.take(order), group[order]
    starts = np.union1d(np.flatnonzero(np.diff(group, prepend=-1)), np.arange(0, len(group), _BLOCK_FIXES))
    for start, end in zip(starts, [*starts[1:], len(group)], strict=True):
        block = fixes.slice(start, end - start)
        if len(users.dictionary) > 100:  # each block would carry every id
            block = block.set_column(0, "user_id", block["user_id"].cast(pa.string()).dictionary_encode())
        sink = pa.BufferOutputStream()
        # Columns without values are left out, and put back on arrival.
        block = block.select([name for name in block.column_names if block[name].null_count < len(block)])
        with pa.ipc.new_stream(sink, block.schema) as writer:
            writer.write(block)
        yield pa.table([[group[start]], [sink.getvalue().to_pybytes()]], schema=_BLOCKS)


def _unpacked(block: pa.BinaryScalar, schema: pa.Schema) -> pa.Table:
    fixes = pa.ipc.open_stream(block.as_buffer()).read_all()
    present = fixes.column_names
    columns = [fixes[f.name].cast(f.type) if f.name in present else pa.nulls(len(fixes), f.type) for f in schema]
    return pa.table(columns, schema=schema)


def detect_stays(spark: SparkSession, source: Source, settings: Preparation) -> Output:
    groups = max(spark.sparkContext.defaultParallelism, source.estimated_rows // _GROUP_FIXES)
    typed = row_schema(source.layout)
    schema = typed.set(0, pa.field("user_id", pa.dictionary(pa.int32(), pa.string())))
    clean, rules, timezone = settings.clean, settings.stays, settings.timezone

    def pack(tables: Iterator[tuple[int, pa.Table]]) -> Iterator[pa.Table]:
        for _, fixes in tables:
            yield from _blocks(fixes, groups)

    def analyse(blocks: pa.Table) -> pa.Table:
        from .traces import analyse_traces  # only the executors need numba

        fixes = pa.concat_tables(_unpacked(block, schema) for block in blocks["fixes"])
        found = analyse_traces(fixes, clean, rules, timezone)
        counts = pa.table([list(found.counts), list(found.counts.values())], schema=_COUNTS)
        parts = (found.stays, found.fix_days, counts, pa.table(found.intervals))
        lists = [pa.ListArray.from_arrays([0, len(part)], part.to_struct_array().combine_chunks()) for part in parts]
        return pa.table(lists, schema=_FINDINGS)

    # An explicit count, since Spark would size the partitions by bytes and give one task all the work.
    tasks = max(spark.sparkContext.defaultParallelism, groups // 4)
    grouped = read_source(spark, source, _BLOCKS, pack).repartition(tasks, "group").groupBy("group")
    findings = grouped.applyInArrow(analyse, from_arrow_schema(_FINDINGS)).localCheckpoint(eager=False)
    counts: Counter[str | None] = Counter({None: 0})
    summaries = findings.select("counts", "intervals").collect()
    for summary in summaries:
        counts.update(dict(summary["counts"]))
    intervals = np.sum([summary["intervals"] for summary in summaries], axis=0).T.tolist()
    tables = {name: findings.select(F.inline(name)) for name in ("stays", "fix_days")}
    return Output(tables, {"fixes": counts}, {"intervals": dict(zip(_INTERVALS.names, intervals, strict=True))})
