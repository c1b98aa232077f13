import shutil

import geopandas as gpd
import pytest
import shapely

import mobility
from mobility import MobilityError
from mobility.cli.init import write_config
from mobility.config import load_config

FIXES = "who,time,lon,lat\nu,2024-01-13 09:00,116.4,39.9\n"


def test_the_written_config_is_the_one_that_made_the_tables(prepared, city, tmp_path, capfd):
    data = [str(city.parent / "data" / name) for name in ("synthetic_roads.geojson", "synthetic_fixes.parquet")]
    project = mobility.open(write_config(data, tmp_path / "my city.yaml", "Atlantic/Azores"))
    shutil.copytree(prepared.workspace.tables, project.workspace.tables)
    project.prepare()
    shown = capfd.readouterr().err
    assert "accuracy_m from 'accuracy_m'" in shown
    assert shown.count("up to date") == 5
    assert (project.config.name, project.config.model.name) == ("my-city", "habit")


def test_files_that_a_shell_listed_become_a_pattern_and_the_zone_is_found(tmp_path):
    for name in ("a: 1.csv", "a: 2.csv"):
        (tmp_path / name).write_text(FIXES)
    data = [*map(str, sorted(tmp_path.iterdir())), "input.columns.user_id=who"]
    config = load_config(write_config(data, tmp_path / "out.yaml", None))
    assert (config.timezone, config.input.fixes, config.input.columns) == (
        "Asia/Shanghai",
        str(tmp_path / "a: *.csv"),
        {"user_id": "who"},
    )
    with pytest.raises(MobilityError, match="exists already"):
        write_config(data, tmp_path / "out.yaml", None)


@pytest.mark.parametrize(
    ("names", "kinds", "timezone"),
    [
        (
            ["nyc/yellow_2015-12-01.parquet", "nyc/foursquare_venues.csv", "nyc/boroughs.geojson"],
            ["trips", "pois", "boundary"],
            "America/New_York",
        ),
        (["nyc/layouts/parquet", "nyc/taxi_zones"], ["trips", "zones"], "America/New_York"),
        (["geolife/plt/100", "geolife/beijing_roads_2012.osm"], ["fixes", "roads"], "Asia/Shanghai"),
        (["benchmarks/foursquare_nyc_visits.csv"], ["visits"], "America/New_York"),
        (["cabs"], ["pings"], "America/Los_Angeles"),
        (["studentlife/gps"], ["fixes"], "America/New_York"),
    ],
)
def test_the_public_data_is_recognised(shared_data, tmp_path, names, kinds, timezone):
    paths = [str(shared_data.resolve() / name) for name in names]
    config = load_config(write_config(paths, tmp_path / "out.yaml", None))
    assert [getattr(config.input, kind) for kind in kinds] == paths
    assert config.timezone == timezone


def test_folders_that_a_shell_listed_become_a_pattern(tmp_path):
    for person in ("ann", "bob"):
        for kind, text in {"gps": FIXES.replace("who", "provider"), "motion": "time,x,y,z\n2024-01-13,0,1,9"}.items():
            (tmp_path / person / kind).mkdir(parents=True)
            (tmp_path / person / kind / "1.csv").write_text(text)
    config = load_config(write_config(list(map(str, tmp_path.glob("*/gps"))), tmp_path / "out.yaml", None))
    assert config.input.fixes == str(tmp_path / "*/gps")


@pytest.mark.parametrize(
    ("text", "timezone", "header"),
    [
        ("Taxi ID;timestamp;lng;lat;is_occupied\n7;2024-01-13 09:00;116,41;39,91;true\n", None, None),
        ("B12,2024-01-13 09:00:00,116.41,39.91,1\n", None, ["vehicle_id", "time", "lon", "lat", "occupied"]),
        ("17 41.89 12.49 0 1705136400\n", "Europe/Rome", ["vehicle_id", "lat", "lon", "occupied", "time"]),
    ],
)
def test_pings_are_recognised_with_or_without_a_header(tmp_path, text, timezone, header):
    (path := tmp_path / "a.csv").write_text(text)
    config = load_config(write_config([str(path)], tmp_path / "out.yaml", timezone))
    assert (config.task, config.input.pings, config.input.header) == ("destination", str(path), header)


@pytest.mark.parametrize(
    "text",
    ["17 41.89 12.49 0 1705136400\n", "37.75 -122.39 35 0 1705136400\n", "37.75 -122.39 12 1705136400\n"],
    ids=["Rome or Ethiopia", "a speed or a vehicle", "no flag"],
)
def test_columns_without_names_are_not_guessed_where_they_could_be_others(tmp_path, text):
    (path := tmp_path / "a.csv").write_text(text)
    with pytest.raises(MobilityError, match=r"has no header.*input\.header"):
        write_config([str(path)], tmp_path / "out.yaml", None)


def test_check_ins_are_visits_and_never_pois(tmp_path, capfd):
    path = tmp_path / "a.csv"
    text = "userId,venueId,venueCategory,latitude,longitude,timezoneOffset,utcTimestamp\n"
    text += "1,v,Bar,40.75,-73.98,-300,Tue Mar 05 08:00:00 +0000 2024\n"
    path.write_text(text)
    assert load_config(write_config([str(path)], tmp_path / "out.yaml", None)).input.visits == str(path)
    assert "started_at is in UTC unless it is an epoch or has an offset; the first is 2024-03-05 03:00:00-05:00" in (
        capfd.readouterr().err
    )
    path.write_text(text.replace("utcTimestamp", "when"))
    with pytest.raises(MobilityError, match="no column for started_at"):
        write_config([str(path)], tmp_path / "other.yaml", None)


def test_geoparquet_points_of_people_are_fixes_and_lines_are_roads(tmp_path):
    shapes = {"fixes": shapely.Point(116.4, 39.9), "roads": shapely.LineString([(116.4, 39.9), (116.5, 39.9)])}
    for kind, shape in shapes.items():
        columns = {"uid": ["1"], "timestamp": ["2024-01-13 09:00"], "class": ["primary"]}
        gpd.GeoDataFrame(columns, geometry=[shape], crs=4326).to_parquet(tmp_path / f"{kind}.parquet")
    paths = [str(tmp_path / f"{kind}.parquet") for kind in shapes]
    inputs = load_config(write_config(paths, tmp_path / "out.yaml", None)).input
    assert [inputs.fixes, inputs.roads] == paths
