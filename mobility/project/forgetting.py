"""Removes a person from a workspace."""

import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from ..core.progress import say
from ..core.tables import Tables
from ..core.task import Task
from ..core.workspace import Workspace
from ..engines.mlflow.registry import Registry
from ..sources.forgotten import Forgotten


def forget_in_files(user_id: str, task: Task, workspace: Workspace) -> int:
    """Returns how many rows of tables were theirs. Safe to repeat if it is cut short."""
    Forgotten.of(workspace).remember(user_id, workspace)
    removed = Tables.at(workspace.tables).erase(task.personal, user_id)
    workspace.clear_derived()
    return removed


def _delete_reports_of_people(registry: Registry) -> None:
    for run in registry.find_runs("report_shows_people", "true"):
        registry.delete_artifact(run.info.run_id, "report.html")


def expire_in_mlflow(registry: Registry) -> None:
    """Models are never deleted unasked, since one may be in service."""
    _delete_reports_of_people(registry)
    if held := [str(v.version) for v in registry.versions() if v.tags.get("holds_user_data") == "true"]:
        say(f"Retention deletes no model. These versions hold data as old as their training: {', '.join(held)}.")


def forget_in_mlflow(user_id: str, registry: Registry) -> Iterator[str]:
    """Delete logged reports that show people, and yield the model versions that hold this one's data."""
    _delete_reports_of_people(registry)
    for version in registry.versions():
        if version.tags.get("holds_user_data") == "true":
            with TemporaryDirectory() as scratch:
                texts = Path(registry.folder_of(str(version.run_id), scratch), "texts.json")
                if user_id in json.loads(texts.read_text())["user_id"]:
                    yield str(version.version)
