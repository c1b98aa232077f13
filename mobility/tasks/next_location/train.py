"""Trains a next-location model on one worker's users, and scores it beside the baselines."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from ...core.schemas import INPUT_VISITS
from ...core.splits import TEST, TRAIN, VALIDATION
from ...core.tables import Tables
from ...errors import MobilityError
from ...learning.checkpoint import load_into, weights_of
from ...learning.job import Epoch, Job, Result, Worker
from ...learning.loop import fit, refit
from ...learning.metrics import validation_sample
from ...learning.outputs import mark_refitted, save_card, save_rows
from ...serving.requests import spoiled_as_numbers
from ...serving.stay_rules import rules_of
from ...serving.stored import save_arrays, save_weights
from .evaluate import evaluate, novelty, prediction_rows, summarise
from .forecaster import Knowledge, TrainableForecaster
from .leaving import leaving_metrics
from .models.markov import BASELINES
from .samples import Histories, user_parts
from .windows import training_places

_REHEARSED = 2  # training targets that a refit sees beside each validation target, so that it forgets nothing


@dataclass(frozen=True)
class Plan:
    knowledge: Knowledge
    training_place_ids: np.ndarray
    refit_knowledge: Knowledge | None


def plan(job: Job) -> Plan:
    users = job.tables.read("users")
    for period in (TRAIN, VALIDATION):
        if not pc.sum(users[f"{period}_targets"]).as_py():
            reasons = pc.value_counts(users["reason"].drop_null()).to_pylist()
            why = "".join(f" {reason['counts']} of {len(users)} users: {reason['values']}." for reason in reasons)
            raise MobilityError(
                f"The {period} period has no visit to predict.{why} Give a longer history, relax the "
                "`users` and `stays` settings, or move the split; the `users` table has each person's fate."
            )
    kind: Any = job.model.implemented_in(__package__)
    knowledge, refits = kind.fit_knowledge(job), job.refits and not pc.sum(users[f"{TEST}_targets"]).as_py()
    later = kind.refit_knowledge(job, knowledge) if refits else None
    return Plan(knowledge, np.asarray(training_places(job)["place_id"]), later)


def fitted(job: Job, plan: Plan, worker: Worker) -> tuple[TrainableForecaster, Histories, list[Epoch]]:
    """The model at its best epoch, this worker's users, and the curves."""
    torch.manual_seed(job.seed)
    model: TrainableForecaster = job.model.implemented_in(__package__)(plan.knowledge, job.model)
    histories = Histories.of_table(job.tables.read("visits", where=worker.own_rows), job.timezone, model.places)
    validation = histories.samples(VALIDATION)
    model.network.to(worker.device)
    scorer = model.scorer(histories)
    keys = validation.arrival + np.asarray(histories.table["shard"])[validation.current]
    sampled = validation[validation_sample(keys, worker.total(len(validation)))]

    def validate() -> dict[str, float]:
        outcomes = evaluate(scorer, histories, sampled)
        metrics = summarise(outcomes, worker)
        score = metrics["mrr"]
        if model.chosen_by_likelihood:
            score = worker.means({"log": np.log(np.maximum(outcomes.likelihood, 1e-12))})["log"]
        return {"score": score, **{f"validation_{key}": metrics[key] for key in ("acc@1", "mrr")}}

    examples, loss_of = model.examples(histories, histories.samples(TRAIN))
    curves = fit(model.network, examples, loss_of, validate, job.model, worker, job.seed)
    model.calibrate(histories, worker)
    return model, histories, curves


def train(job: Job, plan: Plan, worker: Worker, out: Path) -> Result:
    model, histories, curves = fitted(job, plan, worker)
    scorer, validation, test = model.scorer(histories), histories.samples(VALIDATION), histories.samples(TEST)
    flags = novelty(histories, test, plan.training_place_ids)
    test_samples = int(worker.total(len(test)))
    metrics: dict[str, Any] = {
        "test_samples": test_samples,
        "models": {},
        "validation": {},
        "shares": worker.means(flags),
    }
    rows = []
    for name, score in {job.model.name: scorer, **{name: of(histories) for name, of in BASELINES.items()}}.items():
        metrics["validation"][name] = summarise(evaluate(score, histories, validation), worker)
        outcomes = evaluate(score, histories, test)
        if test_samples:
            metrics["models"][name] = summarise(outcomes, worker)
        rows.append(prediction_rows(name, outcomes, histories, test, flags))
    if times := model.leaving_times(histories):
        from_fixes = rules_of(job.tables) is not None
        for period, scores in {VALIDATION: metrics["validation"], TEST: metrics["models"]}.items():
            scores.get(job.model.name, {}).update(leaving_metrics(times, histories, period, from_fixes, worker))
    save_rows(out, "predictions", worker, pa.concat_tables(rows))
    if worker.rank == 0:
        _save_card(out / "model", job)
        save_arrays(out / "model", plan.knowledge)
        save_weights(out / "model", weights_of(model.network))
    if plan.refit_knowledge is not None:
        model = _refitted(model, plan.refit_knowledge, histories.table, job, worker)
        if worker.rank == 0:
            mark_refitted(out / "model", job, "visits", "coalesce(finished_at, last_seen_at, started_at)")
            save_arrays(out / "model", model.knowledge)
            save_weights(out / "model", weights_of(model.network))
    return Result(metrics, curves, model.holds_user_data)


def _refitted(
    trained: TrainableForecaster, knowledge: Knowledge, visits: pa.Table, job: Job, worker: Worker
) -> TrainableForecaster:
    """A model that has also learned from the validation period."""
    torch.manual_seed(job.seed)
    model, held_out = type(trained)(knowledge, job.model), pc.equal(visits["split"], VALIDATION)
    model.network.to(worker.device)
    visits = visits.set_column(
        visits.column_names.index("split"), "split", pc.if_else(held_out, TRAIN, visits["split"])
    )
    histories = Histories(visits, job.timezone, model.places)
    samples = model.learnable(histories, histories.samples(TRAIN))
    is_new = np.asarray(held_out)[samples.current + 1]
    new, old = worker.total([is_new.sum(), (~is_new).sum()])
    rehearsed = np.random.default_rng([job.seed, worker.rank]).random(len(samples)) * old < _REHEARSED * new
    examples, loss_of = model.examples(histories, samples[is_new | rehearsed | (not new)])
    load_into(model.network, weights_of(trained.network))  # only now, since `examples` may scale the inputs afresh
    refit(model.network, examples, loss_of, job.model, worker, job.seed)
    return model


def _save_card(folder: Path, job: Job) -> None:
    tables, rules = job.tables, rules_of(job.tables)
    read = tables.facts(INPUT_VISITS.name) if not rules and tables.has(INPUT_VISITS.name) else {}
    ids = {"user_id": "users", "place_id": "places"}
    save_card(
        *(folder, "next-location", job, "visits", " with arrival time" * getattr(job.model, "arrival_time", False)),
        stay_rules=rules,
        fallbacks=tables.facts("visits").get("fallbacks", []),
        as_given=bool(read.get("given")),
        text_ids=[name for name, table in ids.items() if spoiled_as_numbers(tables.read(table, [name])[name])],
    )


def validation_rows(tables: Tables) -> Iterator[pa.Table]:
    return (tables.read("visits", where=f"{own} AND split != '{TEST}'") for own in user_parts(tables))
