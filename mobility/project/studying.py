"""Runs a study, and prepares the tables of variants that change more than the model."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import pandas as pd

from ..config import Config, model_settings
from ..core.progress import say
from ..core.workspace import Workspace, fingerprint
from ..engines.mlflow.registry import Registry
from ..errors import MobilityError
from ..learning.job import Job
from ..sources.forgotten import Forgotten
from ..study.kept import KeptResults
from ..study.variants import StudyDesign, Variant
from ..tasks import TASKS
from .forgetting import check_tables_erased
from .training import job_of, run_tags


def study(
    config: Config, workspace: Workspace, registry: Registry, prepare: Callable[[], None], must_prepare: bool
) -> pd.DataFrame:
    task = TASKS[config.task]
    build = partial(model_settings, task, where="The study")
    design = StudyDesign(config.study, task, config.trained_model(), build, sections=config.table_sections)
    configs = {}
    for variant in design.variants():  # its mistakes show before anything is prepared
        variant.model.depends_on()
        if variant.preparation:
            configs[variant.label] = config.with_tables_by(variant.preparation, f"The variant {variant.label!r}")
    if configs and config.input.keep_removed:
        raise MobilityError(
            "Variants with tables of their own read the files afresh, so with input.keep_removed they could have "
            "fewer rows than the others. Run this study in another workspace, without that setting."
        )
    if must_prepare or configs:  # so that all variants are made from the same files
        registry.check()
        prepare()
    check_tables_erased(config, workspace)
    base, forgotten = job_of(config, workspace), Forgotten.of(workspace, config.privacy.forget_list)
    variants_at = KeptResults(workspace).folder("variants")

    def job_for(variant: Variant) -> Job:
        if (own := configs.get(variant.label, config)) == config:
            return base
        from ..prepare.runner import StageRunner

        say(f"The tables of {variant.label}:")
        apart = Workspace(f"{variants_at}/{fingerprint(own.model_dump(mode='json', include=own.table_sections))}")
        with apart.locked():
            StageRunner(task.stages(own), own, apart, allow_removal=True, forgotten=forgotten).run()
        return replace(job_of(own, apart), cache=base.cache)

    from ..study.runner import run_study  # and with it torch

    logged = config.as_prepared(base.tables.manifest.settings).to_log()
    design = replace(design, tables=base.tables)
    return run_study(design, base, job_for, config.ray, workspace, registry, logged, run_tags(config))
