"""The polygons that places or regions are, and the scheme that gives any position an id."""

import hashlib
from typing import Any

from ..core.geometry import PlaceScheme
from ..core.schemas import AREAS
from ..core.tables import Tables
from ..core.workspace import fingerprint
from .runner import Findings, StageRunner
from .settings import PlaceRules, RegionRules


def build(run: StageRunner) -> Findings:
    from ..sources.shapes import read_roads, read_zones
    from .blocks import road_blocks

    inputs = run.settings.input
    if "zones" in run.stage.files:
        run.write(AREAS, read_zones(run.files["zones"], inputs))
        return Findings()
    roads, counts = read_roads(run.files["roads"], inputs)
    run.write(AREAS, road_blocks(roads, _rules_of(run)))
    return Findings({"roads": counts})


def _rules_of(run: StageRunner) -> PlaceRules | RegionRules:
    """Those that the running stage is set by."""
    is_for_regions = any(key.startswith("regions.") for key in run.stage.settings)
    return run.settings.regions if is_for_regions else run.settings.places


def scheme_for(run: StageRunner, own_ids: bool) -> PlaceScheme:
    """The scheme by which the running stage places stays, visits, or the trips between them."""
    rules = _rules_of(run)
    cells = rules.method if rules.method != "auto" else "grid" if isinstance(rules, RegionRules) else "h3"
    return scheme_of(run.tables, rules.rule("given" if own_ids else "areas" if AREAS in run.stage.reads else cells))


def scheme_of(tables: Tables, rule: dict[str, Any]) -> PlaceScheme:
    return PlaceScheme(**rule, areas=tables.read("areas").sort_by("place_id") if rule["method"] == "areas" else None)


def scheme_facts(scheme: PlaceScheme) -> dict[str, Any]:
    """What a trained model takes from it. Models with one digest can be compared."""
    outlines = hashlib.sha256(repr(scheme.areas and scheme.areas.to_pydict()).encode()).hexdigest()
    return {"places": scheme.rule(), "places_digest": fingerprint(scheme.rule(), outlines)}
