"""Who, when and where: what a column or a name means is known, or asked."""

from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mobility import MobilityError
from mobility.sources import delimited
from mobility.sources.layouts import TRIPS, VISITS
from mobility.sources.rows import REASON

FIX = "2024-03-05 08:00:00,13.4,52.5"
MOMENT = datetime(2024, 3, 5, 7, tzinfo=UTC)


@pytest.mark.parametrize(
    ("names", "extra", "users"),
    [
        (["2024/03/05/part-0.csv", "2024/03/06/part-0.csv"], "caid", ["9", "9"]),
        (["month=2024-01/device_id=a%2Fb/0.csv", "month=2024-02/device_id=c/0.csv"], "speed", ["a/b", "c"]),
        (["user=__HIVE_DEFAULT_PARTITION__/0.csv", "user=c/0.csv"], "speed", [None, "c"]),
        (["ann/gps/1.csv", "bob/gps/1.csv"], "Altitude (m)", ["ann", "bob"]),
        ([f"{n}-2024-4000-8000-202401000000.csv" for n in ("20240101", "a0b1c2d3")], "speed", None),
    ],
)
def test_the_user_is_its_column_or_partition_and_only_then_a_name(save, read, names, extra, users):
    for name in names:
        save(name, f"time,lon,lat,{extra}\n{FIX},9\n")
    assert read()["user_id"] == (users or [name.removesuffix(".csv") for name in names])


@pytest.mark.parametrize(
    ("names", "extra", "cause"),
    [
        (["week1.csv", "week2.csv"], "taxi_id", "could be 'taxi_id'"),
        (["north.csv", "south.csv"], "plate", "could be 'plate'"),
        (["north.csv", "south.csv"], "candidate_id", "could be 'candidate_id'"),
        (["week1.csv", "week2.csv"], "speed", "'week1' may not be"),
        (["gps_jan.csv", "gps_feb.csv"], "speed", "'gps_feb' may not be"),
        (["2023/a.csv", "2024/a.csv"], "speed", "'2023' may not be"),
        (["city=a/0.csv", "city=b/0.csv"], "speed", "'city=a' may not be"),
        (["all/ann.csv", "all/bob.csv"], "speed", "'all' may not be"),
    ],
)
def test_a_name_is_not_taken_for_the_user_where_it_could_be_something_else(save, read, names, extra, cause):
    for name in names:
        save(name, f"time,lon,lat,{extra}\n{FIX},9\n")
    with pytest.raises(MobilityError, match=f"{cause}.*input.columns.user_id.*input.user_from"):
        read()
    assert read(columns={"user_id": extra})["user_id"] == ["9", "9"]


@pytest.mark.parametrize("other", ["timestamp,accuracy,x,y,z\n1709622000,3,0.1,9.8,0.2", "ts,x,y\n1709622000,40,80"])
def test_another_sensor_s_files_are_not_mixed_in(tmp_path, save, read, other):
    for person in ("ann", "bob"):
        save(f"{person}/gps/1.csv", f"time,lon,lat\n{FIX}")
        save(f"{person}/sensor/1.csv", other)
    with pytest.raises(MobilityError, match=r"sensor/1\.csv has x.*pattern"):
        read()
    assert read(tmp_path / "*/gps")["user_id"] == ["ann", "bob"]


@pytest.mark.parametrize(
    ("line", "header"),
    [
        (f"1,{FIX}", "user_id time lon lat"),
        (f"1,{FIX},", "user_id time lon lat"),
        (f"1,{FIX}".replace(",", "\t"), "user_id time lon lat"),
        (f"1,{FIX}".replace(",", ";").replace(".", ","), "user_id time lon lat"),
        (f"1,{FIX}".replace(",", " "), "user_id date time lon lat"),
        ("  52.5   13.4 0 0 1709622000 1 ", "lat lon - - time user_id"),
    ],
)
def test_a_file_without_a_header_is_read_by_input_header(save, read, line, header):
    save("a.txt", f"{line}\n{line}\n")
    with pytest.raises(MobilityError, match=r"has no header.*input\.header"):
        read()
    with pytest.raises(MobilityError, match=r"input\.header names 3 columns"):
        read(header=["time", "lon", "lat"])
    save("b.csv", f"lat,lon,time,user_id\n52.5,13.4,{MOMENT},1\n")
    rows = read(header=header.split())
    assert [rows[name] for name in ("user_id", "time", "lon", "lat")] == [
        [one] * 3 for one in ("1", MOMENT, 13.4, 52.5)
    ]


def test_the_public_cab_traces_are_read_as_numpy_reads_them(shared_data, read):
    path = shared_data / "cabs" / "new_abboip.txt.gz"
    rows = read(path, timezone="America/Los_Angeles", header=["lat", "lon", "occupied", "time"], user_from="file")
    read_here = np.column_stack([rows["lat"], rows["lon"], [moment.timestamp() for moment in rows["time"]]])
    assert np.array_equal(read_here, np.loadtxt(path, usecols=(0, 1, 3)))
    assert set(rows["user_id"]) == {"new_abboip"}


@pytest.mark.parametrize(
    ("names", "values"),
    [
        ("utcTimestamp", "Tue Mar 05 07:00:00 +0000 2024"),
        ("utc_datetime", "2024-03-05 07:00"),
        ("Time (UTC)", "2024-03-05 07:00"),
        ("local_time,timestamp_gmt", "2024-03-05 16:00,2024-03-05 07:00"),
        ("local_time,timestamp", "2024-03-05 16:00,1709622000"),
        ("Date,Local Time", "2024-03-05,08:00"),
        ("UTC Date,UTC Time", "2024/03/05,07:00:00"),
        ("time", "202403050800"),
        ("time", "2024030508"),
        ("time", "1.709622E9"),
        ("date,time", "20240305,080000"),
        ("date,time", "5 Mar 2024,8 AM"),
        ("date,time", "2024-03-05T00:00:00+01:00,08:00"),
        ("date,time", "2024-03-05,1709622000"),
        ("date,hour", "2024-03-05,8"),
        ("date,hour", "2024-03-05 08:00:00,7"),
    ],
)
def test_each_way_to_lay_out_a_time_gives_the_same_instant(save, read, names, values):
    save("a.csv", f"user_id,lon,lat,{names}\nu,13.4,52.5,{values}\n")
    assert read()["time"][0] == MOMENT


@pytest.mark.parametrize(
    ("names", "values", "cause"),
    [
        ("time", "1.70471E+12", "lost their last digits"),
        ("date,time", "2024-03-05,28800", "several units"),
        ("date,time", "2024-03-05,0800", "several units"),
        ("date,hour,minute", "2024-03-05,8,30", "hours and minutes"),
        ("date,Clock Reading", "2024-03-05,08:00", "only dates.*'Clock Reading'.*input.columns.time"),
    ],
)
def test_a_time_that_could_be_misread_is_refused_with_the_cause(save, read, names, values, cause):
    save("a.csv", f"user_id,lon,lat,{names}\nu,13.4,52.5,{values}\n")
    with pytest.raises(MobilityError, match=rf"a\.csv.*{cause}"):
        read()


@pytest.mark.parametrize(
    "times",
    [
        {"date": pa.array(["2024-03-05"], pa.large_string()), "time": pa.array(["08:00"], pa.large_string())},
        {"date": [date(2024, 3, 5)], "time": [time(8)]},
        {"date": [datetime(2024, 3, 5)], "time": [timedelta(hours=8)]},
        {"date": pa.array(["2024-03-05"]).dictionary_encode(), "hour": [8]},
        {"time": [datetime(2024, 3, 5, 8)]},
        {"time": [MOMENT]},
    ],
)
@pytest.mark.parametrize("int96", [False, True])
def test_each_way_to_store_a_time_in_parquet_gives_the_same_instant(tmp_path, read, times, int96):
    table = pa.table({"user_id": ["u"], "lon": [13.4], "lat": [52.5], **times})
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=int96)
    assert read()["time"] == [MOMENT]


def test_tlc_s_times_are_local_though_spark_wrote_them(shared_data, read):
    zone = "America/New_York"
    rows = read(shared_data / "nyc/green_2020_2021/green_tripdata_2020-12.parquet", TRIPS, zone)
    assert sorted(rows["started_at"])[20].astimezone(ZoneInfo(zone)).strftime("%d %H") == "01 00"


@pytest.mark.parametrize(
    ("names", "values"),
    [
        ("start_date,start_time,end_date,end_time", "2024-03-05,23:00,2024-03-06,01:00"),
        ("Start Date,Start Hour,End Date,End Hour", "05 Mar 2024,23,06 Mar 2024,1"),
        ("date,start_time,end_time", "2024-03-05,23:00,01:00"),
        ("start_date,end_date", "2024-03-05 23:00,2024-03-06 01:00"),
        ("start_time_utc,end_time_utc", "2024-03-05 22:00,2024-03-06 00:00"),
    ],
)
@pytest.mark.parametrize("layout", [VISITS, TRIPS], ids=["visits", "trips"])
def test_a_span_takes_its_dates_from_their_own_columns(save, read, names, values, layout):
    rows = read(save("a.csv", f"user,place,origin_zone,destination_zone,{names}\nu,p,1,2,{values}"), layout)
    assert rows["started_at"] + rows["finished_at"] == [MOMENT + timedelta(hours=hours) for hours in (15, 17)]


@pytest.mark.parametrize("missing", ["NA", "NULL", "\\N", "NaT", "n/a", " "])
def test_a_missing_value_is_missing_however_it_is_written(save, read, missing):
    rows = read(save("a.csv", f"user,started_at,lon,lat,finished_at,place_id\nNA,{FIX},{missing},{missing}"), VISITS)
    assert [rows[name] for name in ("user_id", "finished_at", "place_id", REASON)] == [["NA"], [None], [None], [None]]


def test_a_trip_s_id_and_duration_come_only_from_names_that_mean_nothing_else(save, read):
    ends = "start_time,origin_zone,destination_zone\n"
    save("a.csv", f'Trip ID,Trip Seconds,{ends}007,"1,480",2024-03-05,1,2')
    save("b.csv", f"id,bike_id,duration,{ends}1,2,3,2024-03-05,1,2")
    rows = read(layout=TRIPS)
    assert (rows["trip_id"], rows["duration_s"]) == (["007", None], [1480, None])


def test_a_zone_id_that_pandas_wrote_as_a_float_is_the_same_zone(save, read):
    rows = read(save("a.csv", "start_time,origin_zone,destination_zone\n2024-03-05,7.0,1.10"), TRIPS)
    assert rows["origin_zone"] + rows["destination_zone"] == ["7", "1.10"]


CITIES = {
    "Europe/Berlin": (13.4, 52.5),
    "Asia/Kolkata": (77.2, 28.6),
    "Asia/Calcutta": (77.2, 28.6),
    "America/Sao_Paulo": (-46.6, -23.5),
    "Europe/Istanbul": (28.95, 41.05),
    "Europe/London": (-0.1, 51.5),
}


@pytest.mark.parametrize("timezone", CITIES)
def test_axes_are_judged_on_all_files_against_the_time_zone(save, read, timezone):
    def write(name, lon, lat):
        save(name, f"user_id,time,lon,lat\nu,2024-03-05,{lon},{lat}")

    write("a.csv", -80.2, 25.8)
    for name in ("b.csv", "c.csv"):
        write(name, *CITIES[timezone])
    assert len(read(timezone=timezone)["lon"]) == 3
    for name in ("c.csv", "b.csv"):  # one of them, then most
        write(name, *CITIES[timezone][::-1])
        with pytest.raises(MobilityError, match=r"[bc]\.csv look swapped"):
            read(timezone=timezone)


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("minutes", [7, 30, 60])
@pytest.mark.parametrize("block_bytes", [200, 1 << 20])
def test_file_order_settles_the_night_the_clocks_go_back(save, read, monkeypatch, newest_first, minutes, block_bytes):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", block_bytes)
    starts = datetime(2023, 11, 5, 3, 30, tzinfo=UTC), datetime(2024, 11, 3, 3, 30, tzinfo=UTC)
    steps = range(0, 360, minutes)
    fixes = [(user, start + timedelta(minutes=step)) for start in starts for step in steps for user in "ab"]
    fixes = fixes[::-1] if newest_first else fixes
    lines = (f"{user},{at.astimezone(ZoneInfo('America/Chicago')):%F %T},-87.7,41.9" for user, at in fixes)
    rows = read(save("a.csv", "\n".join(["user_id,time,lon,lat", *lines])), timezone="America/Chicago")
    assert list(zip(rows["user_id"], rows["time"], strict=True)) == fixes


@pytest.mark.parametrize("times", ["00:50 01:10 01:10 01:50 02:10", "02:10 01:50 00:10 01:10 01:05 01:40"])
def test_a_duplicate_or_a_shuffled_file_keeps_the_earlier_hour(save, read, times):
    lines = (f"u,2024-11-03 {at},-87.7,41.9" for at in times.split())
    rows = read(save("a.csv", "\n".join(["user_id,time,lon,lat", *lines])), timezone="America/Chicago")
    assert not any(moment.hour == 7 for moment in rows["time"])


def test_a_negative_accuracy_marks_an_invalid_fix(save, read):
    save("a.csv", f"user_id,time,lon,lat,accuracy\nu,{FIX},-1\nu,{FIX},0\nu,{FIX},")
    assert read()[REASON] == ["negative accuracy", None, None]


@pytest.mark.parametrize("seed", range(5))
def test_rows_keep_their_order_whatever_their_width(save, read, seed):
    endings = np.random.default_rng(seed).choice(["", "", ",", ",,", ",x", "\n", "\n  "], 40)
    save("a.csv", "\n".join(["user_id,time,lon,lat", *(f"{n},{FIX}{end}" for n, end in enumerate(endings))]))
    rows = read()
    assert [None if reason else user for user, reason in zip(rows["user_id"], rows[REASON], strict=True)] == [
        None if end == ",x" else str(n) for n, end in enumerate(endings)
    ]
