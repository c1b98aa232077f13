"""Trains a destination model on one worker's origins, and scores it beside `counts`."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch

from ...core.docks import Station
from ...core.splits import TEST, TRAIN, VALIDATION
from ...core.tables import Tables
from ...errors import MobilityError
from ...learning.job import Job, Result, Worker
from ...learning.outputs import mark_refitted, rows_file, save_card, save_rows
from ...serving.requests import spoiled_as_numbers
from ...serving.stored import save_arrays, save_weights
from .dataset import Dataset
from .evaluate import MetricSums, errors_m, evaluate, prediction_rows
from .flows import Flows, Totals
from .forecaster import Forecaster
from .functions import Functions, find_functions
from .models.counts import Counts
from .rates import RateErrors, fit_rates, slot_average, wait_log_loss
from .recent import REGION_PRIORS, Levels, RecentDays
from .regions import Regions
from .samples import History, Trips, own_parts
from .settings import CountsSettings
from .stations import save_stations
from .vectors import region_vectors

OUR_FUNCTIONS = "nmf"


class Plan(NamedTuple):
    regions: Regions
    knowledge: dict[str, np.ndarray]
    recent: list[RecentDays]  # before validation, before the test, and at the end


def plan(job: Job) -> Plan:
    facts = job.tables.facts("flows")
    if facts["validation_from"] is None:
        raise _too_little(VALIDATION, facts["split"])
    regions = Regions.read(job.tables)
    kind: Any = job.model.implemented_in(__package__)
    cuts_s = [*cuts, None] if (cuts := facts.get("cuts")) else []
    recent = [RecentDays.read(job.tables, regions, job.timezone, cut_s) for cut_s in cuts_s]
    return Plan(regions, kind.fit_knowledge(regions, job.model), recent)


def train(job: Job, plan: Plan, worker: Worker, out: Path) -> Result:
    started, (regions, knowledge, recent) = time.perf_counter(), plan
    torch.manual_seed(job.seed)
    dataset = Dataset(job, worker, regions, Flows.read(job, regions, worker))
    totals = dataset.flows.totals
    for period in (TRAIN, VALIDATION):
        if not totals[period].sent.any():
            raise _too_little(period, job.tables.facts("flows")["split"])
    model: Forecaster = job.model.implemented_in(__package__)(regions, job.model)
    model.know(knowledge)
    curves = model.train_on(dataset)
    weekly = fit_rates(totals[TRAIN], totals[VALIDATION], job.seed, dataset.choices)
    candidates = (Levels.of(recent[:1], weekly, prior) for prior in REGION_PRIORS)
    prior = min(
        candidates, key=lambda one: wait_log_loss(weekly * one.values[-1, :, None], totals[VALIDATION])
    ).prior.item()
    before_scored = Levels.of(recent[: 1 + bool(totals[TEST].sent.any())], weekly, prior).values[-1]
    rates = {"recent level": weekly * before_scored[:, None], "low-rank": weekly}
    training_s = time.perf_counter() - started

    models = {job.model.name: model}
    if "counts" not in models:
        models["counts"] = Counts(regions, CountsSettings(name="counts"))
        models["counts"].train_on(dataset)
    for slots in ("paper", "hour-of-week"):
        rates[f"{slots} average"] = slot_average(totals[TRAIN], totals[VALIDATION], slots)
    metrics = {**_score(models, rates, dataset, out), "training_s": training_s}
    if worker.rank == 0:
        metrics |= _describe_regions(model, dataset, out)
    if worker.rank == 0 and model.served:
        save_card(out / "model", "destination", job, "flows", text_ids=_text_ids(job, regions))
        save_stations(out / "model", job.tables)
        _save_learned(out / "model", model, weekly, Levels.of(recent, weekly, prior), totals[TRAIN])
    if job.refits and model.served:
        model.train_on(dataset := dataset.for_refit())
        if worker.rank == 0:
            mark_refitted(out / "model", job, "trips", "started_at")
            both = dataset.flows.totals[TRAIN]
            weekly = fit_rates(both, totals[VALIDATION], job.seed, dataset.choices)
            _save_learned(out / "model", model, weekly, Levels.of(recent[1:], weekly, prior), both)
    return Result(metrics, curves, model.holds_user_data)


def _save_learned(folder: Path, model: Forecaster, rates: np.ndarray, levels: Levels, learned: Totals) -> None:
    departures, sent = learned.departures.sum(axis=1), learned.sent.sum(axis=1)
    inside_share = (sent + sent.sum() / departures.sum()) / (departures + 1)
    save_arrays(folder, {**asdict(model.regions), "rates": rates.astype(np.float32), "inside_share": inside_share})
    save_weights(folder, model.weights)
    levels.save(folder)


def validation_rows(tables: Tables) -> Iterator[pa.Table]:
    return own_parts(tables, Worker(), f"split = '{VALIDATION}'")


def _text_ids(job: Job, regions: Regions) -> list[str]:
    """Docks are also known by the spelling that a number gives, 5100.1 for 5100.10, unless that is another's."""
    plain = {Station(id, None).plain_id for id in regions.ids}
    are_docks = job.tables.facts("flows")["places"]["method"] == "given" and len(plain) == len(regions)
    ids = pa.array(plain if are_docks else regions.ids, pa.string())
    return ["origin_zone", "destination_zone"] * spoiled_as_numbers(ids)


def _too_little(period: str, split: str) -> MobilityError:
    return MobilityError(
        f"The {period} period has no trip between two regions (split {split}). "
        "Give more trips, move the split, or make the regions larger."
    )


def _score(models: dict[str, Forecaster], rates: dict[str, np.ndarray], dataset: Dataset, out: Path) -> dict[str, Any]:
    """Score every held-out trip of this worker, and write the test trips' `predictions`."""
    job, worker, regions = dataset.job, dataset.worker, dataset.regions
    sums = {period: {name: MetricSums() for name in models} for period in (VALIDATION, TEST)}
    waits = {name: RateErrors(rate) for name, rate in rates.items()}
    last = TEST if dataset.flows.totals[TEST].sent.any() else VALIDATION  # the period whose scores are shown
    reads_history = any(model.reads_history for model in models.values())
    where = f"(split != '{TRAIN}' OR {dataset.recent})" if reads_history else f"split != '{TRAIN}'"
    with ExitStack() as files:
        writer, extras = None, list(job.tables.extra_columns.values())
        for part in own_parts(job.tables, worker, where, extras):
            every = Trips.of(part, regions, job.timezone)
            history = History(every if reads_history else every[:0], len(regions))
            for period, sums_of in sums.items():
                chosen = np.asarray(pc.equal(part["split"], period))
                rows, trips = part.filter(chosen), every[chosen]
                between = trips.between_regions(len(regions))
                for name, model in models.items():
                    outcomes = evaluate(model, trips, history)
                    error_m = errors_m(outcomes, trips, rows, regions)
                    sums_of[name].add(outcomes, error_m, between)
                    if period == TEST:
                        table = prediction_rows(name, outcomes, error_m, between, rows, regions, extras)
                        writer = writer or files.enter_context(
                            pq.ParquetWriter(rows_file(out, "predictions", worker), table.schema)
                        )
                        writer.write_table(table)
            for each in waits.values():
                each.add(every[np.asarray(pc.equal(part["split"], last))], job.timezone)

    scored = {period: {name: each.metrics(worker) for name, each in of.items()} for period, of in sums.items()}
    between_count, count = worker.total(sums[TEST]["counts"].counts)
    inside, every_trip = worker.total(sums[last]["counts"].counts)
    return {
        "test_samples": int(between_count),
        "models": scored[TEST] if between_count else {},
        "validation": scored[VALIDATION],
        "test_trips": int(count),
        "shares": {"outside_regions": float(1 - inside / every_trip)},
        "departures": {name: each.metrics(dataset.flows.totals[last], worker) for name, each in waits.items()},
    }


def _describe_regions(model: Forecaster, dataset: Dataset, out: Path) -> dict[str, Any]:
    """Write the tables of regional functions and region vectors, and give the functions' coherence."""
    settings, regions, train = model.settings, dataset.regions, dataset.flows.totals[TRAIN]
    found = {
        OUR_FUNCTIONS: find_functions(regions, train, settings.functions, settings.function_slots, dataset.job.seed)
    }
    if own := model.functions(settings.function_slots):
        found[settings.name] = Functions(*own, settings.function_slots)
    tables = {
        "functions": pa.concat_tables(of.category_rows(name, regions) for name, of in found.items()),
        "region_functions": pa.concat_tables(of.region_rows(name, regions, train) for name, of in found.items()),
        "region_vectors": region_vectors(model, train),
    }
    for name, rows in tables.items():
        save_rows(out, name, dataset.worker, rows)
    if len(regions.categories) < 2:
        return {}
    return {"functions": {name: {"npmi": of.coherence(regions)} for name, of in found.items()}}
