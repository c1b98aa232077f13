"""Trains a demand model on one worker's series, and backtests it beside the baselines."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch

from ...core.clock import sql_instant
from ...core.schemas import MIN_SHARED
from ...core.splits import TEST, TRAIN, VALIDATION
from ...core.tables import Tables
from ...errors import MobilityError
from ...learning.job import Job, Result, Worker
from ...learning.outputs import mark_refitted, rows_file, save_card
from ...prepare.demand_tables import keys_of
from ...serving.requests import spoiled_as_numbers
from ...serving.stored import save_weights
from .calendar import Calendar
from .dataset import Dataset, Plan
from .distribution import BASELINE_SHAPES, Forecast
from .evaluate import Answers, ErrorSums, backtest_steps, in_batches, metrics_of, scorable
from .forecaster import Forecaster, Problem
from .known_ahead import KnownAhead, covariates_of
from .samples import ANYWHERE, Totals
from .settings import BASELINES, BaselineSettings
from .stored import coverage_of, known_ahead_rows, question_of, sample_before, total_rows, traffic_of
from .trip_counter import TripCounter

_VALIDATED_SHARE = 0.2  # of `backtest_forecasts`, where a test period is scored too


def plan(job: Job) -> Plan:
    tables, facts = job.tables, job.tables.facts("steps")
    listed = tables.read("steps").sort_by("time")
    coverage = coverage_of(listed, facts["step_s"], job.timezone).until(len(listed) + 1)
    periods = {}
    for period in (TRAIN, VALIDATION, TEST):
        own = np.flatnonzero(pc.equal(listed["split"], period))
        periods[period] = range(own[0], own[-1] + 1) if len(own) else range(0)
    training, steps = periods[TRAIN], coverage.steps
    for period, least in ((TRAIN, 2 * steps.per_day + 1), (VALIDATION, 2)):
        if (known := int(coverage.known[periods[period]].sum())) < least:
            raise MobilityError(
                f"The {period} period has {known} whole steps (split {facts['split']}), and needs {least}. "
                "Give more days, move the split, or make demand.step shorter."
            )
    first, end = map(sql_instant, steps.edges_s[[training.start, training.stop]])
    traffic = traffic_of(tables, "true", f"time >= {first} AND time < {end}")
    if not traffic["trips"].any():
        raise MobilityError(f"The training period has no trips (split {facts['split']}).")
    chosen = traffic[: facts["most_regions"]].sort_index()
    own = chosen[chosen["trips"] >= MIN_SHARED]
    if facts["most_regions"]:  # of people's trips, `regions` has only places that enough of them go to
        own = own[own.index.isin(tables.read("regions", ["region_id"])["region_id"].to_pylist())]
    ahead = known_ahead_rows(tables)
    problem = Problem(
        **{key: facts[key] for key in ("step_s", "horizon", "columns", "most_regions")},
        covariates=covariates_of(ahead, steps[training.start : training.stop]),
        calendar=Calendar.of(facts["holidays"], steps),
        regions=own.index.to_numpy(object),
        trips_per_step=own["trips"].to_numpy(float) / coverage.known[training].sum(),
    )
    ids = chosen.index.to_numpy(object)
    totals = Totals.of(total_rows(tables), steps, ids)
    return Plan(problem, coverage, periods, ids, totals, KnownAhead.of(ahead, problem.covariates, steps))


def train(job: Job, plan: Plan, worker: Worker, out: Path) -> Result:
    started = time.perf_counter()
    torch.manual_seed(job.seed)
    dataset = Dataset.read(job, worker, plan, plan.periods[TRAIN], plan.periods[VALIDATION])
    model: Forecaster = job.model.implemented_in(__package__)(plan.problem, job.model)
    curves = model.train_on(dataset)
    training_s = time.perf_counter() - started

    models = {job.model.name: model}
    for settings in (BaselineSettings(name=name) for name in BASELINES if name not in models):
        models[settings.name] = settings.implemented_in(__package__)(plan.problem, settings)
        models[settings.name].train_on(dataset)
    metrics = {**_backtest(models, dataset, out), "training_s": training_s}
    if worker.rank == 0:
        _save(out / "model", job, model)
    if job.refits:
        model.train_on(dataset.for_refit())
        if worker.rank == 0:
            mark_refitted(out / "model", job, "steps", "time")
            save_weights(out / "model", model.weights)
    return Result(metrics, curves, holds_user_data=False)


def _save(folder: Path, job: Job, model: Forecaster) -> None:
    problem = model.problem
    keys = [*keys_of(problem.columns), "origin_zone", "destination_zone"]
    text_ids = keys * spoiled_as_numbers(pa.array(problem.regions, pa.string()))
    save_card(folder, "demand", job, "steps", question_of(job.tables), text_ids=text_ids)
    problem.save(folder)
    save_weights(folder, model.weights)
    TripCounter.save(folder, job.tables)


def validation_rows(tables: Tables) -> Iterator[dict[str, pa.Table]]:
    steps = tables.read("steps", where=f"split != '{TEST}'")
    yield sample_before(tables, steps, tables.facts("steps")["validation_from"])


def _backtest(models: dict[str, Forecaster], dataset: Dataset, out: Path) -> dict[str, Any]:
    """Score this worker's series, and write the test period's `predictions`; without one, the validation's."""
    plan, worker, horizon = dataset.plan, dataset.worker, dataset.plan.problem.horizon
    most = dataset.job.model.backtest_forecasts / dataset.series_count  # type: ignore[attr-defined]
    asked = {p: backtest_steps(dataset.blocks[0], plan.periods[p], horizon, most) for p in (VALIDATION, TEST)}
    shown = TEST if len(asked[TEST][0]) else VALIDATION
    if shown == TEST:
        asked[VALIDATION] = backtest_steps(
            dataset.blocks[0], plan.periods[VALIDATION], horizon, most * _VALIDATED_SHARE
        )
    sums = {period: {name: ErrorSums(horizon) for name in models} for period in asked}
    own, city = next(iter(models)), np.zeros((2, len(plan.coverage.steps)))
    with ExitStack() as files:
        writer = None
        for history in map(dataset.history, dataset.parts):
            for name, answer in {name: model.given(history) for name, model in models.items()}.items():
                for period, steps in asked.items():
                    for questions in in_batches(history, *steps):
                        answers, actual = scorable(history, answer, questions)
                        sums[period][name].add(answers, actual)
                        if name == own and period == VALIDATION:
                            city += _city_totals(answers, actual)
                        if period == shown:
                            labels = {"model": pa.repeat(name, len(actual)), **answers.labels()}
                            outcome = {"actual": actual.astype(np.int64), **answers.values(), "day": answers.days()}
                            rows = pa.table({**labels, **outcome})
                            writer = writer or files.enter_context(
                                pq.ParquetWriter(rows_file(out, "predictions", worker), rows.schema)
                            )
                            writer.write_table(rows)

    totals = {period: {name: worker.total(each.sums) for name, each in of.items()} for period, of in sums.items()}
    if not totals[VALIDATION][own][0].any():
        raise MobilityError("The validation period has no two known steps in a row. Move the split.")
    scores = {
        period: {name: metrics_of(by_ahead.sum(axis=1)) for name, by_ahead in of.items() if by_ahead[0].any()}
        for period, of in totals.items()
    }
    mean, actual = worker.total(city)
    fits = [Forecast(mean[mean > 0], shape).log_likelihood(actual[mean > 0]).sum() for shape in BASELINE_SHAPES]
    return {
        "test_samples": int(totals[TEST][own][0].sum()),
        "models": scores[TEST],
        "validation": scores[VALIDATION],
        "by_steps_ahead": {
            name: [{"steps_ahead": n, **metrics_of(one)} for n, one in enumerate(by_ahead.T, 1) if one[0]]
            for name, by_ahead in totals[shown].items()
        },
        "city_shape": float(BASELINE_SHAPES[np.argmax(fits)]),
        "shares": {"of_steps_unknown": float(1 - plan.coverage.known[plan.periods[shown]].mean())},
    }


def _city_totals(answers: Answers, actual: np.ndarray) -> np.ndarray:
    """By step, the departures forecast just before it and those that came. Regions' errors do not cancel."""
    asked, counts = answers.asked, answers.counts
    counted = (asked.origin == asked.target) & (counts.series.origin[asked.series] != ANYWHERE)
    return np.stack(
        [np.bincount(asked.target, x * counted, len(counts.steps)) for x in (answers.forecast.mean, actual)]
    )
