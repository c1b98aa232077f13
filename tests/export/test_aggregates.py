"""What leaves a workspace of people, beside counts made with pandas and GeoPandas."""

import stat
from collections import Counter, defaultdict

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

import mobility
from mobility import MobilityError
from mobility.export.filters import Times
from mobility.export.pooling import PEOPLE, ROWS, pool
from mobility.export.presence import hours_of

ENDS = ["origin_id", "destination_id"]


def exported(project, name, folder, **selection):
    project.export(name, folder / "out.csv", **selection)
    return pd.read_csv(folder / "out.csv", dtype=dict.fromkeys(["region_id", *ENDS], str))


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from(["x", "y", None]), st.integers(0, 5))), st.data())
def test_pooling_counts_each_person_once_however_the_rows_come(rows, data):
    def cells(labelled):
        people = defaultdict(set)
        for *cell, person in labelled:
            people[tuple(cell)] |= {person} - {0}  # who is not known
        return people

    expected = rows
    for column in (0, 1):
        small = {cell for cell, people in cells(expected).items() if len(people) < 3}
        expected = [(*row[:column], "other", *row[column + 1 :]) if row[:2] in small else row for row in expected]
    frame = pd.DataFrame(rows, columns=["zone", "group", "user_id"])
    frame["user_id"] = frame["user_id"].map(lambda person: f"u{person}" if person else None)
    cut = data.draw(st.integers(0, len(rows)))
    batches = [part.astype("category") for part in (frame[:cut], frame[cut:])]
    found = pool(batches, ["zone", "group"], [["zone"], ["group"]], 3).published
    found = {
        (zone, None if pd.isna(group) else group): counts
        for zone, group, *counts in found[["zone", "group", ROWS, PEOPLE]].itertuples(index=False)
    }
    sizes = Counter(row[:2] for row in expected)
    assert found == {cell: [sizes[cell], len(people)] for cell, people in cells(expected).items()}


@pytest.mark.parametrize(
    ("timezone", "span", "selection", "hours"),
    [
        ("UTC", ("2024-01-08 08:00Z", "2024-01-08 10:00Z"), {}, ["08:00+0000", "09:00+0000"]),
        ("UTC", ("2024-01-08 08:00Z", "2024-01-08 08:00Z"), {}, ["08:00+0000"]),
        ("Asia/Kolkata", ("2024-01-08 08:20Z", "2024-01-08 08:40Z"), {}, ["13:00+0530", "14:00+0530"]),
        ("America/Chicago", ("2024-11-03 06:30Z", "2024-11-03 07:30Z"), {}, ["01:00-0500", "01:00-0600"]),
        ("UTC", ("2024-01-07 20:00Z", "2024-01-08 01:10Z"), {"first": "2024-01-08"}, ["00:00+0000", "01:00+0000"]),
        ("UTC", ("2024-01-07 20:00Z", "2024-01-09 12:00Z"), {"days": "mon", "hours": 0}, ["00:00+0000"]),
    ],
)
def test_a_stay_counts_in_each_local_hour_that_it_reaches_into(timezone, span, selection, hours):
    ((_, found),) = hours_of(
        *(np.array([pd.Timestamp(at).timestamp()]) for at in span), Times.of(timezone, **selection)
    )
    assert pd.to_datetime(found, unit="s", utc=True).tz_convert(timezone).strftime("%H:%M%z").tolist() == hours


@pytest.fixture(scope="module")
def zones(prepared, tmp_path_factory):
    """Eight of nine squares over the city, in a projected CRS."""
    stays = prepared.table("stays")
    x, y = (np.linspace(stays[axis].min() - 1e-4, stays[axis].max() + 1e-4, 4) for axis in ("lon", "lat"))
    boxes = [shapely.box(x[i], y[j], x[i + 1], y[j + 1]) for i in range(3) for j in range(3)][1:]
    frame = geopandas.GeoDataFrame({"TAZ_ID": [f"0{at}" for at in range(8)]}, geometry=boxes, crs=4326)
    frame.to_crs(3857).to_file(path := tmp_path_factory.mktemp("zones") / "zones.gpkg")

    def of(lon, lat):
        points = geopandas.GeoDataFrame(geometry=geopandas.points_from_xy(lon, lat), index=lon.index, crs=4326)
        return points.sjoin(frame, "left")["TAZ_ID"].fillna("other")

    return path, of


def test_the_matrix_has_the_cells_that_ten_people_share_and_loses_no_trip(prepared, zones, tmp_path, capsys):
    found = exported(prepared, "od", tmp_path, zones=zones[0], by="Purpose", days="mon-fri", last="2024-01-24")
    trips = prepared.table("trips")
    local = trips["started_at"].dt.tz_convert(prepared.config.timezone).dt
    trips = trips[(local.weekday < 5) & (local.day <= 24)]
    trips = trips.assign(**{end: zones[1](trips[f"{end[:-2]}lon"], trips[f"{end[:-2]}lat"]) for end in ENDS})
    cells = trips.groupby([*ENDS, "purpose"])["user_id"].agg(["size", "nunique"]).drop(("other", "other"))
    shared = cells.query("nunique >= 10")["size"]
    assert list(found) == [*ENDS, "purpose", "trips", "geometry"]
    assert len(shared) > 2 and cells.query("nunique < 10")["size"].max() >= 10
    assert found.set_index([*ENDS, "purpose"])["trips"].drop(("other", "other")).to_dict() == shared.to_dict()
    assert found["trips"].sum() == len(trips)
    assert f"{cells.query('nunique < 10')['size'].sum():,} of {len(trips):,} trips" in capsys.readouterr().err
    assert (tmp_path / "out.csv").stat().st_mode & stat.S_IRGRP


def test_presence_counts_distinct_people_and_writes_no_number_under_ten(prepared, zones, tmp_path):
    found = exported(prepared, "presence", tmp_path, zones=zones[0], first="2024-01-12", last="2024-01-13")
    stays = prepared.table("stays")
    stays["region_id"], expected = zones[1](stays["lon"], stays["lat"]), {}
    for hour in pd.date_range("2024-01-12", periods=48, freq="h", tz=prepared.config.timezone):
        there = stays[(stays["started_at"] < hour + pd.Timedelta("1h")) & (stays["finished_at"] > hour)]
        is_shared = there.groupby("region_id")["user_id"].transform("nunique") >= 10
        people = there.groupby(there["region_id"].where(is_shared, "other"))["user_id"].nunique()
        expected |= {(zone, hour): count for zone, count in people.items() if count >= 10}
    assert list(found) == ["region_id", "hour", "people"]
    assert {zone for zone, _ in expected} > {"other"}
    assert (
        found.assign(hour=pd.to_datetime(found["hour"])).set_index(["region_id", "hour"])["people"].to_dict()
        == expected
    )


def test_by_purpose_people_sleep_at_home_and_spend_the_morning_at_work(prepared, tmp_path):
    project = mobility.open(prepared.config.file, "privacy.min_people=1")
    project.export("presence", tmp_path / "out.gpkg", by="purpose", days="tue", hours="3,10")
    found = geopandas.read_file(tmp_path / "out.gpkg")
    shares = pd.crosstab(found["hour"].dt.hour, found["purpose"], found["people"], aggfunc="sum", normalize="index")
    assert shares.loc[3, "home"] > 0.9 and shares.loc[10, "work"] > 0.8
    assert set(found.geom_type) == {"Polygon"}
    assert stat.S_IMODE((tmp_path / "out.gpkg").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("name", "keys", "total", "people"),
    [
        ("places", ["place_id"], "train_visits", "train_users"),
        ("transitions", ["from_place_id", "to_place_id"], "transitions", "users"),
    ],
)
def test_stored_totals_are_pooled_too(prepared, tmp_path, name, keys, total, people):
    found = exported(mobility.open(prepared.config.file, "privacy.min_people=3"), name, tmp_path).set_index(keys)
    stored = prepared.table(name).set_index(keys)
    shared = stored[stored[people] >= 3]
    assert 0 < len(shared) < len(stored) and found[total].sum() == stored[total].sum()
    assert found.drop("other")[[total, people]].sort_index().equals(shared[[total, people]].sort_index())
    assert found.loc[["other"], "geometry"].isna().all()


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".geojson", ".gpkg"])
def test_rows_of_people_are_their_owners_alone_and_say_so(prepared, taxis, tmp_path, suffix, capsys):
    for project, name, is_personal in [
        (prepared, "users", True),
        (prepared, "areas", False),
        (taxis, "regions", False),
    ]:
        (path := tmp_path / f"{name}{suffix}").write_text("an earlier file, which anyone may read")
        project.export(name, path)
        assert (stat.S_IMODE(path.stat().st_mode) == 0o600) == is_personal
        assert capsys.readouterr().err.count("personal data") == is_personal
    assert len(list(tmp_path.iterdir())) == 3


def test_check_ins_are_counted_by_the_configs_zones_and_a_column_of_their_own(spark, tmp_path):
    """Twelve staff and one director go from west to east. No one has enough visits to be kept for training."""
    column, day = 'Job "title"; --', pd.Timestamp("2024-03-05")
    visits = pd.DataFrame(
        (f"p{person}", day + pd.Timedelta(hours=hour), lon, 0.5, "director" if person == 12 else "=staff")
        for person in range(13)
        for hour, lon in ((8.5, 0.99), (9.5, 1.01))
    )
    visits.to_csv(tmp_path / "visits.csv", index=False, header=["user_id", "started_at", "lon", "lat", column])
    boxes = [shapely.box(0, 0, 1, 1), shapely.box(1, 0, 2, 1)]
    geopandas.GeoDataFrame({"name": ["West", "East"]}, geometry=boxes, crs=4326).to_file(tmp_path / "zones.geojson")
    inputs = {"visits": tmp_path / "visits.csv", "zones": tmp_path / "zones.geojson", "extra_columns": [column]}
    project = mobility.open({"timezone": "UTC", "input": inputs, "workspace": tmp_path / "work"})
    project.prepare()
    (tmp_path / "zones.geojson").unlink()
    assert exported(project, "od", tmp_path, by=[column]).iloc[:, :4].values.tolist() == [
        ["West", "East", "'=staff", 12],
        ["other", "other", "other", 1],
    ]
    assert exported(project, "presence", tmp_path, by=column).drop(columns="hour").values.tolist() == [
        ["East", "'=staff", 12],
        ["West", "'=staff", 12],
    ]
    assert exported(project, "od", tmp_path, by=["day", "hour", "date"]).iloc[0, 2:6].tolist() == [
        "tue",
        9,
        "2024-03-05",
        13,
    ]
    assert exported(project, "presence", tmp_path, days="sun").empty
    assert exported(project, "od", tmp_path, days="sun").empty
    with pytest.raises(MobilityError, match="cannot be counted by 'user_id'"):
        project.export("od", tmp_path / "out.csv", by="user_id")
