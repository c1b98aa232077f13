"""What the transforms share: reading in tasks, and a few expressions."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from ..core.geometry import METRES_PER_DEGREE
from ..core.shards import SHARDS
from ..sources.layouts import Layout
from ..sources.selection import Selection
from ..sources.source import Piece, Source
from .increments import Increment, id_of, name_of

_PORTION_ROWS = 1_000_000
_ROWS_AT_ONCE = 250_000


@dataclass(frozen=True)
class Portion:
    """Consecutive pieces of the input, which one task reads."""

    number: int
    layout: Layout
    selection: Selection
    pieces: list[tuple[Piece, np.integer]]  # each with its file's place among `Increment.names`

    def read(self) -> Iterator[pa.Table]:
        """Typed rows with `file_rank`. Small files are joined, since every step costs something per table."""
        waiting: list[pa.Table] = []
        count = 0
        for piece, rank in self.pieces:
            for rows in piece.read(self.layout):
                waiting.append(rows.append_column("file_rank", [np.full(len(rows), rank)]))
                if (count := count + len(rows)) >= _PORTION_ROWS // 4:
                    yield self.selection(pa.concat_tables(waiting).combine_chunks())
                    waiting, count = [], 0
        if waiting:
            yield self.selection(pa.concat_tables(waiting).combine_chunks())


def portions_of(source: Source, increment: Increment) -> tuple[list[Portion], list[int]]:
    """With their estimated rows. They are the same on any engine, and enough to keep a few cores busy."""
    portions: list[Portion] = []
    sizes: list[int] = []
    full = min(_PORTION_ROWS, source.estimated_rows // 16)
    ranks = dict(zip(increment.names, increment.ranks, strict=True))
    for piece in source.pieces:
        if not sizes or sizes[-1] > full:
            portions.append(Portion(len(portions), source.layout, increment.selection, []))
            sizes.append(0)
        portions[-1].pieces.append((piece, ranks[id_of(name_of(piece.part.file))]))
        sizes[-1] += piece.part.estimated_rows
    return portions, sizes


def gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """An engine's small batches, joined."""
    waiting = []
    for batch in batches:
        waiting.append(batch)
        if sum(map(len, waiting)) >= _ROWS_AT_ONCE:
            yield pa.Table.from_batches(waiting).combine_chunks()
            waiting = []
    if sum(map(len, waiting)):
        yield pa.Table.from_batches(waiting).combine_chunks()


def shard_of(key: str) -> Column:
    return F.pmod(F.xxhash64(key), F.lit(SHARDS))


def local_seconds(instant: Column | str, timezone: str) -> Column:
    """The wall clock as seconds since its own 1970, whatever the session's zone."""
    return F.unix_seconds(F.from_utc_timestamp(instant, timezone))


def offset_m(lon: Column, lat: Column, from_lon: Column, from_lat: Column) -> tuple[Column, Column]:
    """How far east and north a position lies, on a plane that touches the Earth at the other."""
    east = (F.pmod(lon - from_lon + 180, F.lit(360.0)) - 180) * F.cos(F.radians(from_lat))
    return east * METRES_PER_DEGREE, (lat - from_lat) * METRES_PER_DEGREE


def ratio(total: Column, count: Column) -> Column:
    """Null where the count is 0. Sail's `try_divide` takes no doubles."""
    return total / F.when(count != 0, count)


def most_common(rows: DataFrame, key: str, columns: Sequence[str]) -> DataFrame:
    """Per key, the values of `columns` that most rows have, nulls aside. Of those that tie, the lowest."""
    counted = rows.select(key, *columns).dropna().groupBy(key, *columns).count()
    rank = F.row_number().over(Window.partitionBy(key).orderBy(F.desc("count"), *columns))
    return counted.withColumn("rank", rank).where("rank = 1").select(key, *columns)
