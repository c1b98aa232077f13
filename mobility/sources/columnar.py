"""Parquet files and Delta tables."""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from ..core.clock import INSTANT
from .files import File
from .layouts import Layout
from .part import FIRST_LOOK_ROWS, Part, match_header
from .settings import InputSettings

_BATCH_ROWS = 250_000
_PART_ROWS = 1_000_000
_DELTA_BYTES_PER_ROW = 10


def _renamed(batch: pa.RecordBatch, part: Part) -> pa.Table:
    return pa.table({ours: batch[part.header[position]] for ours, position in part.columns.items()})


def _wanted(part: Part) -> list[str]:
    return sorted({part.header[position] for position in part.columns.values()})


@dataclass
class ParquetPart(Part):
    row_groups: list[int]
    instants: set[str]  # columns in UTC that Arrow reads without a zone
    encoded: list[str]  # columns to keep dictionary-encoded

    def read(self, first_look: bool = False) -> Iterator[pa.Table]:
        rows, how = (
            (FIRST_LOOK_ROWS, {"pre_buffer": False, "buffer_size": 1 << 16}) if first_look else (_BATCH_ROWS, {})
        )
        with self.file.open() as stored:
            file = pq.ParquetFile(stored, read_dictionary=self.encoded, coerce_int96_timestamp_unit="us", **how)
            for batch in file.iter_batches(rows, self.row_groups, _wanted(self), use_threads=False):
                if self.instants:
                    fields = (f.with_type(INSTANT) if f.name in self.instants else f for f in batch.schema)
                    batch = batch.cast(pa.schema(fields))
                yield _renamed(batch, self)


def _instants(metadata: pq.FileMetaData) -> set[str]:
    """INT96 times are UTC instants, as Spark writes them, unless Arrow noted that they have no zone.

    TLC's are New York's wall clock, also in the copies that went through Spark.
    """
    names = {c.name for c in metadata.schema if c.physical_type == "INT96" and not re.match("(?i)[tl]pep", c.name)}
    if names and (noted := (metadata.metadata or {}).get(b"ARROW:schema")):
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(noted)))
        return names & {field.name for field in schema if getattr(field.type, "tz", None)}
    return names


def parquet_parts(file: File, layout: Layout, settings: InputSettings) -> list[Part]:
    with file.open() as stored:
        metadata = pq.read_metadata(stored)
    schema = metadata.schema.to_arrow_schema()
    header, instants = schema.names, _instants(metadata)
    columns = match_header(file, header, layout, settings.columns)
    kinds = {at: layout.columns[ours].kind for ours, at in columns.items()}
    times = [schema.types[at] for at, kind in kinds.items() if kind in ("time", "date")]
    spelled = not all(pa.types.is_primitive(time) for time in times)
    encoded = [header[at] for ours, at in columns.items() if ours == layout.owner and schema.types[at] == pa.string()]
    # Local fixes stay in one part, since their order settles the night the clocks go back.
    in_order = "time" in columns and settings.clock == "local" and not instants
    in_order = in_order and not (getattr(times[0], "tz", None) or pa.types.is_integer(times[0]))
    parts: list[ParquetPart] = []
    for group in range(metadata.num_row_groups):
        if not parts or (parts[-1].estimated_rows >= _PART_ROWS and not in_order):
            parts.append(ParquetPart(file, columns, header, 0, [], instants, encoded, may_have_numeric_dates=spelled))
        parts[-1].row_groups.append(group)
        parts[-1].estimated_rows += metadata.row_group(group).num_rows
    return [*parts]


@dataclass
class DeltaPart(Part):
    version: int

    def read(self, first_look: bool = False) -> Iterator[pa.Table]:
        from deltalake import DeltaTable

        scan = DeltaTable(self.file.uri, version=self.version).scan(columns=_wanted(self))
        for batch in pa.RecordBatchReader.from_stream(scan):
            views = (f.with_type(pa.string()) if pa.types.is_string_view(f.type) else f for f in batch.schema)
            yield _renamed(batch.cast(pa.schema(views)), self)


def delta_parts(file: File, layout: Layout, settings: InputSettings) -> list[Part]:
    from deltalake import DeltaTable

    table = DeltaTable(file.uri)
    header = [field.name for field in table.schema().fields]
    columns = match_header(file, header, layout, settings.columns)
    rows = file.size // _DELTA_BYTES_PER_ROW
    return [DeltaPart(file, columns, header, rows, table.version(), may_have_numeric_dates=True)]
