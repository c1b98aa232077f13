"""The report stage: gathers what the page is about, and logs the page with its run."""

import json
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..config import Config
from ..core.progress import say, step
from ..core.tables import Tables
from ..core.task import Predictor
from ..core.workspace import Workspace, fingerprint
from ..engines.mlflow.registry import Registry, load_served
from ..tasks import TASKS
from ..version import __version__


def _sources(config: Config, workspace: Workspace, tables: Tables) -> tuple[Any, dict[str, Any], dict[str, Any], str]:
    """The input's settings, the last training's facts, the studies, and a digest of all that the page shows."""
    prepared, maps = tables.digest(), config.input.model_dump(include={"roads", "boundary"})
    # The maps are only drawn, from where they lie now.
    given = config.as_prepared(tables.manifest.settings).input.model_copy(update=maps)
    done = tables.record("predictions") if config.model and tables.has("predictions") else None
    training = done.facts if done and done.facts.get("tables") == prepared else {}
    studies = _studies(workspace, prepared)
    about = config.name, given, config.report
    return given, training, studies, fingerprint(__version__, about, prepared, training.get("run_id"), repr(studies))


def is_current(config: Config, workspace: Workspace) -> bool:
    digest = _sources(config, workspace, Tables.at(workspace.tables))[-1]
    return workspace.report.exists() and digest.encode() in workspace.report.read_bytes()[:1000]


def report(config: Config, workspace: Workspace, registry: Callable[[], Registry]) -> bool:
    """Says whether it wrote the page. `registry` is called only if a model was trained on these tables."""
    if is_current(config, workspace):
        say(f"Report: up to date, at {workspace.report}")
        return False
    task, tables = TASKS[config.task], Tables.at(workspace.tables)
    given, training, studies, digest = _sources(config, workspace, tables)
    config = config.as_prepared(tables.manifest.settings)

    def predictor() -> Predictor:
        folder = Path(registry().client.download_artifacts(training["run_id"], "model", scratch))
        return load_served(folder).get_raw_model()  # by its own code, which may be an earlier release's

    with step("Report"), TemporaryDirectory() as scratch:
        from ..report.page import render_page
        from ..report.parts import ReportInputs

        logged = bool(training) and registry().has_run(training["run_id"])
        served = predictor if logged and training["version"] else None
        inputs = ReportInputs(config.name, task, config.timezone, given, config.report, tables, training, served)
        workspace.save(workspace.report, render_page(inputs, studies, digest))
        if logged:
            registry().client.set_tag(training["run_id"], "report_shows_people", str(inputs.shows_people).lower())
            registry().client.log_artifact(training["run_id"], str(workspace.report))
    say(f"  {workspace.report}")
    return True


def _studies(workspace: Workspace, prepared: str) -> dict[str, Any]:
    """The rows of each study that was run on the tables as they are now."""
    found = {path.parent.name: json.loads(path.read_text()) for path in sorted(workspace.studies.glob("*/study.json"))}
    return {name: study["rows"] for name, study in found.items() if study["tables"] == prepared}
