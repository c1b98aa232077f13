"""One region for each physical dock, and regions that follow a growing system."""

import numpy as np
import pandas as pd
import pytest
from deltalake import DeltaTable

import mobility
from mobility.core.docks import Station
from mobility.tasks.destination.comparison import scores_on_shared

METRE = 1 / 111_195  # in degrees of latitude
FIELDS = ("station_id", "station_name", "lng", "lat")


def at(station_id, name, north_m):
    return station_id, name, *((None, None) if north_m is None else (-87.7, 41.9 + north_m * METRE))


def rides(ends, days, first_day=0):
    """Evenly over the days."""
    rows = pd.DataFrame([(*a, *b) for a, b in ends], columns=[f"{e}_{f}" for e in ("start", "end") for f in FIELDS])
    seconds = (first_day + days * np.arange(len(rows)) / len(rows)) * 86400
    return rows.assign(started_at=pd.Timestamp("2024-05-06") + pd.to_timedelta(seconds.astype(int), "s"))


def project_in(folder, *overrides):
    config = {"name": "bikes", "timezone": "America/Chicago", "workspace": folder / "work", "model": "counts"}
    return mobility.open({**config, "input": {"trips": str(folder / "*.csv")}}, *overrides)


@pytest.mark.parametrize(
    ("old", "new", "at_once", "same"),
    [
        (("72", "Pier", 0), ("5100", "Pier", 0), False, True),
        (("72", "Pier", 0), ("5100", "PIER*", 120), False, True),
        (("72", "Pier", 0), ("5100", "Pier", 120), True, False),
        (("72", "Pier", 0), ("5100", "Pier", 6000), False, False),
        (("72", "Pier", 0), ("72", "Harbour", 40), False, True),
        (("72", "Pier", 0), ("72", "Hill", 6000), False, False),
        (("72", "Pier", 0), ("5100", "Harbour", 10), False, True),
        (("72", "Pier North", 0), ("73", "Pier South", 10), True, False),
        (("5100.10", "Pier", 0), ("5100.1", "Pier", 0), True, True),
        (("5100.10", "Pier", 0), ("5100.1", "Hill", 400), True, False),
        (("5100.10", None, None), ("5100.1", None, None), True, True),
        (("72", None, None), ("72.0", None, None), True, True),
        (("720", None, None), ("72", None, None), True, False),
        (("07", None, None), ("7", None, None), True, False),
        (("5100.10", "Pier", None), ("5100.1", "Hill", None), True, False),
        (("72", "Pier", None), ("5100", "Pier", 0), False, True),
        (("72", "Pier", None), ("5100", "Pier", None), True, False),
        (("72", "Pier", 0), (None, "Pier", 60), True, True),
    ],
)
def test_what_makes_two_stations_one_dock(old, new, at_once, same):
    old, new = (Station(*at(*given)[: 2 if given[2] is None else 4], first_s=10) for given in (old, new))
    old.last_s = 20 if at_once else 5
    assert new.is_at_dock_of(old) == same


HUB = at("1", "Hub", -3000)
# What each dock's id should be, and what the files call it in the first and the second half of the days.
HISTORY = [
    ("72", at("72", "Pier", 0), at("6926.01", "Pier", 4)),
    ("5100.10", at("5100.10", "Park", 700), at("5100.1", "Park", 700)),
    ("8", at("8", "Mill", 1500), at("8", "Old Mill", 1520)),
    ("9", at("9", "Zoo", 2200), None),
    ("9 (2)", None, at("9", "Airport", 8200)),
    ("10", at("10", None, 3000), None),
    ("10 (2)", None, at("10", None, 9000)),
    ("11", at("11", "Hall", None), at("11b", "Hall", 3700)),
]


def changing_rides():
    random, halves = np.random.default_rng(0), []
    for half in (1, 2):
        docks = [(row[0], row[half]) for row in HISTORY if row[half]] * 40
        rows = rides([(station, HUB) for _, station in docks], 10, 10 * half).assign(dock=[dock for dock, _ in docks])
        dockless = random.random(len(rows)) < 0.3
        rows["start_lat"] += dockless * random.normal(0, 40 * METRE, len(rows))
        rows.loc[[60, 121], "start_lat"] += 5000 * METRE
        halves.append(rows)
    return pd.concat(halves, ignore_index=True)


@pytest.fixture(scope="module")
def changing(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("changing")
    changing_rides().to_csv(folder / "rides.csv", index=False)
    (folder / "pois.txt").write_text(f"lon,lat,category\n-87.7,{41.9 + 8200 * METRE},Runway\n")
    project = project_in(folder, f"input.pois={folder}/pois.txt")
    project.prepare()
    return project


def test_every_reader_sees_one_id_for_each_dock_and_the_facts_keep_the_files_own(changing, tmp_path):
    given, trips = changing_rides(), changing.table("trips")
    assert trips["origin_id"].tolist() == given["dock"].tolist()
    per_dock = given["dock"].value_counts().to_dict()
    assert changing.table("flows").groupby("origin_id")["trips"].sum().to_dict() == per_dock
    changing.export("od", tmp_path / "od.csv")
    assert pd.read_csv(tmp_path / "od.csv", dtype={"origin_id": str}, index_col=0)["trips"].to_dict() == per_dock
    assert changing.table("region_pois")["region_id"].tolist() == ["9 (2)"]
    assert len(changing.tables.query("SELECT DISTINCT origin_id, shard FROM trips")) == len(HISTORY)
    stored = DeltaTable(changing.tables.path("trips")).to_pyarrow_table().to_pandas()
    assert set(stored["origin_id"]) == set(given["start_station_id"])
    north_m = (changing.table("regions").set_index("region_id")["lat"] - 41.9) / METRE
    assert north_m[["72", "9", "9 (2)", "11"]].tolist() == pytest.approx([0, 2200, 8200, 3700], abs=5)


def test_a_served_model_knows_every_id_and_name_of_a_dock(changing):
    asked = {
        ("6926.01", None, None): "72",
        ("72", None, None): "72",
        ("72.0", None, None): "72",
        ("72", "Pier", 5000): "72",
        ("5100.1", None, None): "5100.10",
        ("5100.100", None, None): "5100.10",
        (None, "Mill", None): "8",
        (None, "old mill", None): "8",
        ("9", None, None): "9 (2)",
        ("9 (2)", None, None): "9 (2)",
        ("9", "Zoo", None): "9",
        (None, None, 8210): "9 (2)",
        ("10", None, 3010): "10",
        ("unheard of", "Hall", None): "11",
        ("unheard of", None, None): None,
    }
    rows = pd.DataFrame([at(*row) for row in asked], columns=["origin_zone", "origin_name", "origin_lon", "origin_lat"])
    changing.train()
    answers = changing.model().get_raw_model().predict(rows.assign(started_at="2024-06-03 08:00"), top=1)
    assert answers["origin_region_id"].tolist() == list(asked.values())
    assert answers["trips_per_hour"][:-1].notna().all()


def test_test_trips_join_their_docks_but_change_no_earlier_trips(changing, tmp_path):
    given = changing_rides()
    held_out = (changing.table("trips")["split"] == "test").to_numpy()
    given.loc[held_out & (given["dock"] == "72"), "start_station_id"] = "0"
    # These would join the mill to the park, and move the airport.
    given.loc[held_out & (given["dock"] == "8"), ["start_station_name", "start_lat"]] = "Park", 41.9 + 1100 * METRE
    given.loc[held_out & (given["dock"] == "9 (2)"), "start_lat"] += 300 * METRE
    given.to_csv(tmp_path / "rides.csv", index=False)
    (project := project_in(tmp_path)).prepare()
    assert project.table("trips")["origin_id"].tolist() == given["dock"].tolist()
    pd.testing.assert_frame_equal(project.table("regions"), changing.table("regions"))
    pd.testing.assert_frame_equal(
        *(each.table("dock_aliases").query("split != 'test'").reset_index(drop=True) for each in (project, changing))
    )


def test_a_dock_keeps_its_id_once_the_files_that_had_it_are_gone(spark, tmp_path):
    for week, station in enumerate([at("72", "Pier", 0), *[at("6926.01", "Pier", 0)] * 2]):
        rides([(station, HUB)] * 50, 7, 7 * week).to_csv(tmp_path / f"{week}.csv", index=False)
    project_in(tmp_path).prepare()
    rides([(station, HUB)] * 50, 7).to_csv(tmp_path / "0.csv", index=False)
    for overrides, dock in (([], "72"), (["regions.refit=true"], "6926.01")):
        (project := project_in(tmp_path, *overrides)).prepare()
        assert set(project.table("trips")["origin_id"]) == set(project.table("regions")["region_id"]) - {"1"} == {dock}


def write_week(folder, week, open_stations):
    """Most rides go to one of the next two stations."""
    random, stations = np.random.default_rng(week), [at(f"S{n}", f"Dock {n}", 300 * n) for n in range(50)]
    origins = random.choice(open_stations, 4000)
    near = origins + random.integers(1, 3, 4000)
    ends = np.where(np.isin(near, open_stations), near, random.choice(open_stations, 4000))
    rows = rides([(stations[a], stations[b]) for a, b in zip(origins, ends, strict=True)], 7, 7 * week)
    rows.to_csv(folder / f"{week}.csv", index=False)
    return origins, ends


def test_new_stations_join_and_the_model_that_knows_them_takes_over(spark, tmp_path, capfd):
    project = project_in(tmp_path, "split.train_days=7")
    for week in (0, 1):
        write_week(tmp_path, week, range(35))
    project.prepare()
    project.train()

    origins, ends = write_week(tmp_path, 2, range(50))
    project.prepare()
    metrics = project.train()
    assert metrics["shares"]["outside_regions"] == pytest.approx(np.mean(np.maximum(origins, ends) >= 35), abs=1e-3)
    assert metrics["departures"]["low-rank"]["wait_error_s"] > 0

    write_week(tmp_path, 3, range(50))
    project.prepare()
    assert project.train()["shares"] == {"outside_regions": 0}
    said = capfd.readouterr().err
    assert "and adding 15" in said and "Version 3 is the new champion" in said and "regions that both have" in said
    predictor = project.model().get_raw_model()
    answer = predictor.predict(pd.DataFrame({"origin_zone": ["S44"], "started_at": "2024-06-04 08:00"}), top=2)
    assert set(answer["region_id"]) == {"S45", "S46"} and answer["trips_per_hour"].gt(0).all()

    # With two regions to choose from, the right one is all but certain, though it was one of two likely ones.
    rows = project.tables.read("trips", where="split = 'validation' AND origin_id = 'S44' AND destination_id = 'S45'")
    assert predictor.score_among(rows, ["S44", "S45"])[0] / len(rows) > -0.1
    assert predictor.score_validation(rows)[0] / len(rows) < -0.5

    # More stations do not make up for clearly worse answers.
    earlier = project.model("models:/bikes/1").get_raw_model()
    predictor.model.weights = {name: np.zeros_like(values) for name, values in predictor.model.weights.items()}
    new, old = scores_on_shared(project.tables, predictor, earlier)
    assert new == pytest.approx(-np.log(35) + 0.05) and new < old


def test_when_there_is_no_room_only_closed_stations_give_way(spark, tmp_path):
    project = project_in(tmp_path, "split.train_days=6", "regions.count=10")
    for week, stations in enumerate([range(10), range(10), range(2, 14), range(2, 14)]):
        write_week(tmp_path, week, stations)
        if week % 2:
            project.prepare()
    regions = set(project.table("regions")["region_id"])
    assert len(regions) == 10 and regions & {f"S{n}" for n in range(10)} == {f"S{n}" for n in range(2, 10)}
