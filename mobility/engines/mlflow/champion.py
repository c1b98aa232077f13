"""Decides whether a new version takes the champion alias."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from ...core.tables import Tables
from ...core.task import Predictor, Task
from ...errors import MobilityError
from ...serving.stored import BEFORE_REFIT
from .registry import OWN_FOLDER, PROMOTED, Registry, UnknownModelError, load_served, loading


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
    registry: Registry, task: Task, version: str, folder: Path, tables: Tables, doubts: str
) -> tuple[str, str]:
    """Move the alias only if `version` does at least as well on its own validation targets, and nothing is in doubt.

    Returns the outcome, and a sentence about it.
    """
    incumbent = registry.champion()
    if incumbent is None:
        registry.set_champion(version)
        return PROMOTED, f"Version {version} is the champion."
    stays = f"Version {incumbent} stays the champion"

    def promote(reason: str) -> tuple[str, str]:
        if registry.replace_champion(incumbent, version):
            return PROMOTED, f"Version {version} is the new champion: {reason}."
        return "pinned", f"Version {registry.champion()} stays the champion, since it was chosen meanwhile."

    if registry.is_pinned():
        return "pinned", f"{stays}, since it is pinned."
    try:
        champion = _load_champion(registry)
    except UnknownModelError:
        outcome, reason = _incomparable("another program or a later release made it")
    except MobilityError as error:
        return promote(f"version {incumbent} no longer loads ({error})")
    else:
        outcome, reason = _compare(
            task, tables, {version: _as_validated(task.predictor(folder), folder), incumbent: champion}
        )
    if doubts:
        return "held back", f"{stays}, and version {version} is held back: {doubts}. For your decision: {reason}."
    return promote(reason) if outcome == PROMOTED else (outcome, f"{stays}: {reason}.")


def _compare(task: Task, tables: Tables, by_version: dict[str, Any]) -> tuple[str, str]:
    (challenger, champion), on_shared = by_version.values(), None
    card, validation_from = challenger.card, tables.facts(task.split_table)["validation_from"]

    def score(predictor: Predictor) -> float:
        sums, counts = zip(*map(predictor.score_validation, task.training.validation_rows(tables)), strict=True)
        return sum(sums) / sum(counts)

    if not card.is_comparable(champion.card):
        if task.compares_on_shared and champion.card.task == card.task:
            on_shared = task.module("comparison").scores_on_shared(tables, challenger, champion)
        if not on_shared:
            return _incomparable("it has other places, stays or inputs")
    if champion.card.train_rows != card.train_rows and champion.card.trained_until >= validation_from:
        return _incomparable("it may have trained on the new validation rows")
    new, old = scores = on_shared or (score(challenger), score(champion))
    both = ", ".join(f"{each:.4f} for version {version}" for version, each in zip(by_version, scores, strict=True))
    reason = f"validation score {both}" + ", on the regions that both have" * bool(on_shared)
    return PROMOTED if new >= old else "lost", reason


def _incomparable(obstacle: str) -> tuple[str, str]:
    return "not comparable", f"{obstacle}, so the two cannot be compared"
