"""Runs the trials that are missing, and records the study as nested MLflow runs."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pandas as pd

from ..core import storage
from ..core.progress import say, show_table, step
from ..core.task import Task
from ..core.workspace import Workspace, fingerprint, write_text
from ..engines.mlflow.registry import Registry
from ..engines.ray.settings import RaySettings
from ..engines.ray.trials import side_by_side
from ..learning.job import Job
from .kept import Kept, KeptResults
from .results import Row, cells, result_files, tabulate
from .trial import run_trial
from .variants import StudyDesign, Variant


def run_study(
    design: StudyDesign,
    base: Job,
    job_of: Callable[[Variant], Job],
    ray: RaySettings,
    workspace: Workspace,
    registry: Registry,
    config: dict[str, Any],
    tags: dict[str, str],
) -> pd.DataFrame:
    """`job_of` gives a variant's tables. Nothing is registered or promoted."""
    study, task, variants = design.study, design.task, design.variants()
    results = KeptResults(workspace)
    results.drop_those_of_other_tables()
    bases = [replace(job_of(variant), model=variant.model) for variant in variants]
    grid = [[replace(job, seed=seed) for seed in study.seeds] for job in bases]
    digests = [[job.digest() for job in row] for row in grid]
    # Equal trials run once, in this study or another.
    jobs = {digest: job for row, keys in zip(grid, digests, strict=True) for digest, job in zip(keys, row, strict=True)}
    labels = {
        digest: variant.label for variant, keys in list(zip(variants, digests, strict=True))[::-1] for digest in keys
    }

    def stored(digest: str) -> str:
        return f"{results.folder(digest)}.json"

    def read(digest: str) -> dict[str, Any]:
        return json.loads(storage.read_bytes(stored(digest)))

    folder, parent_tags = workspace.studies / study.name, {**tags, "study": fingerprint(study.name, digests)}
    registry.end_killed_runs()
    earlier = registry.find_runs("study", parent_tags["study"])
    with registry.run(study.name, config, parent_tags, earlier[0].info.run_id if earlier else None) as parent:
        children = registry.find_runs("mlflow.parentRunId", parent)
        logged = {run.data.tags["trial"] for run in children if run.info.status == "FINISHED"}

        def log(digest: str) -> None:
            job, trial = jobs[digest], read(digest)
            settings = {
                "model": job.model.model_dump(mode="json"),
                "seed": job.seed,
                "table_versions": job.tables.versions,
            }
            child_tags = {**tags, "mlflow.parentRunId": parent, "trial": digest, "variant": labels[digest]}
            with registry.run(f"{labels[digest]}, seed {job.seed}", settings, child_tags) as child:
                registry.log_results(child, trial["metrics"], trial["curves"])

        missing = {
            digest: (task, job, results.folder(digest))
            for digest, job in jobs.items()
            if not storage.exists(stored(digest))
        }
        say(f"Study {study.name}: {len(jobs) - len(missing)} of {len(jobs)} trials are done already")
        for digest in jobs.keys() - missing.keys() - logged:
            log(digest)
        if missing:
            with step("Trials") as update:
                finished = side_by_side(run_trial, missing, ray, study.trials_per_gpu, workspace)
                for count, (digest, trial) in enumerate(finished, 1):
                    write_text(stored(digest), json.dumps(trial))
                    log(digest)
                    update(
                        f"{count} of {len(missing)}: {labels[digest]}, seed {jobs[digest].seed}", count, len(missing)
                    )

        own_targets, rows = _targets(task, base), []
        for variant, job, keys in zip(variants, bases, digests, strict=True):
            other_targets = _targets(task, job) * (_targets(task, job) != own_targets)
            kept = Kept.of(job, dict(zip(study.seeds, keys, strict=True)), f"study {study.name}", other_targets)
            rows.append(Row(variant.label, kept, [read(key)["metrics"] for key in keys], variant.axis, variant.value))
        scored = set(rows[0].trials[0]["models"]) - {variant.model.name for variant in variants}
        # Every trial scores the baselines.
        baselines = {
            name: Kept(name, "a baseline", {0: digests[0][0]}, other_targets=rows[0].kept.other_targets)
            for name in sorted(scored)
        }
        named = [*baselines.items(), *((row.label, row.kept) for row in rows)]
        results.name((f"{prefix}{name}", kept) for prefix in ("", f"{study.name}/") for name, kept in named)
        listed = scored if study.name == "compare" else design.listed_baselines()
        rows += [Row(name, kept, rows[0].trials) for name, kept in baselines.items() if name in listed]
        table = tabulate(task, results, rows)
        summary = json.dumps({"tables": base.tables.digest(), "rows": table.to_dict("records")})
        for name, text in {**result_files(task, table), "study.json": summary}.items():
            workspace.save(folder / name, text)
        registry.client.log_artifacts(parent, str(folder))
    header, *lines = cells(task, table, only=[task.headline.metric, f"validation_{task.headline.chosen_by}"])
    show_table(header, lines)
    say(f"Saved as Markdown, CSV and LaTeX in {folder}")
    return table


def _targets(task: Task, job: Job) -> str:
    """Other tables, such as other POIs, may leave the targets as they are."""
    return job.tables.record(task.split_table).digest
