"""Runs and model versions in MLflow."""

import json
import logging
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow
from mlflow import MlflowClient, MlflowException
from mlflow.entities import Metric, Param, Run
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.pyfunc import PyFuncModel
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from ...core.task import Predictor
from ...core.telemetry import set_defaults, without_credentials
from ...core.workspace import Workspace
from ...errors import MobilityError
from ...learning.job import Epoch
from ...serving.stored import CARD, Card
from .moved import follow_move
from .packaging import package_model
from .settings import MlflowSettings

CHAMPION = "champion"
_OWN_FOLDER = "data/model"  # where MLflow puts a trained model's folder
_PINNED = "champion_pinned"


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
    def __init__(self, name: str, settings: MlflowSettings, workspace: Workspace) -> None:
        logging.getLogger("mlflow").setLevel(logging.CRITICAL)  # it also raises the errors that it logs
        set_defaults(
            {
                "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
                "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
            }
        )
        if workspace.is_remote and settings.uri is None:
            raise MobilityError(f"{workspace.location} cannot hold an SQLite store. Set mlflow.uri to a server.")
        self.uri = settings.uri or f"sqlite:///{workspace.root / 'mlflow.db'}"
        self.registry_uri = settings.registry_uri or self.uri
        self.experiment = settings.experiment or name
        self.model = settings.model or name
        # A database would otherwise put artifacts in whatever folder the command was run from.
        is_server = self.uri.startswith(("http", "databricks"))
        self._artifacts = None if is_server else (workspace.root / "artifacts").as_uri()
        self.client = MlflowClient(self.uri, self.registry_uri)
        self._check()
        if settings.uri is None:
            follow_move(workspace.root / "mlflow.db", workspace.root / "artifacts")

    @property
    def champion_uri(self) -> str:
        return f"models:/{self.model}@{CHAMPION}"

    def _check(self) -> None:
        """Fail at once, and plainly, if a server does not answer."""
        try:
            with _few_retries():
                self.client.get_experiment_by_name(self.experiment)
                self._registered()
        except MlflowException as error:
            cause = without_credentials(f"MLflow at {self.uri} does not answer: {error.message[:200]}")
            raise MobilityError(f"{cause}. Start it, or change mlflow.uri.") from None

    def experiment_id(self) -> str:
        found = self.client.get_experiment_by_name(self.experiment)
        return found.experiment_id if found else self.client.create_experiment(self.experiment, self._artifacts)

    def has_run(self, run_id: str) -> bool:
        try:
            return self.client.get_run(run_id).info.lifecycle_stage == "active"
        except MlflowException:
            return False

    def find_runs(self, tag: str, value: str) -> list[Run]:
        """`tag` and `value` are ours, never a user's text."""
        return self.client.search_runs([self.experiment_id()], f"tags.`{tag}` = '{value}'", max_results=50_000)

    @contextmanager
    def run(
        self, name: str, config: Mapping[str, Any], tags: Mapping[str, str], resume: str | None = None
    ) -> Iterator[str]:
        """Yields the id of a run that ends as FINISHED or FAILED."""
        run_id = resume or self.client.create_run(self.experiment_id(), tags=dict(tags), run_name=name).info.run_id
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
        with TemporaryDirectory() as scratch:
            package_model(folder, Path(scratch, "model"), predictor)
            self.client.log_artifacts(run_id, str(Path(scratch, "model")), "model")
        try:
            self.client.create_registered_model(self.model)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        source = f"{self.client.get_run(run_id).info.artifact_uri}/model"
        return str(self.client.create_model_version(self.model, source, run_id, dict(tags)).version)

    def versions(self) -> list[ModelVersion]:
        found = self.client.search_model_versions(f"name = {self.model!r}", max_results=200_000)
        return sorted(found, key=lambda version: int(version.version))

    def champion(self) -> ModelVersion | None:
        registered = self._registered()
        version = registered and registered.aliases.get(CHAMPION)
        return self.client.get_model_version(self.model, version) if version else None

    def is_pinned(self) -> bool:
        registered = self._registered()
        return bool(registered and registered.tags.get(_PINNED) == "true")

    def set_champion(self, version: str, pin: bool = False) -> None:
        """Later runs leave a pinned champion alone."""
        try:
            self.client.set_registered_model_alias(self.model, CHAMPION, version)
        except MlflowException as error:
            raise MobilityError(f"{self.model} has no version {version}: {error.message}") from None
        self.client.set_registered_model_tag(self.model, _PINNED, str(pin).lower())

    def _source(self, uri: str) -> str:
        """Where a registered model's files are. MLflow would look in the process-wide registry, not ours."""
        named = re.fullmatch(r"models:/([^/@]+)(?:@(.+)|/(\d+))", uri)
        if named is None:
            return uri
        name, alias, version = named.groups()
        return self.client.get_model_version_download_uri(
            name, version or self.client.get_model_version_by_alias(name, alias).version
        )

    def _registered(self) -> RegisteredModel | None:
        try:
            return self.client.get_registered_model(self.model)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None

    def delete_artifact(self, run_id: str, path: str) -> None:
        if any(file.path == path for file in self.client.list_artifacts(run_id)):
            get_artifact_repository(self.client.get_run(run_id).info.artifact_uri, self.uri).delete_artifacts(path)

    def folder_of(self, run_id: str, scratch: str) -> Path:
        """The trained model's own folder, as `register` was given it."""
        return Path(self.client.download_artifacts(run_id, f"model/{_OWN_FOLDER}", scratch))

    def load(self, uri: str | None = None) -> PyFuncModel:
        return load_folder(self.download(uri))

    def download(self, uri: str | None, into: Path | None = None) -> Path:
        """The champion's files, or another model's. Without `into`, local files are used where they are."""
        if uri is None and self.champion() is None:
            raise MobilityError(f"{self.model} has no champion yet. Run `mobility run` first.")
        uri = uri or self.champion_uri
        try:
            return Path(
                mlflow.artifacts.download_artifacts(
                    self._source(uri), dst_path=str(into) if into else None, tracking_uri=self.uri
                )
            )
        except (MlflowException, OSError) as error:
            raise MobilityError(without_credentials(f"{uri} cannot be loaded: {error}")) from error


def load_folder(folder: Path) -> PyFuncModel:
    if not (folder / _OWN_FOLDER / CARD).exists():
        raise MobilityError(f"{folder} is not a model that mobility registered.")
    Card.load(folder / _OWN_FOLDER)  # a newer format's own code would run, but may not answer as this release asks
    return mlflow.pyfunc.load_model(str(folder), suppress_warnings=True)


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
