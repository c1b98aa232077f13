import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import pytest
import shapely
from pyproj import CRS

from mobility import MobilityError
from mobility.sources.settings import InputSettings
from mobility.sources.shapes import list_shapes, read_roads, reproject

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
