"""The report stage: gathers what the page is about, and logs the page with its run."""

from __future__ import annotations

from collections.abc import Callable
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from ..config import Config
from ..core.tables import Tables
from ..core.task import Predictor
from ..core.workspace import Workspace
from ..report.page import write_report
from ..report.parts import ReportInputs
from ..tasks import TASKS

if TYPE_CHECKING:
    from ..engines.mlflow.registry import Registry


def report(config: Config, workspace: Workspace, registry: Callable[[], Registry]) -> None:
    """`registry` is called only if a model was trained on these tables."""
    task = TASKS[config.task]
    tables = Tables(workspace.tables).pinned(*task.prepared)
    done = tables.stamp("predictions") if config.model else None
    training = done.facts if done and done.facts["tables"] == tables.digest() else {}
    logged = bool(training) and registry().has_run(training["run_id"])

    def predictor() -> Predictor:
        with TemporaryDirectory() as scratch:
            return task.predictor(registry().folder_of(training["run_id"], scratch))

    served = predictor if logged and training["version"] else None
    inputs = ReportInputs(config.name, task, config.timezone, config.input, config.report, tables, training, served)
    if write_report(inputs, workspace) and logged:
        registry().client.log_artifact(training["run_id"], str(workspace.report))
        registry().client.set_tag(training["run_id"], "report_shows_people", str(inputs.shows_people).lower())
