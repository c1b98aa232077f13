"""Removes a person from a workspace."""

import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from ..core import storage
from ..core.tables import Tables
from ..core.task import Task
from ..core.workspace import Workspace
from ..engines.mlflow.registry import Registry
from ..sources.forgotten import Forgotten

# Format 1 kept its scratch files in folders that may also hold the user's own.
_DIGEST = "[0-9a-f]" * 20
_EARLIER_SCRATCH = (
    f"checkpoints/{_DIGEST}",
    f"cache/trials/{_DIGEST}.json",
    "cache/graph-*.npy",
    "cache/trained/tables/predictions",
    "cache/trained/model/texts.json",
)


def forget_in_files(user_id: str, task: Task, workspace: Workspace) -> int:
    """Returns how many rows of tables were theirs. Safe to repeat if it is cut short."""
    Forgotten.of(workspace).remember(user_id, workspace)
    removed = Tables.at(workspace.tables).erase(task.personal, user_id)
    earlier = (path for pattern in _EARLIER_SCRATCH for path in workspace.root.glob(pattern))
    for path in (workspace.cache, workspace.log, workspace.report, *earlier):
        storage.remove(path)
    for location in (workspace.checkpoints, f"{workspace.location}/{workspace.report.name}"):
        storage.remove(location)
    return removed


def forget_in_mlflow(user_id: str, registry: Registry) -> Iterator[str]:
    """Delete logged reports that show people, and yield the model versions that hold this one's data."""
    for run in registry.find_runs("report_shows_people", "true"):
        registry.delete_artifact(run.info.run_id, "report.html")
    for version in registry.versions():
        if version.tags.get("holds_user_data") == "true":
            with TemporaryDirectory() as scratch:
                texts = Path(registry.folder_of(str(version.run_id), scratch), "texts.json")
                if user_id in json.loads(texts.read_text())["user_id"]:
                    yield str(version.version)
