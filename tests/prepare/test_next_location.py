import numpy as np
import pandas as pd
import pytest
from deltalake import DeltaTable
from pyspark.sql import functions as F

import mobility
from mobility import MobilityError
from mobility.core.geometry import distance_m
from mobility.core.splits import SplitSettings
from mobility.prepare.periods import time_cuts

TABLES = ("stays", "fix_days", "areas", "places", "visits", "users", "transitions", "quality")


def project_of(folder, kind, rows, **settings):
    rows.to_csv(folder / "rows.csv", index=False)
    inputs = {kind: str(folder / "rows.csv")}
    return mobility.open({"name": "test", "timezone": "UTC", "workspace": folder / "work", "input": inputs, **settings})


@pytest.fixture(scope="module")
def truth(city):
    return pd.read_parquet(city.parent / "data" / "synthetic_true_stays.parquet")


@pytest.mark.parametrize("activity", ["home", "work"])
def test_the_citys_homes_and_workplaces_are_found(prepared, truth, activity):
    found = prepared.table("users").merge(prepared.table("places"), left_on=f"{activity}_place_id", right_on="place_id")
    pairs = found.merge(truth[truth["activity"] == activity].drop_duplicates("user_id", keep="last"), on="user_id")
    assert len(pairs) == 24
    assert distance_m(pairs["lon_x"], pairs["lat_x"], pairs["lon_y"], pairs["lat_y"]).max() < 100


def test_quality_accounts_for_every_fix(prepared, city):
    rows = prepared.table("quality").query("source == 'fixes'")
    totals = rows.groupby("outcome")["rows"].sum()
    assert totals["read"] == totals["kept"] + totals["rejected"] == len(pd.read_parquet(prepared.config.input.fixes))
    assert set(rows["reason"].dropna()) >= {"at (0, 0)", "poor accuracy", "speed spike", "hop"}
    assert prepared.table("users")[["fixes", "rejected_fixes"]].sum().tolist() == [
        totals["kept"],
        totals["rejected"],
    ]


def test_the_default_split_is_eight_one_one_in_time_order(prepared):
    visits = prepared.table("visits")
    assert visits["split"].value_counts(normalize=True).tolist() == pytest.approx([0.8, 0.1, 0.1], abs=0.002)
    ends = visits.groupby("split")["finished_at"]
    assert ends.max()["train"] < ends.min()["validation"] <= ends.max()["validation"] < ends.min()["test"]


def test_transitions_count_the_training_periods_moves(prepared):
    visits = prepared.table("visits").query("split == 'train'")
    moves = visits.assign(from_place_id=visits.groupby("user_id")["place_id"].shift()).groupby(
        ["from_place_id", "place_id"]
    )
    expected = moves["user_id"].agg(["size", "nunique"]).reset_index()
    assert prepared.table("transitions").to_numpy().tolist() == expected.to_numpy().tolist()


@pytest.mark.parametrize("group_fixes", [700, 10**9])
def test_stays_do_not_depend_on_order_files_or_partitions(
    spark, prepared, tmp_path, tmp_path_factory, monkeypatch, group_fixes
):
    monkeypatch.setattr("mobility.prepare.trace_facts._GROUP_FIXES", group_fixes * 10)
    fixes = pd.read_parquet(prepared.config.input.fixes).sample(frac=1, random_state=0)
    fixes[:9000].to_csv(tmp_path / "a.csv", index=False)
    fixes[9000:].to_parquet(tmp_path / "b.parquet", index=False)
    project = mobility.open(
        prepared.config.file, f"input.fixes={tmp_path}", f"workspace={tmp_path_factory.mktemp('w')}"
    )
    project.prepare()
    stays = project.tables.read("stays")
    expected, order = prepared.tables.read("stays"), [("user_id", "ascending"), ("started_at", "ascending")]
    assert stays.cast(expected.schema).sort_by(order) == expected.sort_by(order)


def test_a_rerun_skips_what_is_up_to_date_and_repeats_the_rest_exactly(prepared, copy_of_prepared):
    def versions():
        return {name: DeltaTable(project.tables.path(name)).version() for name in TABLES}

    project = copy_of_prepared()
    project.prepare()
    assert set(versions().values()) == {0}
    project = mobility.open(project.config.file, f"workspace={project.workspace.root}", "users.min_samples=4")
    project.prepare()
    assert {name for name, version in versions().items() if version} == {
        "places",
        "visits",
        "users",
        "transitions",
        "fix_days",
    }
    for name in TABLES:
        pd.testing.assert_frame_equal(project.table(name), prepared.table(name))


def test_stray_dates_do_not_move_the_split(spark):
    month = 1_704_067_200 + np.arange(1000) * 2600
    seconds = np.concatenate([[1_230_768_000], month[1:-1], [3_723_753_600]])
    rows = spark.createDataFrame(pd.DataFrame({"s": seconds}))
    assert time_cuts(rows, F.col("s"), SplitSettings(), "UTC") == [month[800], month[900]]


def commuter(user, first_day, days, every="1h"):
    times = pd.date_range(first_day, pd.Timestamp(first_day) + pd.Timedelta(days=days), freq=every, inclusive="left")
    return pd.DataFrame(
        {"user_id": user, "time": times, "lon": 8.541, "lat": np.where(times.hour // 8 == 1, 47.381, 47.371)}
    )


@pytest.mark.parametrize(
    ("people", "nights", "lat", "dropped"),
    [(4, range(1, 6), 40.5, 20), (2, range(1, 8), 40.5, 0), (4, [9, 10], 40.5, 0), (4, range(1, 8), 47.5, 0)],
    ids=["a fallback", "few people", "only after training", "in town"],
)
def test_a_far_point_that_people_share_to_the_last_digit_is_nobodys_home(spark, tmp_path, people, nights, lat, dropped):
    fixes = pd.concat([commuter(f"u{n}", "2024-01-01", 10).assign(lon=8.5 + n / 100) for n in range(people)])
    fixes.loc[fixes["time"].dt.day.isin(nights) & fixes["time"].dt.hour.between(1, 5), ["lon", "lat"]] = 8.123, lat
    fixes = fixes[~fixes["time"].dt.hour.isin([0, 1, 6, 7])]  # time to fly, so that only the others give it away
    project = project_of(tmp_path, "fixes", fixes, split={"validation_from": "2024-01-08", "test_from": "2024-01-09"})
    project.prepare()
    visits, quality = project.table("visits"), project.table("quality")
    assert (visits["lon"] == 8.123).sum() == people * len(nights) - dropped
    assert quality.query("source == 'stays' and reason == 'geolocation fallback'")["rows"].sum() == dropped
    assert visits["position"].tolist() == visits.groupby("user_id").cumcount().tolist()
    if dropped:
        assert set(visits.query("activity == 'home'")["lat"]) == {47.371}


def test_each_persons_fate_is_recorded(spark, tmp_path):
    people = [
        *(commuter(user, "2024-01-01", 10) for user in ("007", "07", "7")),
        commuter("sparse", "2024-01-01", 10, "4h"),
        commuter("brief", "2024-01-01", 1),
        commuter("passing", "2024-01-01", 0.01, "1min"),
        commuter("lost", "2024-01-01", 1).assign(lon=0, lat=0),
        commuter("late", "2024-01-07 12:00", 3),
    ]
    split = {"validation_from": "2024-01-08", "test_from": "2024-01-09"}
    project = project_of(tmp_path, "fixes", pd.concat(people), places={"method": "grid"}, split=split)
    project.prepare()
    users = project.table("users").set_index("user_id")
    assert users["reason"].to_dict() == {
        **dict.fromkeys(["007", "07", "7", "late"]),
        "sparse": "fewer than 10 fixes per active day",
        "brief": "fewer than 3 samples in any 7d",
        "passing": "no stay",
        "lost": "every fix was rejected",
    }
    assert "sparse" in set(project.table("stays")["user_id"])
    visits = project.table("visits")
    assert visits.query("user_id == 'late'")["split"].unique().tolist() == ["history", "validation", "test"]
    counted = visits[visits["is_target"]].groupby("split").size()
    assert {period: users[f"{period}_targets"].sum() for period in counted.index} == counted.to_dict()


def test_people_tracked_at_different_times_are_split_one_by_one_and_can_be_sampled(spark, tmp_path):
    times = {f"u{year}": pd.date_range(f"{year}-01-01", periods=10, freq="12h") for year in range(2010, 2016)}
    visits = pd.concat(
        pd.DataFrame({"user_id": user, "started_at": at, "place_id": list("PQ" * 5)}) for user, at in times.items()
    )
    project = project_of(tmp_path, "visits", pd.concat([visits, visits[:1]]), users={"sample_users": 4})
    project.prepare()
    assert project.tables.facts("visits")["split"].startswith("per user, because only 1 of 6")
    assert project.table("visits")["split"].tolist() == (["train"] * 8 + ["validation", "test"]) * 4
    assert project.table("users")["reason"].dropna().tolist() == ["not in the sample"] * 2
    assert project.table("quality").dropna()[["reason", "rows"]].to_numpy().tolist() == [["duplicate", 1]]


def test_a_tiny_trace_gives_its_stay_and_training_says_why_it_cannot(spark, tmp_path):
    fixes = commuter("u", "2024-01-01", 0.25).assign(lon=[8.54, 0, 0, 0, 0, 8.54], lat=[47.37, 0, 0, 0, 0, 47.37])
    project = project_of(tmp_path, "fixes", fixes)
    project.prepare()
    assert len(project.table("stays")) == 1
    with pytest.raises(MobilityError, match=r"67% of the fixes were rejected, most as 'at \(0, 0\)'"):
        project.train()
    with pytest.raises(MobilityError, match="1 of 1 users: fewer than 10 fixes per active day"):
        mobility.open(project.config.model_dump(mode="json"), "input.max_rejected_share=1").train()
