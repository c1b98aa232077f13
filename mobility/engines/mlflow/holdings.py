"""The models and reports that a workspace's runs have left in MLflow, and their removal from disk.

MLflow's own deletion only hides a run or a version, and leaves its files.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from ...core import storage
from ...core.telemetry import without_credentials
from ...core.workspace import Workspace
from ...errors import MobilityError
from .registry import OWN_FOLDER, Registry, all_pages
from .store import LocalStore

if TYPE_CHECKING:
    from mlflow.entities import Run
    from mlflow.entities.model_registry import ModelVersion

MODEL, REPORT = "model", "report.html"  # a run's other files are its settings and metrics
HOLDS_USER_DATA, SHOWS_PEOPLE = "holds_user_data", "report_shows_people"  # a version's tag, and a run's


@dataclass(frozen=True)
class Holding:
    """What one run has left."""

    run_id: str
    location: str  # of its files
    files: frozenset[str]  # of MODEL and REPORT
    versions: tuple[tuple[str, str], ...] = ()  # a registered model's name, and a number
    aliases: tuple[str, ...] = ()
    holds_user_data: bool = True  # also if that is not known
    shows_people: bool = True

    @property
    def is_local(self) -> bool:
        return self.location.startswith("/")

    def describe(self) -> str:
        versions = [f"version {number} of {name}" for name, number in self.versions]
        what = " and ".join(versions) or "a model with no version" * (MODEL in self.files)
        if what:
            what += "".join(f", the {alias}" for alias in self.aliases)
            what += ", which holds people's own data" * self.holds_user_data
            what += ", and its report" * (REPORT in self.files)
        return f"{what or 'a report'}, in {without_credentials(self.location)}"


def find_holdings(registry: Registry, workspace: Workspace, known_runs: Collection[str]) -> list[Holding]:
    """This workspace's, deleted runs' included. `known_runs` are those that it made, wherever it lay then."""
    store = LocalStore(workspace.root)
    on_disk = {folder.parent.name: folder for folder in store.artifacts.glob(f"{'[0-9a-f]' * 32}/artifacts")}
    runs, versions = _runs_and_versions(registry, store, {*known_runs, *on_disk})

    def is_ours(run: Run) -> bool:
        made_here = run.data.params.get("workspace", "").rstrip("/") == workspace.location
        is_here, is_of_format_1 = run.info.run_id in on_disk, "workspace" not in run.data.tags
        # A path alone proves little, since another machine may use the same.
        is_likely = (made_here or (is_here and registry.is_own)) if is_of_format_1 else made_here and is_here
        return run.info.run_id in known_runs or is_likely

    found = [_holding(registry, run, versions) for run in runs.values() if is_ours(run)]
    # Their store was deleted, or is no longer the config's.
    found += [Holding(run_id, str(at), _files(at)) for run_id, at in on_disk.items() if run_id not in runs]
    return [holding for holding in found if holding.files or holding.versions]


def stored_texts(workspace: Workspace) -> Iterator[Path]:
    """The files in which the models on this workspace's disk keep their ids."""
    return LocalStore(workspace.root).artifacts.glob(f"*/artifacts/{MODEL}/{OWN_FOLDER}/texts.json")


def remove(registry: Registry, holding: Holding, files: Collection[str] = (MODEL, REPORT)) -> str | None:
    """The run keeps its settings and metrics. Returns what could not be removed, and why."""
    try:
        for name, number in holding.versions * (MODEL in files):
            registry.client.delete_model_version(name, number)
        for name in holding.files.intersection(files):
            if holding.is_local:
                storage.remove(f"{holding.location}/{name}")
            else:
                registry.delete_artifact(holding.run_id, name)
                if name in _logged(registry, holding.run_id):
                    raise MobilityError("the store has kept them")
    except Exception as error:  # each kind of store fails in its own way
        return without_credentials(f"{holding.describe()}: {str(error)[:200] or type(error).__name__}")
    return None


def _runs_and_versions(
    registry: Registry, store: LocalStore, run_ids: set[str]
) -> tuple[dict[str, Run], list[ModelVersion]]:
    """All of the workspace's own store, since the config's name may have changed. Of another, only what is ours."""
    if registry.is_own and not store.database.exists():
        return {}, []
    from mlflow import MlflowException
    from mlflow.entities import ViewType

    client = registry.client
    named = filter(None, [client.get_experiment_by_name(registry.experiment)])
    experiments = all_pages(client.search_experiments, ViewType.ALL) if registry.is_own else named
    ids = [experiment.experiment_id for experiment in experiments]
    runs = {run.info.run_id: run for run in all_pages(client.search_runs, ids, "", ViewType.ALL)} if ids else {}
    for run_id in run_ids - runs.keys():
        with suppress(MlflowException):
            runs[run_id] = client.get_run(run_id)
    is_all_own = registry.registry_uri == store.uri
    return runs, all_pages(client.search_model_versions) if is_all_own else registry.versions()


def _holding(registry: Registry, run: Run, versions: list[ModelVersion]) -> Holding:
    run_id, location = run.info.run_id, run.info.artifact_uri
    # Some registries' search results lack tags and aliases.
    own = [registry.client.get_model_version(v.name, v.version) for v in versions if v.run_id == run_id]
    location = unquote(location.removeprefix("file://")) if location.startswith("file://") else location
    return Holding(
        run_id,
        location,
        _files(Path(location)) if location.startswith("/") else _logged(registry, run_id),
        tuple((version.name, str(version.version)) for version in own),
        tuple(alias for version in own for alias in version.aliases),
        not own or any(version.tags.get(HOLDS_USER_DATA) != "false" for version in own),
        run.data.tags.get(SHOWS_PEOPLE) != "false",
    )


def _files(folder: Path) -> frozenset[str]:
    return frozenset(name for name in (MODEL, REPORT) if (folder / name).exists())


def _logged(registry: Registry, run_id: str) -> frozenset[str]:
    return frozenset(file.path for file in registry.client.list_artifacts(run_id)) & {MODEL, REPORT}
