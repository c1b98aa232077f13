"""Decides whether a new version takes the champion alias."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from ...core.tables import Tables
from ...core.task import Predictor, Task
from ...errors import MobilityError
from ...serving.stored import BEFORE_REFIT
from .registry import OWN_FOLDER, Registry, UnknownModelError, load_served, loading


def _as_validated(predictor: Any, folder: Path) -> Any:
    """A refitted model has learned from rows that later versions are validated on. Its earlier self has not."""
    with loading(folder):
        return type(predictor)(folder / BEFORE_REFIT) if (folder / BEFORE_REFIT).exists() else predictor


def _load_champion(registry: Registry) -> Any:
    def load() -> Any:
        folder = registry.download(None)
        return _as_validated(load_served(folder).get_raw_model(), folder / OWN_FOLDER)

    with suppress(MobilityError):  # one failed download should not cost it its place
        return load()
    return load()


def promote_if_better(
    registry: Registry, task: Task, version: str, folder: Path, tables: Tables, config_path: str
) -> str:
    """Move the alias only if `version` does at least as well on its own validation targets. Says what happened."""
    incumbent = registry.champion()
    if incumbent is None:
        registry.set_champion(version)
        return f"Version {version} is the champion."
    switch = f"To switch, run: mobility promote {config_path} {version}"

    def incomparable(obstacle: str) -> str:
        return f"Version {incumbent} stays the champion: {obstacle}, so the two cannot be compared. {switch}"

    def promote(reason: str) -> str:
        if registry.replace_champion(incumbent, version):
            return f"Version {version} is the new champion: {reason}."
        return f"Version {registry.champion()} stays the champion, since it was chosen meanwhile. {switch}"

    def score(predictor: Predictor) -> float:
        sums, counts = zip(*map(predictor.score_validation, task.training.validation_rows(tables)), strict=True)
        return sum(sums) / sum(counts)

    if registry.is_pinned():
        return f"Version {incumbent} stays the champion, since it is pinned. {switch}"
    try:
        champion = _load_champion(registry)
    except UnknownModelError:
        return incomparable("another program or a later release made it")
    except MobilityError as error:
        return promote(f"version {incumbent} no longer loads ({error})")
    challenger, on_shared = _as_validated(task.predictor(folder), folder), None
    card, validation_from = challenger.card, tables.facts(task.split_table)["validation_from"]
    if not card.is_comparable(champion.card):
        if task.compares_on_shared and champion.card.task == card.task:
            on_shared = task.module("comparison").scores_on_shared(tables, challenger, champion)
        if not on_shared:
            return incomparable("it has other places, stays or inputs")
    if champion.card.train_rows != card.train_rows and champion.card.trained_until >= validation_from:
        return incomparable("it may have trained on the new validation rows")
    new, old = on_shared or (score(challenger), score(champion))
    scores = f"validation score {new:.4f} for version {version}, {old:.4f} for version {incumbent}"
    scores += ", on the regions that both have" * bool(on_shared)
    return promote(scores) if new >= old else f"Version {incumbent} stays the champion: {scores}."
