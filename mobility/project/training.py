"""The training stage: from prepared tables to a registered model and the tables of its results."""

import json
import shlex
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from deltalake.exceptions import DeltaError

from ..config import Config
from ..core import storage
from ..core.manifest import StageRecord
from ..core.progress import say, step
from ..core.tables import Tables
from ..core.telemetry import without_credentials
from ..core.workspace import Workspace, fingerprint
from ..engines.mlflow.registry import PROMOTED, PROMOTION, Registry
from ..engines.ray.connection import needs_cluster
from ..errors import MobilityError
from ..learning.job import Epoch, Job
from ..prepare.quality import check_fit_for_training
from ..study.kept import KeptResults
from ..tasks import TASKS
from .champion import DATA_UNTIL, Champion
from .feed import feed_of
from .trained_on import note_people

_Outcome = TypeVar("_Outcome")


def job_of(config: Config, workspace: Workspace) -> Job:
    """What to train, on the last whole prepared state."""
    model, tables = config.trained_model(), Tables.at(workspace.tables)
    tables.digest()
    check_fit_for_training(tables, config.input.max_rejected_share)
    prepared = config.as_prepared(tables.manifest.settings)
    return Job(tables, model, prepared.timezone, config.seed, workspace.cache, bool(prepared.split.train_days))


def run_tags(config: Config) -> dict[str, str]:
    return {"task": config.task, "synthetic": str(config.input.synthetic).lower()}


def _digest(config: Config, job: Job) -> str:
    return fingerprint(job.digest(), max(1, config.ray.workers), config.name, config.mlflow)


def _finished(config: Config, job: Job, registry: Registry) -> StageRecord | None:
    done = job.tables.unchanged("Training", _digest(config, job))
    return done if done and registry.has_run(done.facts["run_id"]) else None


def is_current(config: Config, workspace: Workspace, registry: Registry) -> bool:
    return _finished(config, job_of(config, workspace), registry) is not None


def train_and_register(config: Config, workspace: Workspace, registry: Registry) -> tuple[dict[str, Any], bool]:
    """Returns the metrics, from the last run if nothing has changed since, and whether it trained."""
    job = job_of(config, workspace)
    config = config.as_prepared(job.tables.manifest.settings)
    if earlier := _finished(config, job, registry):
        say("Training: up to date")
    done = earlier or _train(config, workspace, registry, job, _digest(config, job))
    KeptResults(workspace).keep_training(job, done)
    workspace.save(workspace.metrics, json.dumps(done.facts["metrics"], indent=2) + "\n")
    return done.facts["metrics"], not earlier


def _train(config: Config, workspace: Workspace, registry: Registry, job: Job, digest: str) -> StageRecord:
    import pyarrow.dataset

    from ..study.totals import intervals_and_leads

    task, label = TASKS[config.task], Path(job.model.name).name
    tags = {**run_tags(config), "model": label}
    registered: dict[str, Any] = {"version": None}
    resolved = {**config.to_log(), "table_versions": job.tables.versions}
    out, retried = workspace.cache / "trained", partial(_retried, config.ray.max_failures)
    registry.end_killed_runs()
    with registry.run(label, resolved, tags) as run_id:
        note_people(config, workspace, run_id)
        with step("Fitting what the workers share"):
            plan = retried(lambda: task.training.plan(job))
        with step(f"Training {label}") as update:

            def on_epoch(epoch: Epoch) -> None:
                detail = f"epoch {epoch['epoch']:.0f}, loss {epoch['loss']:.3f}, validation score {epoch['score']:.4f}"
                update(detail, epoch["epoch"], job.model.epochs)

            if needs_cluster(config.ray):
                from ..engines.ray.trainer import train_on_ray

                result = train_on_ray(task, job, plan, config.ray, workspace, digest, on_epoch, out)
            else:
                from ..engines.ray.local import train_here

                kept = f"{workspace.checkpoints}/{digest}.tar"
                result = retried(lambda: train_here(task, job, plan, config.ray, kept, on_epoch, out))
        split = job.tables.facts(task.split_table)["split"]
        metrics = {**result.metrics, "split": split, "synthetic": config.input.synthetic}
        if metrics["models"]:
            metrics |= intervals_and_leads(task, str(out / "tables" / "predictions"), list(metrics["models"]))
        registry.log_results(run_id, metrics, result.curves)
        if (out / "model").exists():
            names_homes = job.tables.has("regions") and job.tables.facts("regions").get("has_private_regions")
            tags["holds_user_data"] = str(bool(result.holds_user_data or names_homes)).lower()
            registered = _register(config, registry, job, run_id, out / "model", tags)
    facts = {"run_id": run_id, **registered, "model": job.model.name, "tables": job.tables.digest()}
    record = StageRecord(digest=digest, facts={**facts, "metrics": metrics, "curves": result.curves})
    results = {folder.name: pyarrow.dataset.dataset(folder) for folder in (out / "tables").glob("*")}
    retried(lambda: job.tables.commit("Training", record, {n: d.scanner().to_reader() for n, d in results.items()}))
    storage.remove(workspace.checkpoints)
    storage.remove(out)
    return record


def _register(
    config: Config, registry: Registry, job: Job, run_id: str, folder: Path, tags: dict[str, str]
) -> dict[str, Any]:
    """Make it a version, and the champion if it should be. Returns facts about both."""
    from ..engines.mlflow.champion import promote_if_better

    task = TASKS[config.task]
    with step("Registering"):
        champion = Champion.of(registry, job.timezone)
        feed = feed_of(job.tables, job.timezone, champion.data_until if champion else None)
        later_score = champion and champion.later_score(task, job.tables, feed.last_day)
        dated = {DATA_UNTIL: str(feed.whole_until)} if feed.whole_until else {}
        version = registry.register(run_id, folder, task.predictor(folder), tags | dated)
        outcome, verdict = promote_if_better(registry, task, version, folder, job.tables, feed.describe())
        registry.record_promotion(version, outcome, verdict)
    switch = f" To switch, run: mobility promote {shlex.quote(config.file or 'CONFIG')} {version}"
    say(verdict + switch * (outcome not in (PROMOTED, "lost")))
    return {"version": version, PROMOTION: outcome, "champion_score": later_score}


def _retried(failures: int, attempt: Callable[[], _Outcome]) -> _Outcome:
    """An error from storage may pass, so it gets as many further tries as a Ray worker would."""
    for failure in range(failures):
        try:
            return attempt()
        except (OSError, DeltaError, MobilityError) as error:
            if isinstance(error, MobilityError) and not isinstance(error.__cause__, OSError):
                raise
            say(without_credentials(f"  Trying again after: {error}"))
            time.sleep(2**failure)
    return attempt()
