"""Everyone's next places."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from ...core.clock import INSTANT
from ...core.schemas import INPUT_VISITS, STAYS, VISITS, Table
from ...core.tables import Tables
from ...engines.spark.engine import Engine, spark_schema
from ...errors import MobilityError
from ...serving.stay_rules import rules_of
from .requests import with_open_stays
from .task import NEXT_PLACES

_TYPES = {"string": pa.string(), "long": pa.int64(), "double": pa.float64(), "datetime": INSTANT}
_VISITS_AT_ONCE = 200_000


def scored(
    engine: Engine, tables: Tables, predictor: Any, load: Callable[[], Any], top: int, hours: Sequence[str]
) -> tuple[Table, DataFrame]:
    if hours:
        raise MobilityError("--hour is for a destination model, and --as-of for demand. `predict` takes --as-of too.")
    table = replace(NEXT_PLACES, columns={name: _TYPES[kind] for name, kind in predictor.OUTPUT.items()})
    # The facts cover everyone, also those with too little history to train on.
    source = STAYS if rules_of(tables) else INPUT_VISITS if tables.has(INPUT_VISITS.name) else VISITS
    count = tables.count(source.name)
    engine.is_short = count < 1_000_000

    def predict(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for visits in _whole_users(batches):
            answer = load().predict((with_open_stays(visits) if source is STAYS else visits).to_pandas(), top)
            yield from pa.Table.from_pandas(answer, table.schema, preserve_index=False).to_batches()

    visits = engine.read_table(tables, source).repartition(engine.partitions(count, _VISITS_AT_ONCE), "user_id")
    in_order = [name for name in ("user_id", "row", "position") if name in source.schema.names]
    return table, visits.sortWithinPartitions(*in_order).mapInArrow(predict, spark_schema(table.schema))


def _whole_users(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """From rows sorted by user. The last one's are held back, since more may follow."""
    waiting: list[pa.RecordBatch] = []
    for batch in batches:
        waiting.append(batch)
        if sum(map(len, waiting)) >= _VISITS_AT_ONCE:
            rows = pa.Table.from_batches(waiting)
            if whole := pc.index(rows["user_id"], rows["user_id"][-1]).as_py():
                yield rows[:whole]
                waiting = rows[whole:].to_batches()
    if sum(map(len, waiting)):
        yield pa.Table.from_batches(waiting)
