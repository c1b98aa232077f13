"""Every region's or pair's forecasts for the steps after the tables' last."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

from ...core.clock import INSTANT, epoch_seconds, sql_instant
from ...core.progress import say
from ...core.schemas import COUNT, REAL, TEXT, Table
from ...core.tables import Tables
from ...engines.spark.engine import Engine, Report
from ...errors import MobilityError
from ...learning.job import Worker
from ...prepare.demand_tables import series_keys_of
from ...serving.requests import instants
from .evaluate import QUANTILES
from .stored import blocks, own_rows, shared_rows, traffic_of


def scored(
    engine: Engine, tables: Tables, predictor: Any, load: Callable[[], Any], top: int, hours: Sequence[str]
) -> tuple[Table, DataFrame]:
    """`hours` may hold one time, to forecast from."""
    facts, problem = tables.facts("steps"), predictor.problem
    if len(hours) > 1:
        raise MobilityError("A demand model forecasts from one time. Give --as-of once.")
    if (facts["places"], facts["step_s"], facts["columns"]) != (predictor.card.places, problem.step_s, problem.columns):
        raise MobilityError("The tables hold other regions or steps than the model's. Run `mobility run` first.")
    steps = tables.read("steps")
    as_of_s = int(epoch_seconds(instants(hours[0], predictor.card.timezone, "as_of"))[0]) if hours else 0
    shared, where = shared_rows(tables, steps, as_of_s or epoch_seconds(steps["time"]).max())
    outlook = predictor.stored_outlook(shared, as_of_s)  # too little history is refused before Spark starts
    for note in outlook.notes:
        say(f"  {note}")
    where += f" AND time < {sql_instant(outlook.coverage.steps.edges_s[outlook.origin])}"
    traffic = traffic_of(tables, where, "true")["trips"]
    ids = predictor.regions_among(traffic.index.to_numpy(object), traffic.to_numpy())

    def forecast(block: str, report: Report) -> Iterator[pa.Table]:
        rows = {**shared, "counts": own_rows(tables, f"{block} AND {where}")}
        yield from load().forecast_stored(rows, ids, as_of_s)

    keys = series_keys_of(problem.columns)
    columns = {"time": INSTANT, "steps_ahead": COUNT, **dict.fromkeys(keys, TEXT), "mean": REAL}
    table = Table("forecasts", {**columns, **dict.fromkeys(QUANTILES, COUNT)}, "time")
    engine.is_short = True
    return table, engine.in_tasks(forecast, parts := blocks(tables, Worker()), [1] * len(parts), table.schema).rows
