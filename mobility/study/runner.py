"""Runs the trials that are missing, and records the study as nested MLflow runs."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ..core.progress import say, show_table, step
from ..core.workspace import Workspace, fingerprint, write_text
from ..engines.mlflow.registry import Registry
from ..engines.ray.settings import RaySettings
from ..engines.ray.trials import side_by_side
from ..learning.job import Job
from .results import cells, result_files, tabulate
from .trial import run_trial
from .variants import StudyDesign


def run_study(
    design: StudyDesign,
    base: Job,
    ray: RaySettings,
    workspace: Workspace,
    registry: Registry,
    config: dict[str, Any],
    tags: dict[str, str],
) -> pd.DataFrame:
    """Nothing is registered or promoted."""
    study, task, variants = design.study, design.task, design.variants()
    grid = [[replace(base, model=variant.model, seed=seed) for seed in study.seeds] for variant in variants]
    digests = [[job.digest() for job in row] for row in grid]
    # Equal trials run once, in this study or another.
    jobs = {digest: job for row, keys in zip(grid, digests, strict=True) for digest, job in zip(keys, row, strict=True)}
    labels = {
        digest: variant.label for variant, keys in list(zip(variants, digests, strict=True))[::-1] for digest in keys
    }

    def stored(digest: str) -> Path:
        return workspace.cache / "trials" / f"{digest}.json"

    def read(digest: str) -> dict[str, Any]:
        return json.loads(stored(digest).read_text())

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

        missing = {digest: (task, job) for digest, job in jobs.items() if not stored(digest).exists()}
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

        trials = [[read(digest) for digest in row] for row in digests]
        baselines = set(trials[0][0]["metrics"]["models"]) if study.name == "compare" else design.listed_baselines()
        table = tabulate(task, variants, trials, baselines)
        summary = json.dumps({"tables": base.tables.digest(), "rows": table.to_dict("records")})
        for name, text in {**result_files(task, table), "study.json": summary}.items():
            workspace.save(folder / name, text)
        registry.client.log_artifacts(parent, str(folder))
    full = cells(task, table)
    shown = [0, full[0].index(task.headline.metric), -3, -2, -1]  # what fits a terminal
    header, *lines = ([line[column] for column in shown] for line in full)
    show_table(header, lines)
    say(f"Saved as Markdown, CSV and LaTeX in {folder}")
    return table
