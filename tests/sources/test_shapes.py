import json
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import pytest
import shapely
from pyproj import CRS

from mobility import MobilityError
from mobility.sources.files import list_shapes
from mobility.sources.settings import InputSettings
from mobility.sources.shapes import read_boundary, read_roads, read_zones, reproject

LINES = np.array(
    [shapely.LineString([(8.54, 47.37), (8.55, 47.38)]), shapely.LineString([(8.55, 47.38), (8.56, 47.37)])]
)
CLASSES = ["residential", "footway"]
OSM = """<?xml version="1.0"?><osm version="0.6">
<node id="1" lat="47.37" lon="8.54"/><node id="2" lat="47.38" lon="8.55"/><node id="3" lat="47.37" lon="8.56"/>
<way id="1"><nd ref="1"/><nd ref="2"/><tag k="highway" v="residential"/></way>
<way id="2"><nd ref="2"/><nd ref="3"/><tag k="highway" v="footway"/></way></osm>"""


def roads(path):
    return read_roads(list_shapes(str(path)), InputSettings(fixes="unused"))


def write(path, crs):
    table = pa.table({"HIGHWAY": CLASSES, "geometry": shapely.to_wkb(reproject(LINES, "EPSG:4326", crs))})
    if path.suffix == ".osm":
        path.write_text(OSM)
    elif path.suffix == ".parquet":
        geo = {
            "primary_column": "geometry",
            "columns": {"geometry": {"encoding": "WKB", "crs": CRS(crs).to_json_dict()}},
        }
        pq.write_table(table.replace_schema_metadata({"geo": json.dumps(geo)}), path)
    else:
        pyogrio.write_arrow(table, path, geometry_name="geometry", geometry_type="LineString", crs=crs)
    return path


@pytest.mark.parametrize(
    ("suffix", "crs"),
    [
        (".osm", "EPSG:4326"),
        (".geojson", "EPSG:4326"),
        (".parquet", "EPSG:3857"),
        (".shp", "EPSG:2056"),
        (".gpkg", "EPSG:32632"),
    ],
)
def test_every_format_gives_the_drivable_lines_in_degrees(tmp_path, suffix, crs):
    lines, counts = roads(write(tmp_path / f"roads{suffix}", crs))
    assert shapely.equals_exact(lines, LINES[:1], 1e-7).tolist() == [True]
    assert (counts[None], counts["not a drivable road"]) == (1, 1)


def test_metres_without_a_coordinate_system_are_refused(tmp_path):
    write(tmp_path / "roads.shp", "EPSG:2056")
    (tmp_path / "roads.prj").unlink()
    with pytest.raises(MobilityError, match=r"\.prj"):
        roads(tmp_path / "roads.shp")


def test_osm_pbf_ways_are_assembled(shared_data):
    lines, _ = roads(shared_data / "formats" / "Helsinki.osm.pbf")
    assert len(lines) > 500
    assert shapely.box(24.9, 60.1, 25.0, 60.2).contains(shapely.multilinestrings(lines))


def test_beijing_is_the_same_as_osm_and_as_geojson(shared_data):
    osm, geojson = (roads(shared_data / "geolife" / f"beijing_roads_2012.{suffix}")[0] for suffix in ("osm", "geojson"))
    assert shapely.length(osm).sum() == pytest.approx(shapely.length(geojson).sum(), rel=1e-4)


BOXES = [shapely.box(x, 47, x + 0.1, 47.1) for x in (8.0, 8.1, 8.2)]


def zones(path, **columns):
    return read_zones(list_shapes(str(path)), InputSettings(fixes="unused", columns=columns))


def write_zones(path, attributes, **options):
    table = pa.table({**attributes, "geometry": shapely.to_wkb(BOXES)})
    pyogrio.write_arrow(table, path, geometry_name="geometry", geometry_type="Polygon", crs="EPSG:4326", **options)
    return path


@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".geojson"])
@pytest.mark.parametrize(
    ("attributes", "ids"),
    [
        ({"OBJECTID": [1, 2, 3], "TAZ_ID": [7.0, 5.0, 9.0], "name": list("abc"), "people": [4, 5, 6]}, "759"),
        ({"LocationID": [1, 1, 3], "OBJECTID": [1, 2, 3]}, "123"),
        ({"name": list("abc"), "area": [0.5, 0.6, 0.7]}, "abc"),
    ],
)
def test_zones_keep_the_user_s_ids(tmp_path, suffix, attributes, ids):
    assert zones(write_zones(tmp_path / f"a{suffix}", attributes))["place_id"].to_pylist() == list(ids)


@pytest.mark.parametrize(
    ("name", "options"), [("a.gpkg", {"FID": "taz"}), ("a.geojson", {"ID_FIELD": "taz"})], ids=["key", "feature id"]
)
def test_ids_that_the_format_keeps_apart_are_found(tmp_path, name, options):
    path = write_zones(tmp_path / name, {"taz": [5, 7, 9], "name": list("abc")}, layer_options=options)
    assert zones(path)["place_id"].to_pylist() == list("579")


@pytest.mark.parametrize(
    "attributes",
    [{"taz": [7, 5, 9], "people": [4, 5, 6]}, {"TAZ_ID": [7, 5, 9], "code": [4, 5, 6]}, {"LocationID": [1, 2, 2]}],
)
def test_doubtful_zone_ids_are_asked_for(tmp_path, attributes):
    path, (name, ids) = write_zones(tmp_path / "a.gpkg", attributes), next(iter(attributes.items()))
    with pytest.raises(MobilityError, match=rf"{name}.*input\.columns\.zone_id"):
        zones(path)
    assert zones(path, zone_id=name)["place_id"].to_pylist() == list(dict.fromkeys(map(str, ids)))
    assert read_boundary(list_shapes(str(path))).area == pytest.approx(0.03)


def test_tlc_s_zones_have_the_ids_that_its_trips_use(shared_data):
    assert zones(shared_data / "nyc/taxi_zones")["place_id"].to_pylist() == [str(n) for n in range(1, 264)]


@pytest.mark.parametrize("folder", ["plain", "ws [2024]", "run #2", "what?", "a%20b", "a|b", "a!b"])
def test_a_layer_is_the_only_one_of_its_kind_or_is_named(tmp_path, folder):
    path = write(tmp_path / "city.gpkg", "EPSG:4326")
    write_zones(path, {"id": list("abc")}, layer="wards")
    write_zones(path, {"id": list("xyz")}, layer="taz")
    (tmp_path / folder).mkdir()
    path = path.rename(tmp_path / folder / path.name)
    assert len(roads(path)[0]) == 1
    with pytest.raises(MobilityError, match=r"wards, taz.*\|layername="):
        zones(path)
    assert zones(f"{path}|layername=taz")["place_id"].to_pylist() == list("xyz")


def test_a_curved_polygon_is_read(tmp_path):
    circle = struct.pack("<BIIBII6d", 1, 10, 1, 1, 8, 3, 8, 47, 8.2, 47, 8, 47)  # a CurvePolygon of one CircularString
    table = pa.table({"id": ["a"], "geometry": [circle]})
    pyogrio.write_arrow(table, tmp_path / "a.gpkg", geometry_name="geometry", geometry_type="Unknown", crs="EPSG:4326")
    assert shapely.from_wkb(zones(tmp_path / "a.gpkg")["geometry"][0].as_py()).area == pytest.approx(0.0314, rel=0.01)


@pytest.mark.parametrize("spell", [list, str], ids=["list", "text"])
def test_a_road_of_several_classes_is_drivable_if_one_is(tmp_path, spell):
    classes = [spell(["footway", "residential"]), spell(["footway", "steps"])]
    features = [
        {"type": "Feature", "properties": {"highway": one}, "geometry": line.__geo_interface__}
        for one, line in zip(classes, LINES, strict=True)
    ]
    (tmp_path / "a.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    assert roads(tmp_path / "a.geojson")[0].tolist() == [LINES[0]]
