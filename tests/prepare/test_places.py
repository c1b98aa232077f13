import numpy as np
import pyarrow as pa
import pytest
import shapely

from mobility.core import schemas
from mobility.core.geometry import PlaceScheme
from mobility.engines.spark.engine import to_arrow
from mobility.prepare.blocks import merge_slivers, road_blocks, split_huge
from mobility.prepare.settings import SchemeRules
from mobility.prepare.spatial import assign_places
from mobility.sources.files import list_shapes
from mobility.sources.settings import InputSettings
from mobility.sources.shapes import read_roads

SQUARES = [shapely.box(8.55, 47.37, 8.56, 47.38).wkb, shapely.box(8.54, 47.37, 8.55, 47.38).wkb]
AREAS = pa.table([["b", "a"], [None, "West"], SQUARES], schema=schemas.AREAS.schema)


def by_engine(engine, scheme, lon, lat):
    rows = engine.from_arrow(pa.table({"row": np.arange(len(lon)), "lon": lon, "lat": lat}))
    return to_arrow(assign_places(engine, rows, scheme, {"place_id": ""})).sort_by("row")["place_id"].to_pylist()


def test_a_spatial_join_neither_drops_nor_doubles_a_row(engine):
    twice, border, outside = 8.555, 8.55, 9.0
    ids = by_engine(engine, PlaceScheme("areas", 9, 0.002, AREAS), [twice, twice, border, outside], [47.375] * 4)
    assert [place.split(":")[0] for place in ids] == ["b", "b", "a", "h3"]


@pytest.mark.parametrize("method", ["h3", "grid", "areas"])
def test_the_served_scheme_assigns_places_as_the_engine_does(engine, prepared, method):
    areas = prepared.tables.read("areas")
    scheme = PlaceScheme(method, 9, 0.002, areas if method == "areas" else None)
    corners = shapely.get_coordinates(shapely.from_wkb(areas["geometry"].to_pylist()))
    scattered = np.random.default_rng(0).uniform([-30.05, 37.96], [-29.95, 38.04], (3000, 2))
    lon, lat = np.concatenate([corners, scattered, scattered.round(3)]).T.copy()
    ids = scheme.assign(lon, lat)
    assert ids.tolist() == by_engine(engine, scheme, lon, lat)
    distinct = np.unique(ids)
    homes = scheme.assign(*scheme.centres(distinct))
    # A cell at the network's edge may have its centre in a block.
    assert all(
        home == place or place.startswith("h3") != home.startswith("h3")
        for home, place in zip(homes, distinct, strict=True)
    )


def test_the_citys_blocks_are_its_grid_with_the_slivers_merged(prepared):
    blocks = shapely.from_wkb(prepared.tables.read("areas")["geometry"].to_pylist())
    assert len(blocks) == 20 * 20
    assert shapely.area(blocks).sum() == pytest.approx(shapely.union_all(blocks).area)


def test_blocks_do_not_depend_on_the_order_of_roads(prepared, city):
    roads, _ = read_roads(list_shapes(str(city.parent / "data/synthetic_roads.geojson")), InputSettings(fixes="unused"))
    again = road_blocks(roads[::-1], SchemeRules())
    assert again.sort_by("place_id") == prepared.tables.read("areas").sort_by("place_id")


def test_a_thin_strip_joins_the_neighbour_with_the_longer_border():
    strip = shapely.Polygon([(0, 0), (20, 0), (20, 300), (20, 1000), (0, 1000)])
    faces = np.array([shapely.box(-200, 0, 0, 1000), strip, shapely.box(20, 0, 220, 300)])
    assert sorted(block.area for block in merge_slivers(faces, SchemeRules())) == [200 * 300, 220 * 1000]


def test_a_huge_face_is_cut_into_pieces_that_cover_it():
    face = shapely.Point(0, 0).buffer(3000).difference(shapely.box(-500, -500, 4000, 500))
    areas = shapely.area(split_huge(face, 3.5e6))
    assert areas.max() <= 3.5e6
    assert areas.sum() == pytest.approx(face.area)
