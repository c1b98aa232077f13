"""Runs and model versions in MLflow, which is imported only once it is needed."""

from __future__ import annotations

import json
import logging
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import yaml

from ...core import storage
from ...core.task import Predictor
from ...core.telemetry import set_defaults, without_credentials
from ...core.workspace import Workspace, fingerprint
from ...errors import MobilityError
from .settings import UNITY_CATALOG, MlflowSettings, check_names, registry_beside, scheme_of
from .store import LocalStore

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run
    from mlflow.entities.model_registry import ModelVersion
    from mlflow.pyfunc import PyFuncModel

    from ...learning.job import Epoch

CHAMPION = "champion"
PROMOTION, PROMOTED = "promotion", "promoted"  # a version's tag, and one of its values
OWN_FOLDER = "data/model"  # where MLflow puts a trained model's folder
_PINNED, _PINNED_VERSION = "champion_pinned", "champion_pinned_version"
_ENVIRONMENT = {
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",  # a kept connection would outlive a deleted mlflow.db
}


class UnknownModelError(MobilityError):
    """Another program or a later release made this model."""


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _metric_name(key: str) -> str:
    """MLflow refuses the @ of acc@1."""
    return re.sub(r"[^\w./ -]", "_", key.replace("@", "_at_"))


class Registry:
    def __init__(self, name: str, settings: MlflowSettings, workspace: Workspace, read_only: bool = False) -> None:
        if workspace.is_remote and settings.uri is None:
            raise MobilityError(f"{workspace.location} cannot hold an SQLite store. Set mlflow.uri to a server.")
        self._store = LocalStore(workspace.root)
        self.uri = settings.uri or self._store.uri
        self.registry_uri = settings.registry_uri or registry_beside(self.uri)
        self.experiment = settings.experiment or name
        self.model = settings.model or name
        check_names(self.uri, self.experiment, self.registry_uri, self.model)
        self._in_unity_catalog = scheme_of(self.registry_uri) == UNITY_CATALOG
        self._artifacts = self._store.artifacts.as_uri()
        if workspace.is_remote:
            self._artifacts = storage.ready(f"{workspace.location}/{self._store.artifacts.name}")
        self._own_runs, self._own_models = self.uri == self._store.uri, self.registry_uri == self._store.uri
        self._workspace_tag = fingerprint(workspace.location)
        if self._own_runs and not read_only and os.access(self._store.database, os.W_OK):
            self._store.follow_move()

    @property
    def is_own(self) -> bool:
        """Whether its runs are in the workspace's own store."""
        return self._own_runs

    @property
    def champion_uri(self) -> str:
        return f"models:/{self.model}@{CHAMPION}"

    @cached_property
    def client(self) -> MlflowClient:
        """Fails at once, and plainly, if a server does not answer."""
        set_defaults(_ENVIRONMENT)
        from mlflow import MlflowClient, MlflowException

        logging.getLogger("mlflow").setLevel(logging.CRITICAL)  # it also raises the errors that it logs
        if self._own_runs:
            self._store.create_if_absent()
        try:
            with _few_retries():
                client = MlflowClient(self.uri, self.registry_uri)
                client.get_experiment_by_name(self.experiment)
                with _unless("RESOURCE_DOES_NOT_EXIST"):
                    client.get_registered_model(self.model)
        except MlflowException as error:
            cause = without_credentials(f"MLflow at {self.uri} does not answer: {error.message}")
            raise MobilityError(f"{cause[:300]}. Start it, or change mlflow.uri.") from None
        return client

    def check(self) -> None:
        """Fail now if a store that is not the workspace's own cannot be used."""
        if not (self._own_runs and self._own_models):
            self.experiment_id()

    def experiment_id(self) -> str:
        found = self.client.get_experiment_by_name(self.experiment)
        if found and storage.is_remote(self._artifacts) and found.artifact_location == self._store.artifacts.as_uri():
            raise MobilityError(
                f"The experiment {self.experiment} keeps its models in {self._store.artifacts}, which other "
                "machines cannot reach. Set mlflow.experiment to a new name."
            )
        # A database would otherwise put artifacts in whatever folder the command was run from.
        artifacts = None if self.uri.startswith(("http", "databricks")) else self._artifacts
        return found.experiment_id if found else self.client.create_experiment(self.experiment, artifacts)

    def has_run(self, run_id: str) -> bool:
        if self._own_runs:
            return self._store.has_run(run_id)
        with _unless("RESOURCE_DOES_NOT_EXIST"):
            return self.client.get_run(run_id).info.lifecycle_stage == "active"
        return False

    def find_runs(self, tag: str, value: str) -> list[Run]:
        """`tag` and `value` are ours, never a user's text."""
        return all_pages(self.client.search_runs, [self.experiment_id()], f"tags.`{tag}` = '{value}'")

    def end_killed_runs(self) -> None:
        """Call with the workspace locked: then none of its runs can still be going on."""
        ours = f"tags.workspace = '{self._workspace_tag}' AND attributes.status = 'RUNNING'"
        for run in all_pages(self.client.search_runs, [self.experiment_id()], ours):
            self.client.set_terminated(run.info.run_id, "KILLED")

    @contextmanager
    def run(
        self, name: str, config: Mapping[str, Any], tags: Mapping[str, str], resume: str | None = None
    ) -> Iterator[str]:
        """Yields the id of a run that ends as FINISHED or FAILED."""
        experiment, tags = self.experiment_id(), {**tags, "workspace": self._workspace_tag}
        from mlflow.entities import Param

        run_id = resume or self.client.create_run(experiment, tags=tags, run_name=name).info.run_id
        status = "FAILED"
        try:
            if not resume:
                shown = json.loads(without_credentials(json.dumps(config)))
                self.client.log_batch(
                    run_id, params=[Param(_metric_name(key), str(value)) for key, value in _flat(shown)]
                )
                self.client.log_dict(run_id, shown, "config.yaml")
            yield run_id
            status = "FINISHED"
        finally:
            self.client.set_terminated(run_id, status)

    def log_results(self, run_id: str, metrics: dict[str, Any], curves: list[Epoch]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        final = [(key.replace("models.", "test.", 1), value, 0) for key, value in _flat(metrics)]
        per_epoch = [
            (key, value, int(epoch["epoch"])) for epoch in curves for key, value in epoch.items() if key != "epoch"
        ]
        numbers = [row for row in final + per_epoch if isinstance(row[1], int | float)]
        self.client.log_batch(run_id, [Metric(_metric_name(key), value, now, step) for key, value, step in numbers])
        self.client.log_dict(run_id, metrics, "metrics.json")

    def register(self, run_id: str, folder: Path, predictor: Predictor, tags: Mapping[str, str]) -> str:
        """Store a trained model's folder as a new version, and return its number."""
        from .packaging import package_model

        with TemporaryDirectory() as scratch:
            package_model(folder, Path(scratch, "model"), predictor)
            self.client.log_artifacts(run_id, str(Path(scratch, "model")), "model")
        with _unless("RESOURCE_ALREADY_EXISTS"):
            self.client.create_registered_model(self.model)
        source = f"{self.client.get_run(run_id).info.artifact_uri}/model"
        return str(self.client.create_model_version(self.model, source, run_id, dict(tags)).version)

    def versions(self) -> list[ModelVersion]:
        """Oldest first, with their tags."""
        found = self._search(self.model)
        if self._in_unity_catalog:  # whose search gives no tags
            return [self.client.get_model_version(self.model, version.version) for version in found]
        return found

    def _search(self, model: str) -> list[ModelVersion]:
        found: list[ModelVersion] = []
        with _unless("RESOURCE_DOES_NOT_EXIST"):
            found = all_pages(self.client.search_model_versions, f"name = {model!r}")
        return sorted(found, key=lambda version: int(version.version))

    def champion(self) -> str | None:
        """Its version."""
        if self._own_models:
            return self._store.version_of(self.model, CHAMPION)
        with _unless("RESOURCE_DOES_NOT_EXIST"):
            version = self.client.get_registered_model(self.model).aliases.get(CHAMPION)
            return str(version) if version else None
        return None

    def describe(self, version: str) -> tuple[float, dict[str, str]]:
        """When it was registered, in epoch seconds, and its tags."""
        if self._own_models:
            created_ms, tags = self._store.describe(self.model, version)
            return created_ms / 1000, tags
        found = self.client.get_model_version(self.model, version)
        return found.creation_timestamp / 1000, found.tags

    def record_promotion(self, version: str, outcome: str, reason: str) -> None:
        for key, value in {PROMOTION: outcome, f"{PROMOTION}_reason": without_credentials(reason)[:1000]}.items():
            self.client.set_model_version_tag(self.model, version, key, value)

    def is_pinned(self) -> bool:
        return self.client.get_registered_model(self.model).tags.get(_PINNED) == "true"

    def set_champion(self, version: str, pin: bool = False) -> None:
        """Later runs leave a pinned champion alone. The pin is set first, as `replace_champion` relies on."""
        is_empty = self._own_models and not self._store.database.exists()
        if is_empty or version not in [str(known.version) for known in self._search(self.model)]:
            raise MobilityError(f"{self.model} has no version {version}.")
        if pin:
            self.client.set_registered_model_tag(self.model, _PINNED_VERSION, version)
        self.client.set_registered_model_tag(self.model, _PINNED, str(pin).lower())
        self.client.set_registered_model_alias(self.model, CHAMPION, version)

    def replace_champion(self, old: str, new: str) -> bool:
        """Unless someone has chosen or pinned one meanwhile. MLflow has no locks, so a late pin is put back."""
        if self.champion() != old or self.is_pinned():
            return False
        self.client.set_registered_model_alias(self.model, CHAMPION, new)
        if self.is_pinned():
            pinned = self.client.get_registered_model(self.model).tags.get(_PINNED_VERSION, old)
            self.client.set_registered_model_alias(self.model, CHAMPION, pinned)
        return self.champion() == new

    def delete_artifact(self, run_id: str, path: str) -> None:
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        if any(file.path == path for file in self.client.list_artifacts(run_id)):
            get_artifact_repository(self.client.get_run(run_id).info.artifact_uri, self.uri).delete_artifacts(path)

    def load(self, uri: str | None = None) -> PyFuncModel:
        return load_folder(self.download(uri))

    def version_at(self, uri: str | None) -> tuple[str, str] | None:
        """The registered model and the version that a URI names now; by default, the champion."""
        if uri is None and self.champion() is None:
            raise MobilityError(f"{self.model} has no champion yet. Run `mobility run` first.")
        if not (named := re.fullmatch(r"models:/([^/@]+)(?:@(.+)|/(\d+)|/([^/]+))", uri := uri or self.champion_uri)):
            return None
        name, alias, version, stage = named.groups()
        if version or (alias and self._own_models and (version := self._store.version_of(name, alias))):
            return name, version
        with _fetching(uri):  # MLflow would look in the process-wide registry, not ours
            if alias:
                return name, str(self.client.get_model_version_by_alias(name, alias).version)
            found = self._search(name) if stage.lower() == "latest" else self.client.get_latest_versions(name, [stage])
        if not (whole := [version for version in found if version.status == "READY"]):
            raise MobilityError(f"{uri} cannot be loaded: the registry has no such version.")
        return name, str(whole[-1].version)

    def download(self, uri: str | None, into: Path | None = None) -> Path:
        """The champion's files, or another model's. Without `into`, local files are used where they are."""
        named, uri = self.version_at(uri), uri or self.champion_uri
        if named and self._own_models and (folder := self._store.model_folder(*named)):
            return Path(shutil.copytree(folder, into, dirs_exist_ok=True)) if into else folder
        with _fetching(uri):
            from mlflow.artifacts import download_artifacts

            if named and self._in_unity_catalog:  # whose storage opens only to the credentials that it hands out
                source = "models:/{}/{}".format(*named)
            else:
                source = self.client.get_model_version_download_uri(*named) if named else uri
            stores = {"tracking_uri": self.uri, "registry_uri": self.registry_uri}
            return Path(download_artifacts(source, dst_path=str(into) if into else None, **stores))


def all_pages(search: Callable[..., Any], *query: object) -> list[Any]:
    """A server may cut a page as short as it likes, even to nothing."""
    found = list(page := search(*query, max_results=1000))
    while page.token:
        found += (page := search(*query, max_results=1000, page_token=page.token))
    return found


@contextmanager
def _fetching(uri: str) -> Iterator[None]:
    from mlflow import MlflowException

    try:
        yield
    except (MlflowException, OSError) as error:
        raise MobilityError(without_credentials(f"{uri} cannot be loaded: {error}")) from error


def _flavor(folder: Path) -> dict[str, str]:
    """How the MLmodel file says to load the model, once it is known to be one that this release can ask."""
    from ...serving.stored import Card

    flavor = yaml.safe_load((folder / "MLmodel").read_bytes())["flavors"].get("python_function", {})
    if not flavor.get("loader_module", "").startswith("mobility_model_"):
        raise UnknownModelError(f"{folder} is not a model that mobility registered.")
    try:
        Card.load(folder / OWN_FOLDER)  # a newer format's own code would run, but may not answer as this release asks
    except MobilityError as error:
        raise UnknownModelError(*error.args) from None
    return flavor


def load_folder(folder: Path) -> PyFuncModel:
    import mlflow.pyfunc

    with loading(folder):
        _unload_if_gone(_flavor(folder)["loader_module"])
        return mlflow.pyfunc.load_model(str(folder), suppress_warnings=True)


def load_served(folder: Path) -> Any:
    """What a PyFuncModel wraps, with its `predict` and `get_raw_model`: by MLflow's format, but without MLflow."""
    with loading(folder):
        flavor = _flavor(folder)
        _unload_if_gone(flavor["loader_module"])
        sys.path.insert(0, code := str(folder / flavor["code"]))
        try:
            return import_module(flavor["loader_module"])._load_pyfunc(str(folder / flavor["data"]))
        finally:
            sys.path.remove(code)


def _unload_if_gone(module: str) -> None:
    """The same code may have been imported from a download that is now deleted, and could import no more of itself."""
    package = module.partition(".")[0]
    if (loaded := sys.modules.get(package)) and not Path(loaded.__path__[0]).exists():
        for name in [name for name in sys.modules if name.partition(".")[0] == package]:
            del sys.modules[name]


@contextmanager
def loading(folder: Path) -> Iterator[None]:
    """A model runs its own copy of the code, which can fail in any way."""
    try:
        yield
    except MobilityError:
        raise
    except Exception as error:
        raise MobilityError(f"{folder} cannot be loaded: {type(error).__name__}: {error}") from error


@contextmanager
def _unless(code: str) -> Iterator[None]:
    """Pass over MLflow's errors of this code."""
    from mlflow import MlflowException

    try:
        yield
    except MlflowException as error:
        if error.error_code != code:
            raise


@contextmanager
def _few_retries() -> Iterator[None]:
    """By default MLflow keeps trying a dead server for minutes."""
    name = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"
    ours = name not in os.environ
    os.environ.setdefault(name, "1")
    try:
        yield
    finally:
        if ours:
            del os.environ[name]
