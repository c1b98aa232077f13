"""Batch scoring: a registered model's predictions, made in the engine's tasks and written to Delta."""

import time
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from threading import Lock
from typing import Any

import pyarrow as pa
from pyspark.sql import functions as F

from ..config import Config
from ..core import storage
from ..core.clock import INSTANT
from ..core.manifest import StageRecord
from ..core.progress import say, step
from ..core.schemas import STAYS, TEXT, VISITS
from ..core.tables import Tables
from ..core.task import Task
from ..core.telemetry import without_credentials
from ..core.workspace import Workspace
from ..engines.mlflow.registry import Registry, load_served
from ..engines.spark.engine import open_engine
from ..errors import MobilityError
from ..prepare.runner import StageRunner, plain_errors
from ..prepare.settings import CleanRules, StayRules
from ..serving.stay_rules import Rules, are_alike, completed, rules_of
from ..sources.forgotten import Forgotten
from .predicting import card_of

_LOADING = Lock()  # the embedded engine's tasks are threads


def score(
    task: Task,
    config: Config,
    workspace: Workspace,
    registry: Registry,
    uri: str | None,
    top: int,
    hours: Sequence[str],
) -> str:
    """Returns the name of the table that it wrote."""
    tables = Tables.at(workspace.tables)
    with (
        step("Scoring"),
        plain_errors(),
        open_engine(config.spark, workspace) as engine,
        TemporaryDirectory(dir=workspace.local_scratch) as local,
    ):
        named = registry.version_at(uri)  # once, since the alias may move
        folder = registry.download("models:/{}/{}".format(*named) if named else uri, Path(local, "model"))
        predictor = load_served(folder).get_raw_model()
        source, rules = tables, card_of(predictor, task, config).stay_rules
        if tables.has(VISITS.name) and rules_of(tables) and not are_alike(rules, rules_of(tables)):
            source = _with_stays_by(rules, task, config, workspace, engine.scratch_folder())
        # The model travels with the job, so executors need no access to MLflow.
        storage.copy(folder, shared := engine.scratch_folder())
        table, rows = task.module("score").scored(engine, source, predictor, partial(_in_task, shared), top, hours)
        version = named[1] if named and named[0] == registry.model else without_credentials(str(uri))
        now = F.timestamp_seconds(F.lit(int(time.time())))
        schema = pa.schema([*table.schema, ("model_version", TEXT), ("scored_at", INSTANT)])
        tables.before_writing()
        engine.write_delta(
            rows.withColumns({"model_version": F.lit(version), "scored_at": now}), schema, tables.path(table.name)
        )
    record = StageRecord(digest="", facts={"model_version": version})
    tables = tables.with_stage("Scoring", record, [table.name])
    tables.manifest.save(tables.root)
    say(f"  {tables.count(table.name):,} rows in {tables.path(table.name)}")
    return table.name


def _with_stays_by(rules: Rules | None, task: Task, config: Config, workspace: Workspace, scratch: str) -> Tables:
    """Tables that last as long as the scratch folder. A model is only ever given the kind of stays it knows."""
    if not config.input.fixes:
        raise MobilityError("The tables hold other stays than the model was trained on. Run `mobility run` first.")
    say("The model was trained on another kind of stays than the tables hold, so its own are made from the fixes.")
    own = completed(rules, config.model_dump(mode="json"))
    settings = config.model_copy(update={"clean": CleanRules(**own["clean"]), "stays": StayRules(**own["stays"])})
    aside = Workspace(scratch)
    with aside.locked():
        stages = [stage for stage in task.stages(settings) if STAYS in stage.writes]
        runner = StageRunner(stages, settings, aside, forgotten=Forgotten.of(workspace, config.privacy.forget_list))
        runner.run()
    return runner.tables


def _in_task(location: str) -> Any:
    with _LOADING:
        return _loaded(location)


@cache
def _loaded(location: str) -> Any:
    if storage.is_remote(location):
        storage.copy(location, location := mkdtemp(dir="."))  # Spark removes an executor's folder
    return load_served(Path(location).absolute()).get_raw_model()
