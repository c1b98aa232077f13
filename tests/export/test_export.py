import geopandas
import pandas as pd
import pytest
import trackintel

import mobility
from mobility import MobilityError

READERS = {".parquet": geopandas.read_parquet, ".geojson": geopandas.read_file, ".gpkg": geopandas.read_file}


@pytest.fixture
def unpooled(prepared):
    return mobility.open(prepared.config.file, "privacy.min_people=1")


@pytest.mark.parametrize("suffix", READERS)
def test_geopandas_and_trackintel_load_visits_with_their_place_label_and_local_offset(prepared, tmp_path, suffix):
    prepared.export("visits", tmp_path / f"visits{suffix}")
    loaded, visits = READERS[suffix](tmp_path / f"visits{suffix}"), prepared.table("visits")
    assert loaded.crs.equals("EPSG:4326", ignore_axis_order=True)
    assert loaded.geometry.x.tolist() == pytest.approx(visits["lon"].tolist())
    assert loaded[["user_id", "place_id", "activity"]].equals(visits[["user_id", "place_id", "activity"]])
    assert (loaded["started_at"] == visits["started_at"]).all()
    assert loaded["started_at"][0].utcoffset() == pd.Timedelta("-1h")
    assert len(trackintel.io.read_staypoints_gpd(loaded)) == len(visits)


def test_trackintel_loads_stays_from_csv(prepared, tmp_path):
    prepared.export("stays", tmp_path / "stays.csv")
    loaded = trackintel.read_staypoints_csv(
        tmp_path / "stays.csv", columns={"geometry": "geom"}, index_col=None, crs=4326
    )
    assert loaded["finished_at"].tolist() == prepared.table("stays")["finished_at"].tolist()
    assert "-01:00," in (tmp_path / "stays.csv").read_text()


@pytest.mark.parametrize("suffix", [".csv", *READERS])
def test_every_table_of_both_tasks_is_exported_whole(unpooled, taxis, tmp_path, suffix):
    for project in (unpooled, taxis):
        for name in set(project.tables.names()) - {"trips", "flows", "region_functions", "predictions"} | {"quality"}:
            path = tmp_path / f"{name}{suffix}"
            project.export(name, path)
            read = {".csv": pd.read_csv, ".parquet": pd.read_parquet}.get(suffix, geopandas.read_file)
            assert len(read(path)) == len(project.table(name)), name


def test_places_are_polygons_and_moves_are_lines(unpooled, taxis, tmp_path):
    for project, name, kind in (
        (unpooled, "places", "Polygon"),
        (unpooled, "transitions", "LineString"),
        (taxis, "trips", "LineString"),
    ):
        project.export(name, tmp_path / "out.parquet")
        assert set(geopandas.read_parquet(tmp_path / "out.parquet").geom_type) == {kind}


def test_a_large_table_streams_to_the_same_rows(prepared, tmp_path, monkeypatch):
    monkeypatch.setattr("mobility.export.layers._SORTED_UP_TO", 0)
    prepared.export("visits", tmp_path / "visits.csv")
    assert sorted(pd.read_csv(tmp_path / "visits.csv")["place_id"]) == sorted(prepared.table("visits")["place_id"])


def test_the_matrix_adds_up_to_the_trips_kept(taxis, tmp_path):
    taxis.export("od", tmp_path / "od.csv")
    kept = taxis.table("quality").query("source == 'trips' and outcome == 'kept'")["rows"].item()
    assert pd.read_csv(tmp_path / "od.csv")["trips"].sum() == kept


def test_the_matrix_counts_the_chosen_local_dates_days_and_hours(taxis, tmp_path):
    taxis.export(
        "od",
        tmp_path / "od.csv",
        first="2024-01-09",
        last="2024-01-14",
        days="Sunday-tue,fri",
        hours="23-01,08",
    )
    trips, regions = taxis.table("trips"), set(taxis.table("regions")["region_id"])
    local = trips["started_at"].dt.tz_convert(taxis.config.timezone).dt
    chosen = trips[local.day.between(9, 14) & local.weekday.isin([6, 0, 1, 4]) & local.hour.isin([23, 0, 1, 8])]
    ends = chosen[["origin_id", "destination_id"]]
    expected = ends.where(ends.isin(regions), "other").value_counts().to_dict()
    assert len(expected) > 100
    assert pd.read_csv(tmp_path / "od.csv", index_col=[0, 1])["trips"].to_dict() == expected


@pytest.mark.parametrize(
    ("table", "name", "selection", "message"),
    [
        ("stay", "a.csv", {}, "no table 'stay'"),
        ("trips", "a.xlsx", {}, "must end in"),
        ("od", "a.csv", {"hours": "7-25"}, "not understood"),
        ("od", "a.csv", {"first": "1/2/2024"}, "not a date"),
        ("od", "a.csv", {"first": "2024-01-10", "last": "2024-01-09"}, "after the last"),
        ("od", "a.csv", {"by": "purpose"}, "Here it can by: date, day, hour"),
        ("presence", "a.csv", {}, "name none"),
        ("trips", "a.csv", {"days": "mon"}, "no other table"),
    ],
)
def test_a_mistake_is_named_and_an_earlier_file_is_kept(taxis, tmp_path, table, name, selection, message):
    (tmp_path / name).write_text("earlier")
    with pytest.raises(MobilityError, match=message):
        taxis.export(table, tmp_path / name, **selection)
    assert (tmp_path / name).read_text() == "earlier"
