"""Reads `counts` from the tables, a bounded number of regions at a time."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa

from ...core.clock import epoch_seconds, sql_instant
from ...core.steps import Steps
from ...learning.job import Worker
from ...prepare.coverage import Coverage
from ...prepare.demand_tables import KNOWN_AHEAD, keys_of
from .forecaster import MEMORY_S

if TYPE_CHECKING:
    from ...core.tables import Tables

_ROWS_AT_ONCE, _COMPARED_ROWS = 4_000_000, 2_000_000


def question_of(tables: Tables) -> str:
    """What, beside their places, models must share to be compared."""
    return " {step_s} {horizon} {columns}".format(**tables.facts("steps"))


def blocks(tables: Tables, worker: Worker, rows_each: int = _ROWS_AT_ONCE) -> list[str]:
    """Filters that share out this worker's rows. A region's rows, and an origin's, are never parted."""
    return worker.own_rows_in(tables.count("counts") // worker.count // rows_each + 1)


def coverage_of(steps: pa.Table, step_s: int, timezone: str) -> Coverage:
    """From consecutive rows of `steps`, in order."""
    starts_s = epoch_seconds(steps["time"])
    return Coverage(Steps.spanning(starts_s[0], starts_s[-1], step_s, timezone), np.asarray(steps["known"]))


def own_rows(tables: Tables, where: str) -> pa.Table:
    columns = tables.facts("steps")["columns"]
    return tables.read("counts", ["time", *keys_of(columns), *columns], where)


def total_rows(tables: Tables, where: str = "true") -> pa.Table:
    """What `Totals.of` takes."""
    columns = tables.facts("steps")["columns"]
    sums = ", ".join(f"sum({name}) AS {name}" for name in columns)
    groups = ("time, origin_id", "time, destination_id") if "trips" in columns else ("time",)
    parts = (tables.query(f"SELECT {keys}, {sums} FROM counts WHERE {where} GROUP BY {keys}") for keys in groups)
    return pa.concat_tables(parts, promote_options="default")


def traffic_of(tables: Tables, where: str, counted: str) -> pd.DataFrame:
    """The regions of some rows, by their `trips` in those that are counted, and then in the order of opening."""
    columns = tables.facts("steps")["columns"]
    trips = " + ".join(f"coalesce({name}, 0)" for name in columns)
    query = f"""SELECT {{}} AS id, sum(CASE WHEN {counted} THEN {trips} ELSE 0 END) AS trips, min(time) AS opened
                FROM counts WHERE {where} GROUP BY 1"""
    ends = pa.concat_tables(tables.query(query.format(key)) for key in keys_of(columns)).to_pandas()
    regions = ends.groupby("id").agg({"trips": "sum", "opened": "min"})
    return regions.sort_values(["trips", "opened", "id"], ascending=[False, True, True])


def known_ahead_rows(tables: Tables) -> pa.Table:
    is_set = tables.manifest.settings["input"]["known_ahead"]  # the table outlives the setting
    return tables.read(KNOWN_AHEAD.name) if is_set else KNOWN_AHEAD.schema.empty_table()


def shared_rows(tables: Tables, steps: pa.Table, origin_s: int) -> tuple[dict[str, pa.Table], str]:
    """What a stored model needs beside a block of `counts` to forecast from `origin_s` on, and a filter for those."""
    starts_s = epoch_seconds(steps["time"])
    first, last = origin_s - MEMORY_S, starts_s.max()
    where = f"time >= {sql_instant(first)} AND time <= {sql_instant(last)}"
    steps = steps.filter(starts_s >= first).sort_by("time")
    return {"steps": steps, "totals": total_rows(tables, where), "known_ahead": known_ahead_rows(tables)}, where


def sample_before(tables: Tables, steps: pa.Table, origin_s: int) -> dict[str, pa.Table]:
    """What `Predictor.score_validation` takes: all regions of a small city, and a fixed sample of a large one's."""
    shared, where = shared_rows(tables, steps, origin_s)
    samples = (own_rows(tables, f"{block} AND {where}") for block in blocks(tables, Worker(), _COMPARED_ROWS))
    return {**shared, "counts": next(filter(len, samples), own_rows(tables, "false"))}
