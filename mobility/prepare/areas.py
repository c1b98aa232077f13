"""The polygons that places or regions are, and the scheme that gives any position an id."""

import hashlib
from typing import Any

from ..core.geometry import PlaceScheme
from ..core.schemas import AREAS
from ..core.tables import Tables
from ..core.workspace import fingerprint
from .runner import Findings, StageRunner


def build(run: StageRunner) -> Findings:
    from ..sources.shapes import read_roads, read_zones
    from .blocks import road_blocks

    inputs = run.settings.input
    if "zones" in run.stage.files:
        run.write(AREAS, read_zones(run.files["zones"], inputs))
        return Findings()
    roads, counts = read_roads(run.files["roads"], inputs)
    run.write(AREAS, road_blocks(roads, run.settings.regions if inputs.trips else run.settings.places))
    return Findings({"roads": counts})


def scheme_of(tables: Tables, rule: dict[str, Any]) -> PlaceScheme:
    return PlaceScheme(**rule, areas=tables.read("areas").sort_by("place_id") if rule["method"] == "areas" else None)


def scheme_facts(scheme: PlaceScheme) -> dict[str, Any]:
    """What a trained model takes from it. Models with one digest can be compared."""
    outlines = hashlib.sha256(repr(scheme.areas and scheme.areas.to_pydict()).encode()).hexdigest()
    return {"places": scheme.rule(), "places_digest": fingerprint(scheme.rule(), outlines)}
