"""The place scheme that a config asks for, and the stage that makes its polygons."""

import hashlib

from ..core.geometry import PlaceScheme
from ..core.workspace import fingerprint
from ..sources.files import signature
from ..sources.shapes import list_shapes, read_roads, read_zones
from .settings import SchemeRules
from .stage import Output, StageRunner


def make_scheme(run: StageRunner, method: str, rules: SchemeRules) -> tuple[PlaceScheme, dict[str, object]]:
    """For blocks, polygons, h3, grid or given: the scheme, and the facts that a trained model takes from it."""
    areas, inputs = None, run.settings.input
    location = {"blocks": inputs.roads, "polygons": inputs.zones}.get(method)
    if location:
        files = list_shapes(location)

        def zones() -> Output:
            return Output({"areas": read_zones(files, inputs)})

        def blocks() -> Output:
            roads, counts = read_roads(files, inputs)
            from .blocks import road_blocks

            return Output({"areas": road_blocks(run.spark, roads, rules)}, {"roads": counts})

        sizes = rules.min_block_m2, rules.min_block_width_m, rules.max_block_m2
        title, build = ("Road blocks", blocks) if method == "blocks" else ("Zones", zones)
        run.stage(title, ["areas"], [method, signature(files), inputs.columns, sizes], build)
        areas, method = run.tables.read("areas").sort_by("place_id"), "areas"
    scheme = PlaceScheme(method, rules.h3_resolution, rules.cell_degrees, areas)  # type: ignore[arg-type]
    outlines = hashlib.sha256(repr(areas and areas.to_pydict()).encode()).hexdigest()
    return scheme, {"places": scheme.rule(), "places_digest": fingerprint(scheme.rule(), outlines)}
