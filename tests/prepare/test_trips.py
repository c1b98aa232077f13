import json
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import shapely

import mobility
from mobility import MobilityError
from mobility.core.splits import SplitSettings
from mobility.prepare.boundary import Boundary
from mobility.prepare.trip_filter import TripFilter
from mobility.prepare.trip_periods import split_trips, watched_quarters, with_periods
from mobility.prepare.trip_settings import TripRules
from mobility.serving.requests import FrameRequest
from mobility.sources.layouts import TRIPS
from mobility.sources.synthetic.city import TIMEZONE, City
from mobility.sources.synthetic.trips import simulate_trips
from mobility.sources.times import Clock

ZONE = "America/New_York"
A, B = (-73.985, 40.755), (-73.975, 40.765)  # 1.4 km apart
COLUMNS = ["started_at", "finished_at", "origin_lon", "origin_lat", "destination_lon", "destination_lat"]


def screened(*rows, boundary=None, columns=COLUMNS):
    trips = FrameRequest(pd.DataFrame(rows, columns=columns), Clock(ZONE)).typed(TRIPS)
    kept, reasons, _ = TripFilter(TripRules(), ZONE, False, boundary and Boundary(boundary.wkb)).judge(trips)
    return kept.to_pandas(), Counter(reasons.to_pylist())


@pytest.mark.parametrize(
    ("finished_at", "destination", "reason"),
    [
        ("2024-05-06 08:01:00", B, None),
        (None, B, None),
        ("2024-05-06 08:00:59", B, "too short"),
        ("2024-05-06 07:00:00", B, "too short"),
        ("2024-05-07 08:00:00", B, None),
        ("2024-05-07 08:00:01", B, "too long"),
        ("2024-05-06 08:10:00", A, "did not move"),
        ("2024-05-06 12:00:00", (-73.985, 41.7), "too far"),
        ("2024-05-06 08:02:00", (-73.985, 40.855), "too fast"),
    ],
)
def test_each_rule_has_its_reason(finished_at, destination, reason):
    assert screened(("2024-05-06 08:00:00", finished_at, *A, *destination))[1] == {reason: 1}


FAR = (-73.985, 40.855)  # 11 km from A


@pytest.mark.parametrize(
    ("start", "end", "seconds", "destination", "reason"),
    [
        *(("17:00", "17:00", seconds, to, None) for seconds in (480, None) for to in (A, B, FAR)),
        ("17:15", "17:30", None, A, None),
        ("17:05", "17:05", None, B, None),
        ("17:00", "17:00", 90, (-73.985, 40.81), None),  # a short hop between two districts, whose centroids are far
        ("17:15", "17:15", 86_000, B, None),  # not seconds, whatever it is
        ("17:15", "17:30", 20, B, "too short"),
        ("17:00", "17:00", 0, A, "too short"),
        ("17:15", "17:00", None, B, "too short"),
        ("17:00", "17:00", 90, FAR, "too fast"),
        ("17:15", "17:15", None, (-73.985, 41.5), "too fast"),
        ("17:01", "17:01", None, B, "too short"),
        ("17:00:07", "17:00:07", 480, B, "too short"),
        ("17:00", "17:08:03", 483, A, "did not move"),
    ],
)
def test_rounding_is_no_evidence_against_a_trip(start, end, seconds, destination, reason):
    row = (f"2024-05-06 {start}", f"2024-05-06 {end}", *A, *destination, seconds)
    assert screened(row, columns=[*COLUMNS, "Trip Seconds"])[1] == {reason: 1}


def test_a_trip_within_one_centroid_is_kept_though_its_times_are_precise():
    places = [f"{end} Centroid {axis}" for end in ("Pickup", "Dropoff") for axis in ("Longitude", "Latitude")]
    row = ("2024-05-06 17:00:07", "2024-05-06 17:08:03", *A, *A)
    assert screened(row, columns=[*COLUMNS[:2], *places])[1] == {None: 1}


def test_either_end_beyond_the_boundary_is_outside_the_city():
    times, west = ("2024-05-06 08:00", "2024-05-06 08:10"), (-74.005, 40.755)
    _, counts = screened(
        (*times, *A, *B), (*times, *west, *B), (*times, *A, *west), boundary=shapely.box(-74, 40, -73, 41)
    )
    assert counts == {None: 1, "outside the city": 2}


def test_the_boundarys_squares_agree_with_testing_every_position():
    outline = shapely.Point(8, 47).buffer(0.3).difference(shapely.box(7.9, 46.9, 8.0001, 47.5))
    scattered = np.random.default_rng(0).uniform([7.5, 46.5], [8.5, 47.5], (50_000, 2))
    lon, lat = np.concatenate([scattered, shapely.get_coordinates(outline), [[np.nan, 47], [179, -89]]]).T
    assert (Boundary(outline.wkb).covers(lon, lat) == shapely.intersects_xy(outline, lon, lat)).all()


def test_a_trip_across_the_clock_change_lasts_twenty_minutes_in_its_local_hour():
    trip = screened(("2024-11-03 01:50", "2024-11-03 01:10", *A, *B))[0].iloc[0]
    assert trip["finished_at"] - trip["started_at"] == pd.Timedelta("20min")
    assert trip["hour_of_week"] == 6 * 24 + 1


@pytest.fixture(scope="module")
def months(spark, tmp_path_factory):
    """A trip an hour for 1,000 hours, in three files whose columns drift, and a file of faults."""
    folder = tmp_path_factory.mktemp("months")
    (folder / "trips").mkdir()
    starts = pd.date_range("2024-05-06", periods=1000, freq="h")
    trips = pd.DataFrame([(start, start + pd.Timedelta("10min"), *A, *B) for start in starts], columns=COLUMNS)
    old = ["Trip_Pickup_DateTime", "Trip_Dropoff_DateTime", "Start_Lon", "Start_Lat", "End_Lon", "End_Lat"]
    trips[:300].to_csv(folder / "trips" / "a.csv", header=old, index=False)
    trips[300:600].astype(str).rename(columns=str.upper).to_parquet(folder / "trips" / "b.parquet")
    trips[600:].rename(columns={"started_at": "hired"}).iloc[:, ::-1].to_parquet(folder / "trips" / "c.parquet")
    times = ("2024-05-06 08:00", "2024-05-06 10:00")
    faults = [
        (*times, 0, 0, *B),
        (*times, None, None, *B),
        (*times, *A, -73.985, 41.5),
        ("never", None, *A, *B),
    ]
    strays = [(f"{year}-01-01 08:00", None, *A, -73.9, 40.8) for year in (2009, 2088)]
    pd.DataFrame(faults + strays, columns=COLUMNS).to_csv(folder / "trips" / "d.csv", index=False)
    config = {
        "timezone": ZONE,
        "input": {"trips": "trips", "columns": {"started_at": "hired"}},
        "regions": {"count": 2},
    }
    (folder / "months.yaml").write_text(json.dumps(config))
    project = mobility.open(folder / "months.yaml")
    project.prepare()
    return project


def test_every_row_of_drifting_files_is_kept_or_counted_with_its_reason(months):
    quality = months.table("quality")
    assert dict(zip(quality["reason"].fillna(quality["outcome"]), quality["rows"], strict=True)) == {
        "read": 1006,
        "kept": 1002,
        **dict.fromkeys(("at (0, 0)", "missing coordinates", "outside the city", "unreadable time"), 1),
    }
    assert months.table("trips")["finished_at"].count() == 1000


def test_regions_are_the_busiest_cells_and_flows_add_up_with_other(months):
    assert months.table("regions").sort_values("rank")["region_id"].tolist() == [
        "grid:-36993:20377",
        "grid:-36988:20382",
    ]
    assert months.table("flows").groupby("destination_id")["trips"].sum().to_dict() == {
        "grid:-36988:20382": 1000,
        "other": 2,
    }


def test_flows_are_the_trips_by_period_and_local_hour(months):
    trips = months.table("trips")
    local = trips["started_at"].dt.tz_convert(ZONE).dt
    expected = trips.groupby(["split", local.weekday * 24 + local.hour]).size()
    assert months.table("flows").groupby(["split", "hour_of_week"])["trips"].sum().to_dict() == expected.to_dict()


def test_stray_dates_move_neither_the_split_nor_the_hours_watched(months):
    facts = months.tables.facts("flows")
    assert facts["split"] == "by time: validation from 2024-06-08 08:00, test from 2024-06-12 12:00"
    assert [sum(facts["watched_hours"][period]) for period in ("train", "validation")] == [800, 100]


def test_a_rerun_changes_nothing_and_does_not_import_spark(months):
    before = months.tables.manifest
    script = "import sys, mobility; mobility.open(sys.argv[1]).prepare(); sys.exit('pyspark' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, months.config.file], check=True)
    assert months.tables.manifest == before


def test_a_file_without_a_needed_column_is_refused_by_name(tmp_path):
    (tmp_path / "may.csv").write_text("pickup_datetime,pickup_longitude,pickup_latitude\n2024-05-06,-73.9,40.7\n")
    project = mobility.open(
        {"name": "x", "timezone": ZONE, "workspace": tmp_path / "x", "input": {"trips": str(tmp_path)}}
    )
    with pytest.raises(MobilityError, match=r"may\.csv has no column for .*destination_lon"):
        project.prepare()


def test_a_quiet_night_is_watched_and_a_missing_day_is_not():
    noon_s = np.array([0, 1, 3]) * 86400 + 43200
    watched = watched_quarters(noon_s, np.array([100, 100, 100]), "UTC", [])
    assert np.bincount(watched // 86400).tolist() == [48, 96, 0, 49]


def test_the_end_of_each_local_hour_can_be_held_out(spark):
    starts = pd.date_range("2024-05-06 08:00", periods=120, freq="min", tz="Asia/Kolkata")
    trips = spark.createDataFrame(pa.table({"started_at": starts.tz_convert("UTC").as_unit("us")}))
    periods, facts = split_trips(trips, SplitSettings(), True, "Asia/Kolkata")
    trips = with_periods(trips, periods)
    assert (
        trips.toArrow().sort_by("started_at")["split"].to_pylist()
        == (["train"] * 48 + ["validation"] * 6 + ["test"] * 6) * 2
    )
    assert facts["watched_hours"]["test"][7:11] == pytest.approx([0, 0.1, 0.1, 0])


@pytest.mark.parametrize("method", ["h3", "blocks"])
def test_cells_and_road_blocks_hold_the_trips_assigned_to_them(spark, tmp_path, method):
    simulate_trips(days=1).to_parquet(tmp_path / "trips.parquet")
    City().write_roads(tmp_path / "roads.geojson")
    inputs = {"trips": str(tmp_path / "trips.parquet"), "roads": str(tmp_path / "roads.geojson")}
    project = mobility.open(
        {
            "name": "x",
            "timezone": TIMEZONE,
            "workspace": tmp_path,
            "input": inputs,
            "regions": {"method": method},
        }
    )
    project.prepare()
    trips = project.table("trips").merge(project.table("regions"), left_on="destination_id", right_on="region_id")
    assert len(trips) > 1000 and set(trips["region_id"].str.startswith("h3:")) == {method == "h3"}
    assert shapely.intersects_xy(
        shapely.from_wkb(trips["geometry"]), trips["destination_lon"], trips["destination_lat"]
    ).all()


def test_every_tlc_layout_is_read_from_one_folder(spark, shared_data, tmp_path):
    nyc = shared_data / "nyc"
    inputs = {"trips": str(nyc / "layouts"), "zones": str(nyc / "taxi_zones")}
    project = mobility.open({"name": "x", "timezone": ZONE, "workspace": tmp_path, "input": inputs})
    project.prepare()
    lines = sum(
        sum(map(bool, map(str.strip, path.read_text().splitlines()))) - 1 for path in nyc.glob("layouts/**/*.csv")
    )
    rows = sum(len(pd.read_parquet(path)) for path in nyc.glob("layouts/**/*.parquet"))
    quality, trips = project.table("quality"), project.table("trips")
    assert quality.query("outcome == 'read'")["rows"].item() == lines + rows
    assert not {"malformed row", "unreadable time"} & set(quality["reason"])
    assert len(trips) > 0.93 * (lines + rows) and trips["finished_at"].notna().all()
    assert {*range(2009, 2018), 2019, 2025} <= set(trips["started_at"].dt.year)
    assert "JFK Airport" in set(project.table("regions")["name"])


def test_a_rolling_split_counts_what_it_leaves_out_and_keeps_regions_until_asked(spark, tmp_path):
    def write_week(week, elsewhere):
        starts = pd.date_range("2024-05-06", periods=168, freq="h") + pd.Timedelta(weeks=week)
        ends = [(-73.9, 40.8) if elsewhere and hour % 4 else B for hour in range(168)]
        rows = [(start, None, *A, *end) for start, end in zip(starts, ends, strict=True)]
        pd.DataFrame(rows, columns=COLUMNS).to_csv(tmp_path / f"week-{week}.csv", index=False)

    def regions(**settings):
        config = {"name": "x", "timezone": ZONE, "workspace": tmp_path / ".x", "split": {"train_days": 7}}
        project = mobility.open(
            {**config, "input": {"trips": str(tmp_path / "*.csv")}, "regions": {"count": 2, **settings}}
        )
        project.prepare()
        return project, set(project.table("regions")["region_id"])

    write_week(0, elsewhere=False)
    write_week(1, elsewhere=True)
    _, first = regions()
    write_week(2, elsewhere=True)
    project, second = regions()
    assert project.table("trips")["split"].value_counts().to_dict() == {"train": 168, "validation": 168}
    assert project.table("quality").dropna()[["reason", "rows"]].to_numpy().tolist() == [
        ["outside the rolling window", 168]
    ]
    assert sum(project.tables.facts("flows")["watched_hours"]["train"]) == pytest.approx(168, abs=1)
    assert first == second != regions(refit=True)[1]
