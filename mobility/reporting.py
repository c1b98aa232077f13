"""The report stage: gathers what the page is about, and logs the page with its run."""

from __future__ import annotations

from collections.abc import Callable
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from .config import Config
from .report.page import write_report
from .report.parts import Subject
from .tables import Tables
from .tasks import PREPARED, Predictor, load_predictor
from .workspace import Workspace

if TYPE_CHECKING:
    from .registry.store import Store


def report(config: Config, workspace: Workspace, store: Callable[[], Store]) -> None:
    """`store` is called only if a model was trained on these tables."""
    tables = Tables(workspace.tables).pinned(*PREPARED[config.task])
    done = tables.stamp("predictions") if config.model else None
    training = done.facts if done and done.facts["tables"] == tables.digest() else {}
    logged = bool(training) and store().has_run(training["run_id"])

    def predictor() -> Predictor:
        with TemporaryDirectory() as scratch:
            return load_predictor(store().folder_of(training["run_id"], scratch))

    served = predictor if logged and training["version"] else None
    subject = Subject(config.name, config.task, config.timezone, config.input, config.report, tables, training, served)
    if write_report(subject, workspace) and logged:
        store().client.log_artifact(training["run_id"], str(workspace.report))
        store().client.set_tag(training["run_id"], "report_shows_people", str(subject.shows_people).lower())
