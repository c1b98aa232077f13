"""Which kind of stays a model or a workspace has: the config's `clean` and `stays`, as far as they are known."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..core.schemas import STAYS

if TYPE_CHECKING:
    from ..core.tables import Tables

Rules = dict[str, dict[str, Any]]
_KEYS = ("clean", "stays")
# Format 1 had this method alone, and recorded no thresholds.
FORMAT_1: Rules = {"stays": {"method": "paper"}}


def rules_of(tables: Tables) -> Rules | None:
    """None unless the tables were prepared from fixes."""
    if not (settings := tables.manifest.settings):
        return FORMAT_1 if tables.has(STAYS.name) else None
    return {key: settings[key] for key in _KEYS} if settings["input"]["fixes"] else None


def completed(rules: Rules | None, config: dict[str, Any]) -> Rules:
    """A config's settings stand in for those that are not known."""
    return {key: {**config.get(key, {}), **(rules or FORMAT_1).get(key, {})} for key in _KEYS}


def are_alike(one: Rules | None, other: Rules | None) -> bool:
    return completed(one, other or FORMAT_1) == completed(other, one or FORMAT_1)
