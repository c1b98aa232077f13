"""The Python API, and the order of stages. Each stage imports its own engine only when it runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..config import Config
from ..core.progress import say
from ..core.tables import Tables
from ..core.telemetry import without_credentials
from ..core.workspace import Workspace
from ..engines.mlflow.registry import PROMOTED, Registry, load_served
from ..errors import MobilityError
from ..report.summary import show_metrics
from ..study.kept import KeptResults
from ..tasks import TASKS

if TYPE_CHECKING:
    import pandas as pd
    from mlflow.pyfunc import PyFuncModel

    from ..prepare.runner import StageRunner


class Project:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.task = TASKS[config.task]
        self.workspace = Workspace(config.workspace)
        self._done: dict[str, bool] = {}  # the stages since the last `prepare`, and whether each had to run

    @property
    def tables(self) -> Tables:
        """As they are now."""
        return Tables.at(self.workspace.tables)

    def run(self, allow_removal: bool = False) -> dict[str, Any] | None:
        """Prepare, train, register and report, skipping what is up to date. Returns the metrics."""
        with self.workspace.locked():
            # A missing file or a server that is down should not cost an hour of preparing.
            if self.config.model:
                self.config.model.depends_on()
                self._registry.check()
            self.prepare(allow_removal)
            metrics = self._train()
            self.report()
        self._show(metrics)
        return metrics

    def prepare(self, allow_removal: bool = False) -> None:
        """Bring the tables up to date. Dropping over a tenth of the rows for want of files takes `allow_removal`."""
        with self.workspace.locked():
            from .forgetting import erase_listed, expire_in_mlflow, remind

            runner = self._stage_runner(allow_removal)  # files that have gone stop it here, before anything changes
            if erase_listed(self.config, self.workspace):
                runner = self._stage_runner(allow_removal)
            if runner.has_expired and (registry := self.registry_if_any()):
                expire_in_mlflow(registry, self.workspace)
            runner.run()
            remind(self)
        self._done = runner.ran

    def train(self) -> dict[str, Any] | None:
        """Train on the tables as they are, register the model, and return the metrics."""
        with self.workspace.locked():
            self._check_erased()
            metrics = self._train()
        self._show(metrics)
        return metrics

    def study(self, prepare: bool = False) -> pd.DataFrame:
        """Train the study's variants, by default on the tables as they are. Returns a row of results for each."""
        from .studying import study

        with self.workspace.locked():
            return study(self.config, self.workspace, self._registry, self.prepare, prepare)

    def evaluate(self, *files: str | PathLike[str]) -> dict[str, Any]:
        """Score files of predictions made elsewhere as our own are, and keep their results for `compare`."""
        from ..study.outside import evaluate

        with self.workspace.locked():
            results, scratch = KeptResults(self.workspace), self.workspace.local_scratch
            return evaluate(self.task, results, list(map(str, files)), self.config.input, scratch)

    def results(self, name: str) -> pd.DataFrame:
        """A row per test target and seed, of a model, a version, a study's variant or a file that was evaluated."""
        from ..study.comparison import per_target

        return per_target(KeptResults(self.workspace), self._kept_name(name))

    def compare(self, first: str, second: str, by: str | None = None) -> pd.DataFrame:
        """Two such results side by side, with the paired interval of each metric's difference."""
        from ..study.comparison import compare

        return compare(self.task, KeptResults(self.workspace), [self._kept_name(first), self._kept_name(second)], by)

    def report(self) -> Path:
        """Write report.html from the tables, the last training and the studies, and log it to MLflow."""
        from .reporting import report

        with self.workspace.locked():
            self._check_erased()
            self._done["Report"] = report(self.config, self.workspace, lambda: self._registry)
        return self.workspace.report

    def table(self, name: str, geo: bool = False) -> pd.DataFrame:
        """A whole table in memory, sorted by its leading columns. With `geo`, a GeoDataFrame in local time."""
        tables = self.tables
        if geo:
            from ..export.frames import geo_frame

            return geo_frame(tables, name, tables.manifest.settings.get("timezone", self.config.timezone))
        return tables.sorted(name).to_pandas()

    def export(self, table: str, out: str | PathLike[str], **selection: Any) -> None:
        """Write a table, "samples", "od" or "presence", as the file's suffix says.

        The last two take any of `first`, `last`, `days`, `hours`, `by` and `zones`.
        """
        from .exporting import export

        self._check_erased()
        export(self.config, self.tables, table, Path(out), **selection)

    def model(self, uri: str | None = None) -> PyFuncModel:
        """The champion, the model at an MLflow URI, or with "latest" the one last trained here, champion or not."""
        return self._registry.load(self._model_uri(uri))

    def predict(
        self, source: str | PathLike[str] | pd.DataFrame, top: int = 5, model: str | None = None, as_of: object = None
    ) -> pd.DataFrame:
        """Predictions for the visits, raw fixes or trips in a file, folder, glob or DataFrame."""
        from .predicting import predict

        served = load_served(self._registry.download(self._model_uri(model)))
        return predict(self.task, self.config, self.workspace, served, source, top, as_of)

    def score(self, model: str | None = None, top: int = 5, hours: Sequence[str] = (), as_of: object = None) -> str:
        """Write everyone's next places, the trips expected in `hours`, or forecasts. Returns the table's name."""
        from .scoring import score

        hours = [*hours, *[str(as_of)] * (as_of is not None)]
        with self.workspace.locked():
            self._check_erased()
            table = score(self.task, self.config, self.workspace, self._registry, self._model_uri(model), top, hours)
        self._done["Scoring"] = True
        return table

    def status(self) -> dict[str, Any]:
        """What is stale, the feed's health, and the champion's age and later score. It only reads."""
        from .status import status

        config = self.config
        registry = Registry(config.name, config.mlflow, self.workspace, read_only=True) if config.model else None
        return status(config, self.workspace, registry, None)

    def outcome(self) -> dict[str, Any]:
        """As `status`, with the stages that this object has just run, and without loading a model."""
        from .status import status

        return status(self.config, self.workspace, self._registry if self.config.model else None, self._done)

    def promote(self, version: int | str, pin: bool = False) -> None:
        """Make any version the champion. Later runs leave a pinned one alone, until the next `promote`."""
        if self.config.mlflow.uri is None:
            self.workspace.check_writable()
        self._registry.set_champion(str(version), pin)
        self._registry.record_promotion(str(version), PROMOTED, "A person promoted it.")
        say(f"Version {version} of {self._registry.model} is the champion{', and pinned' * pin}.")

    def forget(self, user_id: str | int | None = None, yes: bool | Callable[[str], bool] = False) -> list[str]:
        """Erase a person from the tables and, with `yes`, from the models. Returns the versions that are left.

        `yes` may be a function that is given the question. Without `user_id`, it finishes an earlier erasure.
        """
        from .forgetting import forget

        return forget(self, None if user_id is None else str(user_id).strip(), yes if callable(yes) else lambda _: yes)

    def registry_if_any(self) -> Registry | None:
        """A workspace in an object store has none of its own."""
        return self._registry if self.config.mlflow.uri or not self.workspace.is_remote else None

    def _check_erased(self) -> None:
        from .forgetting import check_tables_erased

        check_tables_erased(self.config, self.workspace)

    @cached_property
    def _registry(self) -> Registry:
        return Registry(self.config.name, self.config.mlflow, self.workspace)

    def _model_uri(self, uri: str | None) -> str | None:
        if uri != "latest":
            return uri
        # Not the registry's highest version: other workspaces may register under the same name.
        if not (tables := self.tables).has("predictions"):
            raise MobilityError("No model has been trained on this workspace's tables yet. Run `mobility run` first.")
        if not (trained := tables.facts("predictions")).get("version"):
            raise MobilityError(f"The last model trained here, {trained['model']}, is only scored and never served.")
        return f"models:/{self._registry.model}/{trained['version']}"

    def _kept_name(self, name: str) -> str:
        version = self._registry.champion() if name == "champion" else None
        return f"v{version}" if version else str(name)

    def _stage_runner(self, allow_removal: bool = False) -> StageRunner:
        from ..prepare.runner import StageRunner

        return StageRunner(self.task.stages(self.config), self.config, self.workspace, allow_removal)

    def _train(self) -> dict[str, Any] | None:
        if self.config.model is None:
            say("Training: skipped, since the model is none")
            return None
        from .training import train_and_register

        metrics, self._done["Training"] = train_and_register(self.config, self.workspace, self._registry)
        return metrics

    def _show(self, metrics: dict[str, Any] | None) -> None:
        from .champion import Champion
        from .feed import feed_of

        tables = self.tables
        timezone = tables.manifest.settings.get("timezone", self.config.timezone)
        champion = Champion.of(self._registry, timezone) if metrics else None
        if doubts := feed_of(tables, timezone, champion.data_until if champion else None).describe():
            say(f"The feed is suspect: {doubts}.")
        if metrics is None:
            return
        show_metrics(metrics, self.task.headline)
        if champion:
            registry = self._registry
            say(f"\nTo load the champion:\n  mlflow.set_tracking_uri({without_credentials(registry.uri)!r})")
            if registry.registry_uri != registry.uri:
                say(f"  mlflow.set_registry_uri({without_credentials(registry.registry_uri)!r})")
            say(f"  model = mlflow.pyfunc.load_model({registry.champion_uri!r})")
