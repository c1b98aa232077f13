"""Trips counted by step and region or pair. Only the days whose trips have changed are counted again."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from ..core import delta
from ..core.clock import DAY_S, HOUR_S, INSTANT, epoch_seconds, local_seconds, midnight
from ..core.schemas import DOCK_ALIASES, FLOWS, TRIPS
from ..core.steps import QUARTER_S, Steps
from ..core.workspace import fingerprint
from ..engines.spark.engine import to_arrow
from ..errors import MobilityError
from .coverage import LONGEST_COUNTED_S, Coverage, Feed, coverage_of_counts, coverage_of_trips, filed_until, spacing_of
from .demand_tables import COUNTS, INPUT_COUNTS, absent_beside, keys_of
from .docks import with_docks
from .duplicates import among
from .frames import shard_of
from .runner import Findings, StageRunner
from .steps import write_steps

_DAY = timedelta(days=1)


@dataclass(frozen=True)
class _Source:
    rows: DataFrame  # `started_at`, `finished_at`, `start_day`, and the keys and values of regions or of pairs
    values: list[str]
    summary: pd.DataFrame  # by quarter of an hour
    coverage: Coverage


def build(run: StageRunner) -> Findings:
    source, settings = _of_counts(run) if run.settings.input.counts else _of_trips(run), run.settings
    values, step_s = source.values, source.coverage.steps.step_s
    if settings.demand.of == "pairs" and values != ["trips"]:
        raise MobilityError("demand.of is pairs, but the counts are by region. Give origin_id, destination_id, trips.")
    if values == ["trips"] and (settings.demand.of or ("pairs" if settings.input.counts else "regions")) == "regions":
        values = ["departures", *["arrivals"] * source.summary["finished_s"].notna().any().item()]
    run.absent_columns = absent_beside(values)

    days = _digests_by_day(source.summary, settings.timezone)
    rules = fingerprint(run.stage.version, step_s, values, source.values, settings.timezone)
    record = run.tables.manifest.writer_of(COUNTS.name)
    adds = bool(record and record.facts["rules"] == rules and run.tables.roll_back(record))
    before = record.facts["days"] if record and adds else {}
    changed = {date.fromisoformat(day) for day, _ in days.items() ^ before.items()}
    if stale := changed.intersection(map(date.fromisoformat, before)):
        delta.delete(run.tables.path(COUNTS.name), among("start_day", stale, "DATE '{}'"))
    if fresh := sorted(changed.intersection(map(date.fromisoformat, days))):
        run.write(COUNTS, _counted(run, source, values, fresh, adds), append=adds)
    facts = write_steps(run, source.coverage, days)
    return Findings(facts={**facts, "columns": values, "rules": rules, "days": days})


def _of_trips(run: StageRunner) -> _Source:
    facts, settings = run.tables.facts(FLOWS.name), run.settings
    trips = run.read(TRIPS).where(facts["in_city"])
    trips = with_docks(trips, run.read(DOCK_ALIASES) if facts["has_aliases"] else None).withColumn("trips", F.lit(1))
    summary = _summary(trips, ["trips"], _quarter("started_at"))
    feed = Feed(*(summary[name].to_numpy() for name in ("first_s", "rows", "rows", "last_s")))
    filed_s = filed_until(summary["finished_s"].max(), summary["duration_s"].sum() / summary["rows"].sum())
    step_s = int(settings.demand.step.total_seconds()) if settings.demand.step else HOUR_S
    return _Source(trips, ["trips"], summary, coverage_of_trips(feed, step_s, settings.timezone, filed_s))


def _of_counts(run: StageRunner) -> _Source:
    values, settings = run.tables.facts(INPUT_COUNTS.name)["headers"], run.settings
    rows = run.read(INPUT_COUNTS).withColumn("finished_at", F.col("started_at"))
    summary = _summary(rows, values, F.unix_seconds("started_at"))
    given = summary[summary["given"] > 0]
    if given.empty:
        raise MobilityError(f"No row has a number for {values[0]}. Check input.columns.{values[0]}.")
    feed = Feed(*(given[name].to_numpy(np.int64) for name in ("first_s", "given", "trips", "last_s")))
    own_s = spacing_of(feed.first_s, settings.timezone) or HOUR_S
    step_s = int(settings.demand.step.total_seconds()) if settings.demand.step else min(max(own_s, HOUR_S), DAY_S)
    step_s = step_s if DAY_S % step_s == step_s % QUARTER_S == 0 else HOUR_S
    return _Source(rows, values, summary, coverage_of_counts(feed, step_s, settings.timezone))


def _quarter(instant: str) -> Column:
    return F.floor(F.unix_seconds(instant) / QUARTER_S)


def _summary(rows: DataFrame, values: list[str], key: Column) -> pd.DataFrame:
    """One pass gives both what the feed covers and which days have changed."""
    started, finished = F.unix_seconds("started_at"), F.unix_seconds("finished_at")
    checksum = F.pmod(
        F.xxhash64(started, finished, *keys_of(values), *(F.coalesce(n, F.lit(-1)) for n in values)), F.lit(2**32)
    )
    summary = rows.groupBy(key.alias("key")).agg(
        *(F.count("*").alias("rows"), F.count(values[0]).alias("given"), F.sum(values[0]).alias("trips")),
        *(F.min(started).alias("first_s"), F.max(started).alias("last_s"), F.max(finished).alias("finished_s")),
        F.sum(F.least(F.coalesce(finished - started, F.lit(0)), F.lit(LONGEST_COUNTED_S))).alias("duration_s"),
        F.sum(checksum).alias("checksum"),
    )
    return to_arrow(summary).to_pandas().sort_values("key")


def _digests_by_day(summary: pd.DataFrame, timezone: str) -> dict[str, str]:
    """Of all the trips that may depart or arrive on each local day."""
    ends_s = summary["first_s"], summary["finished_s"].fillna(summary["first_s"])
    first, last = (local_seconds(seconds.to_numpy(np.int64), timezone) // DAY_S for seconds in ends_s)
    by_start = summary.assign(last=last).groupby(first).agg({"checksum": "sum", "last": "max"})
    checksums = defaultdict(list)
    for start, checksum, end in by_start.itertuples():
        for day in range(start, max(start, end) + 1):
            checksums[str(np.datetime64(day, "D"))].append(checksum)
    return {day: fingerprint(own)[:12] for day, own in checksums.items()}


def _counted(run: StageRunner, source: _Source, values: list[str], days: list[date], is_part: bool) -> DataFrame:
    rows, keys = source.rows, keys_of(values)
    if is_part:
        reach = range(2 + run.settings.trips.max_duration.days * (not run.settings.input.counts))
        rows = rows.where(among("start_day", {day - back * _DAY for day in days for back in reach}, "DATE '{}'"))
    if values == source.values:
        rows = rows.select(_quarter("started_at").alias("quarter"), *keys, *values)
    else:
        ends = {"departures": ("started_at", "origin_id"), "arrivals": ("finished_at", "destination_id")}
        first, *others = (
            rows.select(
                _quarter(ends[own][0]).alias("quarter"),
                F.col(ends[own][1]).alias("region_id"),
                *((F.col("trips") if name == own else F.lit(0)).cast("long").alias(name) for name in values),
            )
            for own in values
        )
        rows = first.unionByName(others[0]) if others else first
    steps = run.engine.from_arrow(_steps_of_quarters(days, source.coverage.steps))
    rows = rows.join(F.broadcast(steps), "quarter", "left").where(F.col("time").isNotNull())
    sums = (F.when(F.count(name) == F.count("*"), F.sum(name)).alias(name) for name in values)
    return rows.groupBy("time", "start_day", *keys).agg(*sums).withColumn("shard", shard_of(keys[0]))


def _steps_of_quarters(days: list[date], like: Steps) -> pa.Table:
    """Every quarter of an hour of these days, with the start of its step."""
    firsts, lasts = (sorted(set(days) - {day + shift for day in days}) for shift in (_DAY, -_DAY))
    parts = []
    for first, last in zip(firsts, lasts, strict=True):
        since_s, until_s = epoch_seconds(pa.array([midnight(day, like.timezone) for day in (first, last + _DAY)]))
        steps, quarters_s = (
            Steps.spanning(since_s, until_s - 1, like.step_s, like.timezone),
            np.arange(since_s, until_s, QUARTER_S),
        )
        step = steps.at(quarters_s)
        own_days = pa.array((steps.local_s[step] // DAY_S).astype(np.int32), pa.date32())
        time = pa.array(steps.starts_s[step] * 1_000_000, INSTANT)
        parts.append(pa.table({"quarter": quarters_s // QUARTER_S, "time": time, "start_day": own_days}))
    return pa.concat_tables(parts)
