"""Where a project stands, for a person or a scheduler. Nothing here starts an engine or writes."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import to_json

from ..config import Config
from ..core.manifest import Manifest
from ..core.schemas import QUALITY
from ..core.tables import Tables
from ..core.workspace import Workspace
from ..engines.mlflow.registry import PROMOTED, PROMOTION, Registry
from ..errors import MobilityError
from ..prepare.runner import StageRunner
from ..tasks import TASKS
from . import reporting, training
from .champion import Champion
from .feed import feed_of
from .forgetting import still_to_erase

RAN, UP_TO_DATE, STALE = "ran", "up to date", "stale"


def status(
    config: Config, workspace: Workspace, registry: Registry | None, done: Mapping[str, bool] | None
) -> dict[str, Any]:
    """Plain JSON values. `done` has the stages that a command has just been through, and whether each ran.

    Only without it is the champion loaded and scored.
    """
    tables, task = Tables.at(workspace.tables), TASKS[config.task]
    timezone = tables.manifest.settings.get("timezone", config.timezone)
    if tables.manifest.settings and not tables.manifest.state:  # rows were being removed, so no table can be trusted
        tables = Tables(tables.root, Manifest())
    stages, problem = _stages(config, workspace, registry, done or {})
    champion = Champion.of(registry, timezone) if registry else None
    feed = feed_of(tables, timezone, champion.data_until if champion else None)
    trained = record.facts if registry and (record := tables.manifest.stages.get("Training")) else {}
    version, is_champion = trained.get("version"), champion and champion.version == trained.get("version")
    # The last training scored the champion that it found, which may have lost its place to it.
    scored = trained.get("champion_score") or {}
    is_replaced = champion and scored.get("version") != int(champion.version)
    score = scored if champion and not is_replaced and trained.get("tables") == tables.manifest.state else None
    if champion and not score and done is None and tables.manifest.state:
        score = champion.later_score(task, tables, feed.last_day)
    found = {
        "stages": stages,
        "problem": problem,
        "erasure": {"finished": not (left := still_to_erase(config, workspace)), "left": left},
        "quality": _quality(tables),
        "feed": {
            "ok": not feed.suspect,
            "suspect_days": [low.day for low in feed.suspect],
            "details": [low._asdict() for low in feed.suspect],
        },
        "data_until": feed.last_day,
        "champion": champion and int(champion.version),
        **{f"champion_{key}": getattr(champion, key, None) for key in ("trained_at", "age_days", "data_until")},
        "champion_score": score or None,
        "previous_champion_score": (is_replaced and scored) or None,
        "version": version and int(version),
        "promotion": PROMOTED if is_champion else trained.get(PROMOTION),
        "metrics": trained.get("metrics"),
    }
    return json.loads(to_json(found, inf_nan_mode="null"))


def _stages(
    config: Config, workspace: Workspace, registry: Registry | None, done: Mapping[str, bool]
) -> tuple[dict[str, str], str | None]:
    """And what would stop `prepare`, such as files that have gone."""
    declared, problem = TASKS[config.task].stages(config), None
    stale = [stage.title for stage in declared if stage.title not in done]
    try:
        stale = stale and StageRunner(declared, config, workspace).stale()
    except MobilityError as error:
        problem = str(error)
    checks: dict[str, Callable[[], object]] = {}
    if registry:
        checks["Training"] = lambda: training.is_current(config, workspace, registry)
    checks["Report"] = lambda: reporting.is_current(config, workspace)
    for title, is_current in checks.items():
        with suppress(MobilityError):
            if title in done or (not stale and is_current()):
                continue
        stale.append(title)
    states = {title: STALE if title in stale else UP_TO_DATE for title in [*(each.title for each in declared), *checks]}
    return states | {title: RAN for title, ran in done.items() if ran}, problem


def _quality(tables: Tables) -> dict[str, Any]:
    """By input: the rows `read` and `kept`, and those `rejected` by reason."""
    account: dict[str, Any] = {}
    for row in tables.read(QUALITY.name).to_pylist() if tables.has(QUALITY.name) else []:
        counts = account.setdefault(row["source"], {"read": 0, "kept": 0, "rejected": {}})
        (counts["rejected"] if row["reason"] else counts)[row["reason"] or row["outcome"]] = row["rows"]
    return account
