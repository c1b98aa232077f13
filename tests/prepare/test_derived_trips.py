"""The `trips` table of fixes, visits and pings, and the tasks that run from it."""

import numpy as np
import pandas as pd
import pytest

import mobility
from mobility import MobilityError
from mobility.core.geometry import distance_m
from mobility.sources.synthetic.city import City
from mobility.sources.synthetic.people import simulate_people


def rejected(project, source):
    quality = project.table("quality").query("source == @source and outcome == 'rejected'")
    return dict(zip(quality["reason"], quality["rows"], strict=True))


def test_the_synthetic_peoples_trips_are_those_that_they_made(prepared):
    truth, trips = simulate_people(City(), 24, 21).true_stays, prepared.table("trips")
    truth = truth[truth.duplicated("user_id")].assign(finished_at=truth["started_at"].dt.as_unit("us"))
    pairs = pd.merge_asof(
        *(rows.sort_values("finished_at") for rows in (truth, trips)),
        on="finished_at",
        by="user_id",
        direction="nearest",
        tolerance=pd.Timedelta(minutes=40),
    )
    found = pairs[distance_m(*(pairs[n] for n in ("lon", "lat", "destination_lon", "destination_lat"))) < 200]
    assert len(found) > 0.9 * max(len(truth), len(trips))
    assert (found["purpose"] == found["activity"].replace("errand", "other")).mean() > 0.95
    assert (trips["finished_at"] > trips["started_at"]).all()
    assert (trips["started_at"] >= trips.groupby("user_id")["finished_at"].shift()).sum() == len(trips) - 24
    assert set(trips["destination_id"]) & set(prepared.table("places")["place_id"])


def test_everyone_counts_and_another_task_takes_the_same_facts(feed, some_fixes):
    daily = feed("fixes", users={"sample_users": 2}, input={"extra_columns": ["network"]})
    daily.send("a.parquet", some_fixes)
    (people := daily.project()).prepare()
    trips = people.table("trips")
    assert (people.table("visits")["user_id"].nunique(), trips["user_id"].nunique()) == (2, 7)  # one never moves
    assert trips["network"].nunique() == 7

    (taxi_like := daily.project("task=destination")).prepare()
    same = ["user_id", "started_at", "length_m", "purpose"]
    pd.testing.assert_frame_equal(taxi_like.table("trips")[same], trips[same])
    assert taxi_like.outcome()["stages"]["Stays"] == "up to date"
    assert taxi_like.table("flows")["trips"].sum() == len(trips)
    assert taxi_like.table("trips")["origin_id"].str.startswith("grid:").all()
    assert not (taxi_like.workspace.tables / "visits").exists()
    people.prepare()
    pd.testing.assert_frame_equal(people.table("trips"), trips)


def test_visits_give_trips_from_each_to_the_next(feed):
    daily = feed("visits", timezone="UTC")
    visits = [
        ("home", "01 00:00", "01 08:00"),
        ("office", "01 08:30", "01 17:00"),
        ("home", "01 17:00", None),  # no time is left to get there
        ("home", "01 22:00", "02 07:00"),
        ("hotel", "05 12:00", "05 13:00"),
    ]
    rows = pd.DataFrame(visits, columns=["place_id", "started_at", "finished_at"]).assign(user_id="u")
    daily.send("a.parquet", rows.assign(**{name: "2024-01-" + rows[name] for name in ("started_at", "finished_at")}))
    (project := daily.project()).prepare()
    trips = project.table("trips").assign(started_at=lambda rows: rows["started_at"].dt.strftime("%H:%M"))
    assert trips[["started_at", "origin_id", "destination_id", "start_estimated", "has_gap"]].to_numpy().tolist() == [
        ["08:00", "home", "office", False, True],
        ["16:45", "office", "home", True, False],
    ]
    assert rejected(project, "trips") == {"did not move": 1, "across a silence of over stays.max_gap": 1}


def test_every_run_of_occupied_pings_is_kept_or_has_its_reason(feed):
    flags = "11" + "00011110" + "00110110" + "000100" + "0111100" + "01110" + "0011"
    seconds, metres = np.arange(len(flags)) * 60, np.arange(len(flags)) * 500.0
    seconds[27:] += 3600
    metres[32:35] = metres[32]
    pings = pd.DataFrame({"Cab": "A", "time": 1_700_000_000 + seconds, "lon": -87.7, "lat": 41.8 + metres / 111_195})
    daily = feed("pings", input={"columns": {"vehicle_id": "Cab"}})
    daily.send("a.parquet", pings.assign(occupied=[*flags[:2], "maybe", *flags[3:]])[::-1])
    (project := daily.project()).prepare()
    assert rejected(project, "pings") == {"flickering flag": 1, "unreadable occupied": 1}
    reasons = ["trace starts mid-ride", "flickering flag", "gap in the pings", "did not move", "trace ends mid-ride"]
    assert rejected(project, "trips") == dict.fromkeys(reasons, 1)
    assert project.table("trips")[["vehicle_id", "length_m"]].round().to_numpy().tolist() == [["A", 1500], ["A", 2000]]
    assert not any(map(project.tables.person_column, project.tables.names()))

    daily.send("a.parquet", pings.assign(occupied=False))
    with pytest.raises(MobilityError, match="No vehicle is ever occupied"):
        project.prepare()


def test_ready_made_trips_have_a_person_only_if_their_files_name_one(feed, some_trips):
    daily = feed("trips")
    daily.send("a.parquet", some_trips[:300].assign(device_id="a scooter"))
    assert daily.update().tables.person_column("trips") is None
    daily.send("b.parquet", some_trips[300:600].assign(rider_id="007"))
    assert set(daily.update().table("trips")["user_id"]) == {None, "007"}
    daily.check()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pings", "fixes"])
def test_a_destination_champion_is_trained_straight_from_traces(spark, request, tmp_path, kind):
    request.getfixturevalue(f"some_{kind}").to_parquet(path := tmp_path / "rows.parquet")
    config = {"task": "destination", "timezone": "America/Chicago", "input": {kind: str(path)}}
    project = mobility.open({**config, "workspace": str(tmp_path / "work")}, "model.epochs=1", "ray.workers=0")
    project.run()
    assert project.status()["champion"] == 1
    asked = project.table("trips")[["started_at", "origin_lon", "origin_lat"]][:3]
    assert len(project.predict(asked, top=2)) == 6
    assert project.score(hours=["2024-06-03 08:00"]) == "expected_trips"
