"""What maps are given to draw."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import shapely

from mobility.report import maps
from mobility.report.ground import Ground
from mobility.sources.settings import InputSettings


def places(lon, lat, **columns):
    return pd.DataFrame({"lon": lon, "lat": lat, "name": None, "label": "", "geometry": None} | columns).rename(str)


def test_a_legend_s_ranges_hold_the_values_of_their_classes():
    values = np.array([3, 9, 10, 55, 700, 12_345])
    picture = maps.shaded(values, "Trips")
    for value, at in zip(values, picture["classes"][0], strict=True):
        edges = [int(edge) for edge in picture["legend"][at]["label"].replace(",", "").split(" to ")]
        assert edges[0] <= value <= edges[-1]
    assert [entry["label"] for entry in maps.shaded([7, 7], "Trips")["legend"]] == ["7"]


def test_the_first_view_holds_outlying_stations_but_not_another_city():
    lon = np.concatenate([np.linspace(0, 0.02, 52), np.linspace(0.03, 0.06, 9), [5]])
    data = maps.Places("region", places(lon, 0.0), {"trips": [1000] * 52 + [30] * 10}, np.array([], object)).data()
    assert [data["frame"][0] <= x <= data["frame"][2] for x, _ in data["centres"]] == [True] * 61 + [False]


def test_an_outline_keeps_its_hole():
    ring = shapely.box(0, 0, 0.03, 0.03).difference(shapely.box(0.01, 0.01, 0.02, 0.02))
    rows = places([0.0, 1.0], 0.0, geometry=[ring.wkb, None])
    ((rings,), dot) = maps.Places("region", rows, {"trips": [1, 1]}, np.array([], object)).data()["outlines"]
    outer, inner = (np.reshape(steps, (-1, 2)).cumsum(axis=0) for steps in rings)
    assert dot == []
    assert shapely.Polygon(outer, [inner]).hausdorff_distance(maps.projected(ring)) < 1


def test_a_place_with_no_name_is_called_after_what_is_near_it(tmp_path):
    line = {"type": "LineString", "coordinates": [[0, -0.01], [0, 0.01]]}
    road = {"type": "Feature", "properties": {"name": "High St", "highway": "primary"}, "geometry": line}
    (tmp_path / "roads.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": [road]}))
    given = InputSettings(trips="unused", roads=str(tmp_path / "roads.geojson"))
    ground = Ground(SimpleNamespace(input=given, tables=SimpleNamespace(has=lambda name: False)))
    rows = places([0.001, 0.1, 0.101, 0.201, 0.3, np.nan], 0.0, name=[None, "Pier", None, None, "Pier", None])
    assert ground.labels(rows, "region_pois").tolist() == [
        *("Near High St", "Pier", "Near Pier", "11.1 km E of the centre", "Pier (2)", "5")
    ]
