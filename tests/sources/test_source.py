import gzip
import io
import pickle
from datetime import UTC, datetime
from zipfile import ZIP_DEFLATED, ZipFile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import pytest
import shapely
from deltalake import DeltaTable, write_deltalake

from mobility import MobilityError
from mobility.sources import delimited
from mobility.sources.layouts import FIXES
from mobility.sources.settings import InputSettings
from mobility.sources.source import list_source, open_source

CLEAN = "user_id,time,lon,lat\n007,2024-01-13 09:00:00,8.54,47.37\n7,2024-01-13 10:30:00,8.55,47.38\n"
ROWS = [
    ("007", datetime(2024, 1, 13, 8, tzinfo=UTC), 8.54, 47.37, None),
    ("7", datetime(2024, 1, 13, 9, 30, tzinfo=UTC), 8.55, 47.38, None),
]


def read(path, timezone="Europe/Zurich", **options):
    settings = InputSettings(fixes=str(path), **options)
    rows = open_source(list_source(str(path), FIXES), FIXES, settings, timezone).read_all()
    return [tuple(row.values()) for row in rows.drop_columns("accuracy_m").to_pylist()]


def saved(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def clean_table():
    return pa.table(list(zip(*ROWS, strict=True))[:4], ["user_id", "time", "lon", "lat"])


FORMS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR alone": CLEAN.replace("\n", "\r"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "title and blank lines": "Export of 13 January, all users\n\n" + CLEAN.replace("\n", "\n\n"),
    "other names": CLEAN.replace("user_id,time,lon,lat", "Device ID, Timestamp, LONGITUDE, Latitude (deg)"),
    "trailing commas": CLEAN.replace("47.37", "47.37,").replace("47.38", "47.38,,"),
    "padding": CLEAN.replace(",", " , "),
    "quotes": "\n".join(",".join(f'"{field}"' for field in line.split(",")) for line in CLEAN.splitlines()),
    "American dates": CLEAN.replace("2024-01-13", "1/13/2024"),
    "date and time apart": CLEAN.replace("time", "date,time").replace("13 ", "13,"),
    "a note over two lines": CLEAN.replace("lat\n", "lat,note\n")
    .replace("37\n", '37,"a\nb"\n')
    .replace("38\n", "38,\n"),
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_a_file_as_people_save_it_gives_the_clean_rows(tmp_path, text):
    assert sorted(read(saved(tmp_path / "fixes.csv", text))) == ROWS


def test_rows_are_whole_across_block_borders(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 64)
    header, body = FORMS["a note over two lines"].split("\n", 1)
    assert read(saved(tmp_path / "fixes.csv", f"{header}\n{body * 50}")) == ROWS * 50


def test_a_stray_quote_loses_no_other_row(tmp_path):
    header, body = CLEAN.split("\n", 1)
    rows = read(saved(tmp_path / "fixes.csv", f'{header}\n{body}7,2024-01-13 11:00:00,8.5,"47.3\n{body * 3}'))
    assert len(rows) == 9
    assert sum(row in ROWS for row in rows) == 8


def test_gzip_and_a_stated_encoding_are_read(tmp_path):
    assert read(saved(tmp_path / "a.csv.gz", gzip.compress(CLEAN.encode()))) == ROWS
    assert read(saved(tmp_path / "b.csv", CLEAN.encode("utf-16")), encoding="utf-16") == ROWS
    with pytest.raises(MobilityError, match=r"input\.encoding"):
        read(tmp_path / "b.csv")


def test_each_file_is_read_by_its_own_header(tmp_path):
    saved(tmp_path / "a.csv", "LAT,Lng,UID,ts\n47.37,8.54,007,1705132800\n")
    pq.write_table(
        pa.table({"user": [7], "Tracked_At": [ROWS[1][1]], "x": ["8.55"], "y": [47.38]}),
        tmp_path / "b.parquet",
    )
    assert read(tmp_path) == ROWS
    assert read(tmp_path / "*.csv") == ROWS[:1]


def test_a_file_without_a_needed_column_is_refused_by_name(tmp_path):
    saved(tmp_path / "a.csv", CLEAN)
    saved(tmp_path / "b.csv", CLEAN.replace("lat", "north"))
    with pytest.raises(MobilityError, match=r"b\.csv has no column for lat"):
        read(tmp_path)
    assert read(tmp_path, columns={"lat": "north"}) == ROWS * 2


def test_a_mapping_to_a_column_that_is_not_there_is_refused(tmp_path):
    with pytest.raises(MobilityError, match="maps accuracy_m to 'acc'"):
        read(saved(tmp_path / "a.csv", CLEAN), columns={"accuracy_m": "acc"})


def test_a_delta_table_is_read_without_its_deleted_rows(tmp_path):
    write_deltalake(tmp_path, clean_table(), partition_by="user_id")
    assert sorted(read(tmp_path)) == ROWS
    DeltaTable(tmp_path).delete("user_id = '7'")
    assert read(tmp_path) == ROWS[:1]


def test_parquet_as_spark_writes_it_keeps_its_users_and_utc_times(tmp_path):
    pq.write_to_dataset(clean_table(), tmp_path, ["user_id"], use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(tmp_path) == ROWS


def test_geolife_tracks_are_in_gmt_and_named_by_their_folder(tmp_path):
    preamble = "Geolife trajectory\r\nWGS 84\r\nAltitude is in Feet\r\nReserved 3\r\n0,2,255,x,0,0,2,8\r\n0\r\n"
    saved(tmp_path / "Data/007/Trajectory/1.plt", preamble + "47.37,8.54,0,9,45304.33,2024-01-13,08:00:00")
    saved(tmp_path / "Data/7/Trajectory/1.plt", preamble + "47.38,8.55,0,9,45304.39,2024-01-13,09:30:00\r\n")
    saved(tmp_path / "Data/7/labels.txt", "Start Time\tEnd Time\tTransportation Mode\n")
    assert read(tmp_path) == ROWS


def test_the_user_is_the_file_name_only_where_that_is_safe(tmp_path):
    for user, rows in pd.read_csv(saved(tmp_path / "all.csv", CLEAN), dtype=str).groupby("user_id"):
        saved(tmp_path / "people" / f"{user}.csv", rows.drop(columns="user_id").to_csv(index=False))
        saved(tmp_path / "days" / f"2024-01-{user[-2:]}.csv", rows.drop(columns="user_id").to_csv(index=False))
    assert read(tmp_path / "people") == ROWS
    assert read(tmp_path / "people/7.csv", user_from="file") == ROWS[1:]
    for doubtful in ("days", "people/7.csv"):
        with pytest.raises(MobilityError, match="no column for user_id"):
            read(tmp_path / doubtful)


def test_an_ambiguous_day_and_month_is_refused_with_its_setting(tmp_path):
    path = saved(tmp_path / "a.csv", CLEAN.replace("2024-01-13", "01/02/2024"))
    with pytest.raises(MobilityError, match=r"01/02/2024.*input\.date_order"):
        read(path)
    assert read(path, date_order="day-first")[0][1].month == 2
    saved(tmp_path / "b.csv", FORMS["American dates"])
    assert read(tmp_path)[0][1].month == 1


@pytest.mark.parametrize(
    ("timezone", "lon", "lat"), [("Asia/Shanghai", 39.9, 116.4), ("America/New_York", 40.7, -74.0)]
)
def test_swapped_axes_are_refused(tmp_path, timezone, lon, lat):
    with pytest.raises(MobilityError, match="look swapped"):
        read(saved(tmp_path / "a.csv", f"user_id,time,lon,lat\nu,2024-01-13,{lon},{lat}\n"), timezone)


def test_every_bad_row_is_given_its_reason(tmp_path):
    reasons = {
        "u,2024-01-13,0.0,51.48": None,
        "u,2024-01-13,0,0": "at (0, 0)",
        "u,2024-01-13,8.54,400.2": "impossible position",
        "u,2024-01-13,n/a,47": "missing coordinates",
        "u,yesterday,8,47": "unreadable time",
        ",2024-01-13,8,47": "missing user",
        ",,,": "empty row",
        "u,2024-01-13,8": "malformed row",
        "u,2024-01-13,8,54,47,37": "malformed row",
    }
    rows = read(saved(tmp_path / "a.csv", "\n".join(["user_id,time,lon,lat", *reasons])))
    assert [row[-1] for row in rows] == list(reasons.values())


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "no rows"),
        ("a.csv", "user_id,time,lon,lat\n", "no rows"),
        ("a.parquet", "nonsense", "cannot be read"),
        ("a.docx", "x", "not a kind of file"),
    ],
)
def test_an_unusable_file_gets_a_clear_error(tmp_path, name, content, message):
    with pytest.raises(MobilityError, match=message):
        read(saved(tmp_path / name, content))


def test_archives_are_read_as_operators_publish_them(tmp_path):
    month = io.BytesIO()
    with ZipFile(month, "w", ZIP_DEFLATED) as archive:
        archive.writestr("2024-02.csv", CLEAN)
    with ZipFile(tmp_path / "2024.zip", "w", ZIP_DEFLATED) as archive:
        members = {
            "2024/01.csv": CLEAN,
            "2024/02.zip": month.getvalue(),
            "__MACOSX/2024/._01.csv": "\0",
            "README.txt": "Terms",
        }
        for name, content in members.items():
            archive.writestr(name, content)
    assert read(tmp_path / "2024.zip") == read(tmp_path) == ROWS * 2
    source = open_source(list_source(str(tmp_path), FIXES), FIXES, InputSettings(fixes="."), "UTC")
    assert len(pickle.loads(pickle.dumps(source)).read_all()) == 4  # as Spark sends it to a task


def test_a_gpx_track_is_in_utc_and_its_file_is_the_user(tmp_path):
    points = '<wpt lat="1" lon="1"/><trk><trkseg><trkpt lat="47.37" lon="8.54"><time>2024-01-13T08:00:00</time></trkpt>'
    saved(tmp_path / "007.gpx", f'<gpx xmlns="http://www.topografix.com/GPX/1/1">{points}</trkseg></trk></gpx>')
    assert read(tmp_path) == ROWS[:1]
    saved(tmp_path / "walk.gpx", "<gpx>")
    with pytest.raises(MobilityError, match="user_from"):
        read(tmp_path)
    with pytest.raises(MobilityError, match="is not GPX"):
        read(tmp_path / "walk.gpx")


def test_the_public_gpx_tracks_are_read_as_gdal_reads_them(shared_data):
    for path in (shared_data / "formats" / "gpx").glob("*.gpx"):
        _, points = pyogrio.read_arrow(path, layer="track_points")
        assert [row[2:4] for row in read(path)] == [
            shapely.from_wkb(wkb).coords[0] for wkb in points["wkb_geometry"].to_pylist()
        ]


@pytest.mark.parametrize("name", ["google", "gpsies", "posmo"])
def test_the_public_semicolon_files_are_read_as_pandas_reads_them(shared_data, name):
    path = shared_data / "formats" / f"{name}_trajectory.csv"
    expected = pd.read_csv(path, sep=";", float_precision="round_trip")
    times = pd.to_datetime(expected["tracked_at"], utc=True, format="ISO8601")
    _, time, lon, _, reasons = zip(*read(path, clock="utc"), strict=True)
    assert (pd.Series(time) - times).abs().max() <= pd.Timedelta("1us")
    assert (list(lon), set(reasons)) == (expected["longitude"].tolist(), {None})


@pytest.mark.parametrize(
    ("lon", "accuracy", "metres"),
    [
        ("8.5", "1,500", 1500),
        ("8.5", "1.500", 1.5),
        ("8,5", "1.500", 1500),
        ("8,5", "1,500", 1.5),
        ("8,5", "1 500,5", 1500.5),
        ("8.5", "12.5 m", 12.5),
    ],
)
def test_the_coordinates_decimal_mark_settles_thousands(tmp_path, lon, accuracy, metres):
    path = saved(tmp_path / "a.csv", f"user_id;time;lon;lat;accuracy\nu;2024-01-13;{lon};{lon};{accuracy}\n")
    source = open_source(list_source(str(path), FIXES), FIXES, InputSettings(fixes="."), "UTC")
    assert source.read_all()["accuracy_m"].to_pylist() == [metres]
