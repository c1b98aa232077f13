"""Regions that are not cells, from files to answers."""

import json

import numpy as np
import pandas as pd
import pytest
import shapely

import mobility
from mobility import MobilityError

STARTS = pd.date_range("2024-05-06", periods=200, freq="17min")
WEST, EAST = (8.535, 47.375), (8.545, 47.375)


def open_project(folder, **inputs):
    config = {"name": "test", "timezone": "Europe/Zurich", "workspace": folder / "work"}
    return mobility.open({**config, "input": {name: str(path) for name, path in inputs.items()}})


@pytest.fixture(scope="module")
def zoned(spark, tmp_path_factory):
    """Two zones that share a border, with one file of zone ids and one of coordinates."""
    folder = tmp_path_factory.mktemp("zoned")
    zones = {
        ("07", "West"): shapely.box(8.53, 47.37, 8.54, 47.38),
        ("7", "East"): shapely.box(8.54, 47.37, 8.55, 47.38),
    }
    features = [
        {
            "type": "Feature",
            "properties": {"LocationID": zone, "zone": name},
            "geometry": shape.__geo_interface__,
        }
        for (zone, name), shape in zones.items()
    ]
    (folder / "zones.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    (folder / "pois.csv").write_text("lon,lat,category\n8.532,47.372,Bar\n8.548,47.378,Office\n")
    (folder / "trips").mkdir()
    by_id = pd.DataFrame(
        {"pickup_datetime": STARTS, "PULocationID": ["07", "7"] * 100, "DOLocationID": ["7", "07"] * 100}
    )
    by_id.loc[0, "DOLocationID"] = "264"
    by_id.to_csv(folder / "trips" / "ids.csv", index=False)
    origins = [WEST, WEST, (8.54, 47.375), (8.56, 47.375)]
    located = pd.DataFrame([(STARTS[5], *origin, *EAST) for origin in origins])
    located.to_csv(
        folder / "trips" / "located.csv",
        index=False,
        header=["start", "start_lon", "start_lat", "end_lon", "end_lat"],
    )
    project = open_project(folder, trips=folder / "trips", zones=folder / "zones.geojson", pois=folder / "pois.csv")
    project.prepare()
    return project


def test_the_join_keeps_each_trip_once_on_a_point_a_border_or_outside(zoned):
    located = zoned.table("trips").dropna(subset="origin_lon").sort_values("origin_lon")
    assert [place[:3] for place in located["origin_id"]] == ["07", "07", "07", "h3:"]
    assert zoned.table("flows").groupby("origin_id")["trips"].sum().to_dict() == {
        "07": 102,
        "7": 100,
        "other": 1,
    }


def test_a_zone_that_the_map_lacks_is_counted(zoned):
    assert zoned.table("quality").dropna().set_index("reason")["rows"].to_dict() == {"unknown zone": 1}


def test_trips_without_coordinates_see_the_pois_all_over_their_zone(zoned):
    mixtures = zoned.table("region_pois").query("end == 'destination'")
    assert mixtures[["region_id", "category", "share"]].to_numpy().tolist() == [
        ["07", "Bar", 1],
        ["7", "Office", 1],
    ]


def test_zones_are_served_by_id_or_position_with_their_names(zoned, train_on):
    rows = {
        "origin_zone": ["07", "7", None, "264"],
        "origin_lon": [None, None, WEST[0], None],
        "origin_lat": [None, None, WEST[1], None],
    }
    answers = train_on(zoned, "flow").predictor().predict(pd.DataFrame(rows).assign(started_at=STARTS[0]), top=1)
    assert answers["name"][:3].tolist() == ["East", "West", "East"]
    assert answers["origin_region_id"].tolist() == ["07", "7", "07", None]


def test_zone_ids_without_a_map_are_refused_by_file_with_the_fix(zoned, tmp_path):
    with pytest.raises(MobilityError, match=r"ids\.csv has zone ids \(PULocationID\).*input\.zones"):
        open_project(tmp_path, trips=zoned.config.input.trips).prepare()


@pytest.fixture(scope="module")
def bikes(spark, tmp_path_factory):
    """Rides from the pier come back to it, those from the hill go to it, and the depot has no position."""
    folder = tmp_path_factory.mktemp("bikes")
    pier, hill, depot = ("1.10", "Pier", *WEST), ("1.1", "Hill", *EAST), ("9", "Depot", None, None)
    rides = [(*pier, *pier), (*hill, *pier), (*pier, *pier), (*depot, *hill)] * 50
    columns = [f"{end}_{name}" for end in ("start", "end") for name in ("station_id", "station_name", "lng", "lat")]
    rides = pd.DataFrame(rides, columns=columns).assign(started_at=STARTS, ended_at=STARTS + pd.Timedelta("20min"))
    rides.loc[0, ["end_station_id", "end_station_name"]] = None
    rides.loc[1, "start_lng"] = 8.6
    rides.to_csv(folder / "rides.csv", index=False)
    project = open_project(folder, trips=folder / "rides.csv")
    project.prepare()
    return project


def test_stations_are_regions_at_their_usual_position_and_round_trips_are_kept(bikes):
    regions = bikes.table("regions").fillna(0)
    assert regions[["region_id", "name", "lon"]].to_numpy().tolist() == [
        ["1.1", "Hill", EAST[0]],
        ["1.10", "Pier", WEST[0]],
        ["9", "Depot", 0],
    ]
    assert bikes.table("quality").dropna().set_index("reason")["rows"].to_dict() == {"missing station": 1}
    assert bikes.table("flows").query("origin_id == destination_id")["trips"].sum() == 99


@pytest.mark.parametrize("name", ["flow", "tprm", "counts"])
def test_stations_are_served_by_name_without_pois(bikes, train_on, name):
    run = train_on(bikes, name, **({"epochs": 30} if name == "tprm" else {}))
    answers = run.predictor().predict(pd.DataFrame({"started_at": STARTS[0], "origin_name": ["Pier", "Depot"]}), top=1)
    assert answers["name"].tolist() == ["Pier", "Hill"]
    assert run.table("functions")["category"].isna().all()
    assert np.isfinite(run.table("region_functions")["share"]).all()


def test_a_stations_own_coordinates_get_its_rate_and_others_none(bikes, train_on):
    predictor = train_on(bikes, "counts").predictor()
    positions = pd.DataFrame({"started_at": STARTS[0], "origin_lon": [WEST[0], WEST[0] + 0.002], "origin_lat": WEST[1]})
    named = predictor.predict(pd.DataFrame({"started_at": [STARTS[0]], "origin_zone": "1.10"}), top=1)
    located = predictor.predict(positions, top=1)
    pd.testing.assert_frame_equal(located[:1], named)
    assert located["trips_per_hour"].isna().tolist() == [False, True]
