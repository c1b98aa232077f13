"""The Python API, and the order of stages. Each stage imports its own engine only when it runs."""

from __future__ import annotations

import json
import shlex
import shutil
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import __version__
from .config import Config
from .errors import MobilityError
from .privacy import without_credentials
from .progress import say, show_table, step
from .tables import Stamp, Tables
from .workspace import Workspace, fingerprint, replacing

if TYPE_CHECKING:
    import pandas as pd
    from mlflow.pyfunc import PyFuncModel

    from .learning.job import Epoch, Job
    from .registry.store import Store

_HEADLINE = ("acc@1", "acc@5", "acc@10", "mrr", "ndcg@10", "pre@1", "pre@10", "pre@50", "log_loss")


class Project:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.workspace = Workspace(config.workspace)
        self.tables = Tables(self.workspace.tables)

    def run(self) -> dict[str, Any] | None:
        """Prepare, train and register, skipping what is up to date. Returns the metrics."""
        with self.workspace.locked():
            self.prepare()
            return self.train()

    def prepare(self) -> None:
        from .prepare.pipeline import prepare

        with self.workspace.locked():
            prepare(self.config, self.workspace)

    def train(self) -> dict[str, Any] | None:
        """Train on the tables as they are, register the model, and return the metrics."""
        if self.config.model is None:
            say("Training: skipped, since the model is none")
            return None
        with self.workspace.locked():
            job, digest = self._job()
            done = self.tables.stamp("predictions")
            if done and done.fingerprint == digest and self._store.has_run(done.facts["run_id"]):
                say("Training: up to date")
                metrics = done.facts["metrics"]
            else:
                metrics = self._train_and_register(job, digest)
            with replacing(self.workspace.metrics) as draft:
                draft.write_text(json.dumps(metrics, indent=2) + "\n")
        self._show(metrics)
        return metrics

    def table(self, name: str) -> pd.DataFrame:
        """A whole table in memory, sorted by its leading columns."""
        rows = self.tables.read(name)
        keys = [field.name for field in rows.schema if not field.type.num_fields][:3]
        return rows.sort_by([(key, "ascending") for key in keys]).to_pandas()

    def model(self, uri: str | None = None) -> PyFuncModel:
        """The champion, or the model at an MLflow URI."""
        if uri is None and self.config.mlflow.uri is None and not self.workspace.root.exists():
            raise MobilityError(f"{self.workspace.root} has no model yet. Run `mobility run` first.")
        return self._store.load(uri)

    def predict(self, source: str | PathLike[str], top: int = 5, model: str | None = None) -> pd.DataFrame:
        """Predictions for the visits, raw fixes or trips in a file, folder or glob."""
        from .scoring import read_queries

        queries = read_queries(str(source), self.config)
        return self.model(model).predict(queries, params={"top": top})

    def promote(self, version: int | str) -> None:
        self._store.crown(str(version))
        say(f"Version {version} of {self._store.model} is the champion.")

    @cached_property
    def _store(self) -> Store:
        from .registry.store import Store

        return Store(self.config.name, self.config.mlflow, self.workspace)

    def _job(self) -> tuple[Job, str]:
        """What to train, at pinned table versions, and a digest of all that decides the result."""
        from .learning.job import Job
        from .prepare.quality import check_enough_kept
        from .tasks import training_of

        config, names = self.config, training_of(self.config.task).TABLES
        assert config.model is not None
        tables = self.tables.pinned(*names)
        stamps = [stamp and stamp.fingerprint for stamp in map(tables.stamp, names)]
        together = tables.facts(names[0])["written_with"]
        if len({stamp for name, stamp in zip(names, stamps, strict=True) if name in together}) > 1:
            raise MobilityError(f"Preparing {tables.root} was cut short. Run `mobility prepare` again.")
        check_enough_kept(tables, config.input.max_rejected_share)
        made_from = [stamps, tables.versions, config.timezone, config.seed, max(1, config.ray.workers)]
        model = [config.model.model_dump(), config.model.depends_on(), config.name, config.mlflow]
        job = Job(tables, config.model, config.timezone, config.seed, self.workspace.cache)
        return job, fingerprint(__version__, made_from, model)

    def _train_and_register(self, job: Job, digest: str) -> dict[str, Any]:
        import pyarrow.dataset

        from .cluster.trainer import train
        from .registry.champion import challenge
        from .tasks import training_of

        config, store, name = self.config, self._store, job.model.name
        label = Path(name).name  # a user's own model is named by its path
        tags = {"task": config.task, "model": label, "synthetic": str(config.input.synthetic).lower()}
        resolved = {**config.model_dump(mode="json"), "table_versions": job.tables.versions}
        with store.run(label, resolved, tags) as run_id:
            with step("Fitting what the workers share"):
                plan = training_of(config.task).plan(job)
            with step(f"Training {label}") as update:

                def on_epoch(epoch: Epoch) -> None:
                    update(
                        f"epoch {epoch['epoch']:.0f}, loss {epoch['loss']:.3f}, validation {epoch['score']:.4f}"
                    )

                result, out = train(config.task, job, plan, config.ray, self.workspace, digest, on_epoch)
            metrics = {**result.metrics, "split": job.tables.facts(next(iter(job.tables.versions)))["split"]}
            metrics["synthetic"] = config.input.synthetic
            store.log_results(run_id, metrics, result.curves)
            if (out / "model").exists():
                with step("Registering"):
                    tags["holds_user_data"] = str(result.holds_user_data).lower()
                    version = store.register(run_id, out / "model", tags)
                    verdict = challenge(
                        store, version, out / "model", job.tables, shlex.quote(str(config.file or "CONFIG"))
                    )
                say(verdict)
        stamp = Stamp(digest, {"run_id": run_id, "metrics": metrics, "curves": result.curves})
        # `predictions` comes last, since its stamp says that training is up to date.
        for folder in sorted((out / "tables").iterdir(), key=lambda folder: folder.name == "predictions"):
            self.tables.write(folder.name, pyarrow.dataset.dataset(folder).scanner().to_reader(), stamp)
        shutil.rmtree(self.workspace.checkpoints)
        return metrics

    def _show(self, metrics: dict[str, Any]) -> None:
        models = metrics["models"] or metrics["validation"]
        keys = [key for key in _HEADLINE if key in next(iter(models.values()))]
        title = f"{metrics['test_samples']:,} test targets" if metrics["models"] else "Validation targets"
        say(f"\n{title}{', synthetic data' * metrics['synthetic']}:")

        def cell(scores: dict[str, float], key: str) -> str:
            return "" if scores.get(key) is None else f"{scores[key]:{'.3f' if key == 'log_loss' else '.1%'}}"

        show_table(
            ["model", *keys],
            ([Path(name).name, *(cell(row, key) for key in keys)] for name, row in models.items()),
        )
        if shares := metrics.get("shares"):
            say(
                "Targets: "
                + ", ".join(f"{share:.1%} {name.replace('_', ' ')}" for name, share in shares.items())
            )
        store = self._store
        if store.champion():
            say(f"\nTo load the champion:\n  mlflow.set_tracking_uri({without_credentials(store.uri)!r})")
            if store.registry_uri != store.uri:
                say(f"  mlflow.set_registry_uri({without_credentials(store.registry_uri)!r})")
            say(f"  model = mlflow.pyfunc.load_model({store.champion_uri!r})")
