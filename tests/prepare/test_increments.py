"""Files that arrive one by one give the tables of a fresh run."""

import numpy as np
import pandas as pd
import pytest

from mobility import MobilityError
from mobility.core.manifest import Manifest
from mobility.sources.synthetic.city import TIMEZONE

FACTS = {"trips": "trips", "visits": "input_visits", "fixes": "stays"}


def cut(rows, parts):
    return [rows.iloc[part] for part in np.array_split(np.arange(len(rows)), parts)]


def send_all(daily, parts):
    for number, rows in enumerate(parts):
        daily.send(f"{number:02}.parquet", rows)


def duplicates(project):
    return project.table("quality").query("reason == 'duplicate'")["rows"].sum()


@pytest.mark.parametrize(
    ("kind", "method", "seed"),
    [
        ("trips", "robust", 0),
        ("visits", "robust", 1),
        ("fixes", "robust", 2),
        ("fixes", "paper", 3),
        pytest.param("pings", "robust", 4, marks=pytest.mark.slow),
    ],
)
def test_any_order_of_new_late_replaced_and_removed_files_gives_a_fresh_run(feed, request, kind, method, seed):
    rows, random = request.getfixturevalue(f"some_{kind}"), np.random.default_rng(seed)
    daily = feed(kind, stays={"method": method}, input={"extra_columns": ["network"] * (kind == "fixes")})
    edges = np.r_[0, np.sort(random.integers(len(rows), size=6)), len(rows)]
    # Neighbours overlap, so some rows come twice.
    waiting = {f"{n}.parquet": rows[edges[n] : edges[n + 1] + len(rows) // 50 * (n % 2)] for n in range(7)}
    sent = {}
    for step in ["new"] * 3 + list(random.permutation(["new", "late", "new", "again", "replace", "remove", "remove"])):
        name = str(random.choice(list(sent))) if sent else None
        if step in ("new", "late"):
            name = list(waiting)[int(step == "new" and len(waiting) == 5)]
            sent[name] = waiting.pop(name)
        elif step == "again":
            sent[name := f"{name[0]} (1).parquet"] = sent[name]
        elif step == "replace":
            sent[name] = sent[name].sample(frac=0.8, random_state=seed)
        if step == "remove":
            del sent[name]
            daily.withdraw(name)
        else:
            daily.send(name, sent[name])
        daily.update(allow_removal=True)
        assert len(sent) == 1 or not daily.last.increment.is_full
        if len(sent) > 2:
            daily.check()


@pytest.mark.parametrize("kind", FACTS)
def test_a_purged_feed_keeps_its_rows_and_old_days_keep_their_data_files(feed, request, kind):
    daily, rows = feed(kind, input={"keep_removed": True}), request.getfixturevalue(f"some_{kind}")
    old = set()
    for number, part in enumerate(parts := cut(rows, 6)):
        daily.send(f"{number}.parquet", pd.concat([parts[number - 1][-5:], part]) if number else part)
        daily.update()
        daily.purge(f"{number}.parquet")
        assert kind == "visits" or old <= daily.data_files(FACTS[kind])
        old = {file for file in daily.data_files(FACTS[kind]) if "settled=false" not in file}
    assert old
    state = daily.project().tables.digest()
    assert daily.update().tables.digest() == state
    daily.check()
    assert duplicates(daily.project()) > 0
    with pytest.raises(MobilityError, match=r"needs files which are gone: 0\.parquet"):
        daily.update("timezone=America/Denver")
    assert daily.project().tables.digest() == state


def test_late_fixes_read_only_the_files_that_they_overlap(feed, some_fixes, monkeypatch):
    daily, parts = feed("fixes"), cut(some_fixes.query("user_id == 'synthetic-003'"), 12)
    send_all(daily, parts)
    daily.withdraw("09.parquet")
    daily.update()
    for number in range(5):
        daily.purge(f"{number:02}.parquet")
    daily.send("09.parquet", parts[9])
    daily.update("input.keep_removed=true")
    daily.check()
    daily.send("early.parquet", parts[1][:3])
    with pytest.raises(MobilityError, match="came late"):
        daily.update("input.keep_removed=true")


def test_a_half_synced_folder_stops_the_run(feed, some_trips):
    daily = feed("trips")
    send_all(daily, cut(some_trips, 12))
    daily.update()
    daily.withdraw("00.parquet")
    (daily.inbox / "01.parquet").rename(daily.inbox / "renamed.parquet")
    before = daily.update().tables
    for name in ("02.parquet", "03.parquet"):
        daily.purge(name)
    with pytest.raises(MobilityError, match=r"drop 18% of the trips.*02\.parquet, 03\.parquet.*--allow-removal"):
        daily.project().prepare()
    assert daily.project().tables == before
    daily.project().prepare(allow_removal=True)
    assert set(daily.project().table("daily_quality")["file"]) == {path.name for path in daily.inbox.iterdir()}


@pytest.mark.parametrize("kind", ["trips", "fixes"])
def test_a_run_that_dies_before_its_manifest_doubles_nothing(feed, request, monkeypatch, kind):
    daily, parts = feed(kind), cut(request.getfixturevalue(f"some_{kind}"), 3)
    send_all(daily, parts[:2])
    before = daily.update().table(FACTS[kind])
    send_all(daily, parts)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Manifest, "save", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        daily.update()
    assert len(daily.project().table(FACTS[kind])) == len(before)
    daily.update()
    assert not daily.last.increment.is_full
    daily.check()


def test_daily_quality_counts_rows_by_local_day_and_file(feed):
    daily = feed("fixes")
    times = ["2024-03-05 23:59", "2024-03-06 00:00", "2024-03-06 00:00", "soon"]
    daily.send("a.parquet", pd.DataFrame({"user_id": "u", "time": times, "lon": -87.7, "lat": 41.9}))
    days = daily.update().table("daily_quality")
    assert list(days) == ["source", "day", "file", "outcome", "reason", "rows"]
    assert days.astype(str).to_numpy().tolist() == [
        ["fixes", "2024-03-05", "a.parquet", "kept", "None", "1"],
        ["fixes", "2024-03-06", "a.parquet", "kept", "None", "1"],
        ["fixes", "2024-03-06", "a.parquet", "rejected", "duplicate", "1"],
        ["fixes", "None", "a.parquet", "rejected", "unreadable time", "1"],
    ]


def test_a_file_sent_twice_counts_once_even_with_a_correction(feed, some_trips):
    daily = feed("trips")
    daily.send("a.parquet", twice := pd.concat([some_trips, some_trips[:10]]))  # equal rows of one file are real
    once = daily.update().table("trips")
    assert not duplicates(daily.project())
    daily.send("b.parquet", twice[100:].sample(frac=1, random_state=0))
    assert len(daily.update().table("trips")) == len(once)
    corrected = once.iloc[[500]][
        ["started_at", "finished_at", "origin_lon", "origin_lat", "destination_lon", "destination_lat"]
    ]
    row = np.flatnonzero(twice["origin_lon"] == corrected["origin_lon"].item())[0]
    daily.send("b.parquet", twice.assign(origin_lon=twice["origin_lon"] + 1e-5 * (np.arange(len(twice)) == row)))
    assert len(daily.update().table("trips")) == len(once) + 1
    daily.check()


def test_equal_rows_of_different_files_are_real_unless_they_share_an_id(feed, some_trips):
    daily, shared = feed("trips"), some_trips.iloc[[0, 40, 400, -1]]
    daily.send("a.parquet", pd.concat([some_trips[1:-1:2], shared]))
    daily.send("b.parquet", pd.concat([some_trips[2:-1:2], shared]))
    assert not duplicates(daily.update())
    kept = (
        daily.project()
        .table("trips")[:5]
        .drop(columns=["origin_id", "destination_id", "origin_name", "destination_name"])
    )
    daily.withdraw("b.parquet")
    daily.send("a.parquet", kept.assign(trip_id=list("vwxyy")))
    daily.send("c.parquet", kept[:1].assign(trip_id="v", origin_lon=kept["origin_lon"][:1] + 1e-4))
    assert daily.update(allow_removal=True).table("trips")["trip_id"].tolist() == list("vwxy")


@pytest.mark.parametrize(
    ("kind", "tables"), [("trips", ["trips"]), ("visits", ["visits"]), ("fixes", ["stays", "visits"])]
)
def test_filters_and_extra_columns_take_any_text(feed, request, tmp_path, kind, tables):
    odd, value = "Firm's `name`.x", "a'); DROP TABLE trips; --"
    rows = request.getfixturevalue(f"some_{kind}")
    time = pd.to_datetime(rows["time" if kind == "fixes" else "started_at"])
    day = (time.dt.tz_convert(TIMEZONE) if time.dt.tz else time).dt.date
    first, last = sorted(set(day))[1], sorted(set(day))[-2]
    rows = rows.assign(**{odd: np.where(np.arange(len(rows)) % 10, value, "other"), "VendorID": 2, "fixes": "theirs"})
    selection = {"from": first, "to": last, "where": {odd: value, "vendorid": [1, 2.0]}}
    daily = feed(kind, input={**selection, "extra_columns": [odd, "VendorID", "fixes"], "max_rejected_share": 0.2})
    send_all(daily, cut(rows, 2))
    (project := daily.project()).prepare()
    counts = project.table("quality").set_index("reason")["rows"]
    assert counts["outside input.from and input.to"] == (~day.between(first, last)).sum()
    assert counts["left out by input.where"] == (day.between(first, last) & (rows[odd] == "other")).sum()
    for name in tables:
        project.export(name, tmp_path / "out.parquet")
        for shown in (project.table(name), pd.read_parquet(tmp_path / "out.parquet")):
            theirs = "fixes" if name != "stays" else "extra_fixes"
            assert shown[[odd, "VendorID", theirs]].drop_duplicates().to_numpy().tolist() == [[value, "2", "theirs"]]
    with pytest.raises(MobilityError, match=r"no column for .*absent"):
        daily.update("input.extra_columns=[absent]")
