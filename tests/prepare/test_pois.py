import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely

from mobility import MobilityError
from mobility.core.geometry import distance_m
from mobility.prepare.region_pois import snap_to_lattice
from mobility.prepare.spatial import nearby_pois
from mobility.sources.files import list_pois
from mobility.sources.pois import read_pois
from mobility.sources.settings import InputSettings
from mobility.sources.synthetic.city import ZONES, City, to_lon_lat

POIS = pd.DataFrame({"lon": [8.54, 8.55], "lat": [47.37, 47.38], "category": ["Bar", "Café"], "visits": [3.0, 5.0]})


def read(path, **columns):
    pois, counts = read_pois(list_pois(str(path)), InputSettings(trips="unused", columns=columns), "Europe/Zurich")
    return pois.to_pandas().to_numpy().tolist(), counts


def write_geojson(pois, path):
    shapes = shapely.points(pois["lon"], pois["lat"])
    features = [
        {"type": "Feature", "properties": properties, "geometry": shape.__geo_interface__}
        for shape, properties in zip(shapes, pois.drop(columns=["lon", "lat"]).to_dict("records"), strict=True)
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def write_geoparquet(pois, path):
    table = pa.table(
        pois.assign(geometry=shapely.to_wkb(shapely.points(pois["lon"], pois["lat"]))).drop(columns=["lon", "lat"])
    )
    pq.write_table(table.replace_schema_metadata({"geo": '{"primary_column": "geometry"}'}), path)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.csv", pd.DataFrame.to_csv),
        ("a.parquet", pd.DataFrame.to_parquet),
        ("a.geojson", write_geojson),
        ("geo.parquet", write_geoparquet),
    ],
)
def test_every_format_gives_the_same_pois_weighted_only_when_asked(tmp_path, name, write):
    write(POIS, tmp_path / name)
    assert read(tmp_path / name, poi_weight="visits")[0] == POIS.to_numpy().tolist()
    assert read(tmp_path / name)[0] == POIS.assign(visits=1).to_numpy().tolist()


def test_osm_gives_nodes_and_buildings_but_no_street_furniture(tmp_path):
    corners = "".join(
        f'<node id="{n}" lon="{8.6 + n % 2 / 1000}" lat="{47.4 + n // 2 % 2 / 1000}"/>' for n in range(4, 8)
    )
    (tmp_path / "a.osm").write_text(
        '<?xml version="1.0"?><osm version="0.6">'
        '<node id="1" lon="8.5" lat="47.3"><tag k="amenity" v="fast_food"/></node>'
        '<node id="2" lon="8.5" lat="47.3"><tag k="amenity" v="bench"/></node>'
        f'<node id="3" lon="8.5" lat="47.3"><tag k="railway" v="switch"/></node>{corners}'
        '<way id="1"><nd ref="4"/><nd ref="5"/><nd ref="7"/><nd ref="6"/><nd ref="4"/>'
        '<tag k="building" v="yes"/><tag k="shop" v="bakery"/></way></osm>'
    )
    assert read(tmp_path / "a.osm")[0] == [
        [8.5, 47.3, "fast food", 1],
        [pytest.approx(8.6005), pytest.approx(47.4005), "bakery shop", 1],
    ]


def test_unusable_pois_are_counted_by_reason(tmp_path):
    (tmp_path / "a.csv").write_text(
        "lon,lat,category,poi_weight\n8.5,47.3,Bar,1\n8.5,47.3,,1\n0,0,Bar,1\n8.5,47.3,Bar,-2\n"
    )
    assert read(tmp_path / "a.csv")[1] == {
        None: 1,
        "missing category": 1,
        "at (0, 0)": 1,
        "no positive weight": 1,
    }


def test_a_weight_that_may_be_in_thousands_is_not_guessed(tmp_path):
    (tmp_path / "a.csv").write_text('lon,lat,category,poi_weight\n8.5,47.3,Bar,"1,500"\n')
    with pytest.raises(MobilityError, match="'1,500', whose comma"):
        read(tmp_path / "a.csv")


def test_a_map_without_categories_is_refused_with_the_fix(tmp_path):
    write_geojson(POIS.drop(columns="category"), tmp_path / "a.geojson")
    with pytest.raises(MobilityError, match=r"properties are fid, visits.*poi_category"):
        read(tmp_path / "a.geojson")


def test_the_radius_is_in_metres_far_from_the_equator(engine):
    # 83 m, 195 m and 206 m to the east.
    pois = pa.table(
        {
            "lon": [10.0015, 10.0035, 10.0037],
            "lat": [60.0] * 3,
            "category": ["Bar", "Bar", "Gym"],
            "weight": [1.0, 2.0, 4.0],
        }
    )
    points = pa.table({"id": ["a", "b", "c"], "lon": [10.0, 11.0, None], "lat": [60.0, 60.0, None], "n": [1, 1, 1]})
    found = nearby_pois(engine, engine.from_arrow(points), pois, 200, "id", ["n"])
    assert [tuple(row) for row in found.collect()] == [("a", "Bar", 3)]


def test_the_lattice_agrees_with_looking_around_every_point(engine):
    pois = City().pois().assign(weight=1.0)
    lon, lat = to_lon_lat(ZONES["nightlife"].draw(20_000, np.random.default_rng(0)))
    near = distance_m(lon[:, None], lat[:, None], pois["lon"].to_numpy(), pois["lat"].to_numpy()) <= 200
    exact = pd.Series(near.sum(axis=0)).groupby(pois["category"]).sum()
    ones = np.ones(len(lon), int)
    points = engine.from_arrow(
        pa.table({"region_id": ["r"] * len(lon), "lon": lon, "lat": lat, "departures": ones, "arrivals": ones})
    )
    lattice = snap_to_lattice(points, 20)
    every, found = (
        nearby_pois(engine, rows, pa.table(pois), 200, "region_id", ["arrivals"])
        .toPandas()
        .set_index("category")["arrivals"]
        for rows in (points, lattice)
    )
    assert every.to_dict() == pytest.approx(exact[exact > 0].to_dict(), rel=1e-5)
    assert lattice.count() < 2000
    assert found.to_dict() == pytest.approx(exact[exact > 0].to_dict(), rel=0.01)
