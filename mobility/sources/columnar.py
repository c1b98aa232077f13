"""Parquet files and Delta tables."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable

from ..core.clock import INSTANT
from .files import File
from .layouts import Layout
from .part import Part, match_header
from .settings import InputSettings

_BATCH_ROWS = 500_000
_PART_ROWS = 1_000_000
_DELTA_BYTES_PER_ROW = 10


def _renamed(batch: pa.RecordBatch, part: Part) -> pa.Table:
    return pa.table({ours: batch[part.header[position]] for ours, position in part.columns.items()})


def _wanted(part: Part) -> list[str]:
    return sorted({part.header[position] for position in part.columns.values()})


@dataclass
class ParquetPart(Part):
    row_groups: list[int]

    def read(self) -> Iterator[pa.Table]:
        with pq.ParquetFile(self.file.path, filesystem=self.file.system, coerce_int96_timestamp_unit="us") as file:
            # Spark's default timestamps are UTC instants, though Arrow reads them without a zone.
            instants = {column.name for column in file.schema if column.physical_type == "INT96"}
            for batch in file.iter_batches(_BATCH_ROWS, self.row_groups, _wanted(self), use_threads=False):
                fields = (field.with_type(INSTANT) if field.name in instants else field for field in batch.schema)
                yield _renamed(batch.cast(pa.schema(fields)), self)


def parquet_parts(file: File, layout: Layout, settings: InputSettings) -> list[Part]:
    metadata = pq.read_metadata(file.path, filesystem=file.system)
    schema = metadata.schema.to_arrow_schema()
    header = schema.names
    columns = match_header(file, header, layout, settings.columns)
    times = [schema.types[at] for ours, at in columns.items() if layout.columns[ours].kind == "time"]
    spelled = not all(pa.types.is_primitive(time) for time in times)
    parts: list[ParquetPart] = []
    for group in range(metadata.num_row_groups):
        if not parts or parts[-1].estimated_rows >= _PART_ROWS:
            parts.append(ParquetPart(file, columns, header, 0, [], may_have_numeric_dates=spelled))
        parts[-1].row_groups.append(group)
        parts[-1].estimated_rows += metadata.row_group(group).num_rows
    return [*parts]


@dataclass
class DeltaPart(Part):
    version: int

    def read(self) -> Iterator[pa.Table]:
        scan = DeltaTable(self.file.uri, version=self.version).scan(columns=_wanted(self))
        for batch in pa.RecordBatchReader.from_stream(scan):
            views = (f.with_type(pa.string()) if pa.types.is_string_view(f.type) else f for f in batch.schema)
            yield _renamed(batch.cast(pa.schema(views)), self)


def delta_parts(file: File, layout: Layout, settings: InputSettings) -> list[Part]:
    table = DeltaTable(file.uri)
    header = [field.name for field in table.schema().fields]
    columns = match_header(file, header, layout, settings.columns)
    rows = file.size // _DELTA_BYTES_PER_ROW
    return [DeltaPart(file, columns, header, rows, table.version(), may_have_numeric_dates=True)]
