"""The table `counts`, from synthetic trips and from ready-made counts."""

import numpy as np
import pandas as pd
import pytest
from deltalake import DeltaTable

import mobility
from mobility import MobilityError

ZONE = "America/New_York"


def project_of(folder, kind, workspace="workspace", **config):
    inputs = {kind: str(folder / "files"), "synthetic": True}
    return mobility.open(
        {"task": "demand", "timezone": ZONE, "input": inputs, "workspace": str(folder / workspace), **config}
    )


def write(folder, name, rows, **options):
    (folder / "files").mkdir(exist_ok=True)
    rows.to_csv(folder / "files" / name, index=False, **options)


def prepared(*arguments, **config):
    (project := project_of(*arguments, **config)).prepare()
    return project


def test_trips_are_counted_by_increments_through_a_change_of_the_clocks(spark, tmp_path):
    random = np.random.default_rng(0)
    started = pd.Timestamp("2024-10-28", tz=ZONE) + pd.to_timedelta(random.integers(0, 241 * 3600, 6000), "s")
    trips = pd.DataFrame({"started_at": started, "finished_at": started + pd.Timedelta("25min")})
    trips[["start_station_id", "end_station_id"]] = random.choice(["a", "b", "c"], (len(trips), 2))
    late, last = (trips["started_at"].dt.day == day for day in (31, 6))
    write(tmp_path, "early.csv", trips[~late & ~last])
    project = prepared(tmp_path, "trips")
    steps = project.table("steps")
    assert set(steps["time"][~steps["known"]].dt.tz_convert(ZONE).dt.day) == {31}

    write(tmp_path, "late.csv", trips[late])
    project.prepare()
    write(tmp_path, "last.csv", trips[last])
    project.prepare()
    path, version = project.tables.path("counts"), project.tables.versions["counts"]
    added = set(DeltaTable(path).file_uris()) - set(DeltaTable(path, version - 1).file_uris())
    counts, steps = project.table("counts").set_index(["time", "region_id"]), project.table("steps")
    assert 0 < sum(len(pd.read_parquet(file)) for file in added) < len(counts) / 4
    for measure, time, region in (("departures", "started_at", "start"), ("arrivals", "finished_at", "end")):
        expected = trips.groupby([trips[time].dt.tz_convert("UTC").dt.floor("h"), f"{region}_station_id"]).size()
        assert counts[measure][counts[measure] > 0].to_dict() == expected.to_dict()
    assert len(steps) == 241 and steps["known"].all()

    pairs = prepared(tmp_path, "trips", demand={"of": "pairs", "step": "1d"}).table("counts")
    days = trips.groupby([trips["started_at"].dt.normalize(), "start_station_id", "end_station_id"]).size()
    assert pairs.set_index(["time", "origin_id", "destination_id"])["trips"].to_dict() == days.to_dict()


def hourly(first, hours):
    """On the wall clock, as it really ran."""
    times = pd.date_range(first, periods=hours, freq="h", tz=ZONE)
    rows = pd.MultiIndex.from_product([times, ["007", "8"]], names=["time", "region_id"]).to_frame(index=False)
    return rows.assign(departures=1000 + np.arange(len(rows)))


def as_saved(rows):
    return rows.assign(time=rows["time"].dt.tz_localize(None))


def stored(project):
    return project.table("counts")[["time", "region_id", "departures"]].values.tolist()


def test_counts_as_a_spreadsheet_saves_them_and_a_later_file_that_corrects_them(spark, tmp_path):
    rows = hourly("2024-11-02", 73)
    spelled = as_saved(rows).assign(departures=rows["departures"].map("{:,}".format).str.replace(",", "."))
    spelled = spelled.set_axis(["Hour", "Zone ID", "Pickups"], axis=1)
    write(tmp_path, "1.csv", pd.concat([spelled, spelled[:3]]), sep=";")
    project = prepared(tmp_path, "counts")
    assert stored(project) == rows.values.tolist()

    rows.loc[len(rows) - 1, "departures"] = 5
    write(tmp_path, "2.csv", as_saved(rows[-2:]))
    project.prepare()
    assert stored(project) == rows.values.tolist()
    assert project.outcome()["quality"]["counts"]["rejected"] == {"duplicate": 5}

    write(tmp_path, "2.csv", as_saved(pd.concat([rows[-2:], rows[-1:].assign(departures=6)])))
    with pytest.raises(MobilityError, match=r"2\.csv has different counts for '8' at 2024-11-04 23:00"):
        project.prepare()


def test_an_empty_count_is_unknown_and_the_hour_that_the_clocks_skip_is_no_step(spark, tmp_path):
    times = pd.date_range("2024-03-09", periods=72, freq="h")
    rows = pd.DataFrame({"time": times, "region_id": "a", "departures": 7.0, "arrivals": 9})
    rows.loc[5, "departures"] = np.nan
    write(tmp_path, "1.csv", rows)
    counts = prepared(tmp_path, "counts").table("counts")
    assert len(counts) == 71 and set(counts["arrivals"]) == {9}
    assert counts["departures"].isna().tolist() == [hour == 5 for hour in range(71)]


def test_daily_counts_of_pairs_keep_their_step_and_add_up_to_regions(spark, tmp_path):
    days = pd.date_range("2024-01-01", periods=20).strftime("%Y-%m-%d")
    rows = pd.concat(pd.DataFrame({"date": days, "from": "a", "to": to, "count": n}) for to, n in (("a", 3), ("b", 4)))
    write(tmp_path, "od.csv", rows)
    project = prepared(tmp_path, "counts")
    assert len(project.table("steps")) == 20 and project.table("counts")["trips"].sum() == 140
    regions = prepared(tmp_path, "counts", demand={"of": "regions"}).table("counts")
    assert regions[["region_id", "departures", "arrivals"]][:2].values.tolist() == [["a", 7, 3], ["b", 0, 4]]


@pytest.mark.parametrize(
    ("setting", "message"),
    [({"step": "50min"}, "divide a day"), ({"step": "2d"}, "divide a day"), ({"holidays": False}, "Norway")],
)
def test_a_wrong_setting_is_named(tmp_path, setting, message):
    with pytest.raises(MobilityError, match=message):
        project_of(tmp_path, "counts", demand=setting)
