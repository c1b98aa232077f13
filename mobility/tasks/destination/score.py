"""The trips expected between regions in given hours."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

from ...core.schemas import Table
from ...core.tables import Tables
from ...engines.spark.engine import Engine, Report
from ...errors import MobilityError
from .comparison import reads_these_places
from .recent import RecentDays
from .task import EXPECTED_TRIPS


def scored(
    engine: Engine, tables: Tables, predictor: Any, load: Callable[[], Any], top: int, hours: Sequence[str]
) -> tuple[Table, DataFrame]:
    if not hours:
        raise MobilityError("Give --hour, such as '2024-01-31 08:00', for a destination model.")
    predictor.expected_trips(list(hours), min_trips=float("inf"))  # a misspelt hour is refused before Spark starts
    engine.is_short, recent = True, None
    if predictor.card.format > 1 and reads_these_places(tables, predictor) and tables.facts("flows").get("cuts"):
        recent = astuple(RecentDays.read(tables, predictor.regions, predictor.card.timezone))

    def expect(hour: str, report: Report) -> Iterator[pa.Table]:
        model = load().following(*recent) if recent else load()
        yield pa.Table.from_pandas(model.expected_trips([hour]), EXPECTED_TRIPS.schema, preserve_index=False)

    rows = engine.in_tasks(expect, hours, [1] * len(hours), EXPECTED_TRIPS.schema).rows
    return EXPECTED_TRIPS, rows.dropDuplicates(["hour", "origin_id", "destination_id"])  # two times may lie in one hour
