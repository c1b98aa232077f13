"""Decides whether a new version takes the champion alias."""

from pathlib import Path

from ...core.tables import Tables
from ...core.task import Predictor, Task
from ...serving.stored import Card
from .registry import Registry


def promote_if_better(
    registry: Registry, task: Task, version: str, folder: Path, tables: Tables, config_path: str
) -> str:
    """Move the alias only if `version` does at least as well on its own validation targets. Says what happened."""
    incumbent = registry.champion()
    if incumbent is None:
        registry.set_champion(version)
        return f"Version {version} is the champion."
    switch = f"To switch, run: mobility promote {config_path} {version}"
    if registry.is_pinned():
        return f"Version {incumbent.version} stays the champion, since it is pinned. {switch}"
    card, champion = Card.load(folder), registry.load().get_raw_model()
    validation_from = tables.facts(task.prepared[0])["validation_from"]
    obstacle = None
    if (champion.card.task, champion.card.question) != (card.task, card.question):
        obstacle = "it has other places or other inputs"
    elif champion.card.train_rows != card.train_rows and champion.card.trained_until >= validation_from:
        obstacle = "it may have trained on the new validation rows"
    if obstacle:
        return f"Version {incumbent.version} stays the champion: {obstacle}, so the two cannot be compared. {switch}"

    def score(predictor: Predictor) -> float:
        sums, counts = zip(*map(predictor.score_validation, task.training.validation_rows(tables)), strict=True)
        return sum(sums) / sum(counts)

    new, old = score(task.predictor(folder)), score(champion)
    scores = f"validation score {new:.4f} for version {version}, {old:.4f} for version {incumbent.version}"
    if new >= old:
        registry.set_champion(version)
        return f"Version {version} is the new champion: {scores}."
    return f"Version {incumbent.version} stays the champion: {scores}."
