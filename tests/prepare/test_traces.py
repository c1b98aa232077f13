import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Geod
from stay_accuracy import our_stays, score

from mobility.core.geometry import distance_m, on_sphere_m
from mobility.prepare.settings import CleanRules, StayRules
from mobility.prepare.traces import analyse_traces
from mobility.sources.layouts import FIXES
from mobility.sources.rows import typed_rows
from mobility.sources.synthetic.city import City
from mobility.sources.synthetic.people import simulate_people
from mobility.sources.times import Clock

A, B, FAR = (47.37, 8.54), (47.38, 8.54), (51.87, 8.54)
DAY = pd.Timestamp("2024-01-10", tz="UTC")
both_methods = pytest.mark.parametrize("method", ["paper", "robust"])


def analyse(*fixes, method="robust", clean=None):
    """Each fix is (hh:mm or minutes, (lat, lon)), with an optional accuracy."""
    times = [DAY + pd.Timedelta(f"{fix[0]}:00" if isinstance(fix[0], str) else f"{fix[0]}min") for fix in fixes]
    raw = {
        "user_id": ["u"] * len(fixes),
        "time": times,
        "lat": [float(fix[1][0]) for fix in fixes],
        "lon": [float(fix[1][1]) for fix in fixes],
        "accuracy_m": [fix[2] if len(fix) > 2 else None for fix in fixes],
    }
    rows = typed_rows({name: pa.array(values) for name, values in raw.items()}, FIXES, Clock("UTC"))
    return analyse_traces(rows, clean or CleanRules(), StayRules(method=method), "UTC")


def spans(traces):
    return [(f"{stay['started_at']:%H:%M}", f"{stay['finished_at']:%H:%M}") for stay in traces.stays.to_pylist()]


def seen(traces):
    return [(f"{stay['started_at']:%H:%M}", f"{stay['last_seen_at']:%H:%M}") for stay in traces.stays.to_pylist()]


@pytest.mark.parametrize(("method", "left"), [("paper", "09:10"), ("robust", "09:04")])
def test_a_trace_that_ends_at_rest_keeps_its_last_stay_unless_it_is_too_short(method, left):
    start = ("08:00", A), ("09:00", A), ("09:10", B)
    traces = analyse(*start, ("10:10", B), method=method)
    assert spans(traces) == [("08:00", left), ("09:10", "10:10")]
    assert seen(traces) == [("08:00", "09:00"), ("09:10", "10:10")]
    assert spans(analyse(*start, ("09:11", B), method=method)) == [("08:00", left)]


@both_methods
@pytest.mark.parametrize("later", [A, B])
def test_a_stay_before_a_long_gap_ends_at_its_last_fix(method, later):
    assert spans(analyse(("08:00", A), ("09:00", A), ("81:00", later), method=method)) == [("08:00", "09:00")]


@both_methods
@given(st.permutations([("08:00", A), ("08:00", A), ("08:30", A), ("08:30", (47.37009, 8.54)), ("09:00", A)]))
def test_repeated_times_leave_the_same_survivor_in_any_order(method, fixes):
    traces = analyse(*fixes, method=method)
    assert +traces.counts == {None: 3, "duplicate": 2}
    assert traces.stays["lat"].to_pylist() == pytest.approx([47.37], abs=1e-9)


@given(st.permutations([("08:00", A, 5.0), ("08:00", A, 9.0), ("08:00", B, 7.0), ("08:00", B, 8.0), ("09:00", A)]))
def test_rows_that_share_an_instant_but_lie_far_apart_are_no_duplicates(fixes):
    assert +analyse(*fixes).counts == {None: 2, "duplicate": 1, "two places at once": 2}


@both_methods
@pytest.mark.parametrize("wild", [[62], [-5], [125], [61, 62, 63], [-2, -1], [2], [31, 37]])
def test_wild_fixes_neither_split_a_stay_nor_delete_a_track(wild, method):
    fixes = [(480 + minute, A) for minute in range(0, 121, 5)] + [(480 + minute, FAR) for minute in wild]
    traces = analyse(*fixes, method=method)
    assert spans(traces) == [("08:00", "10:00")]
    assert traces.counts["speed spike"] == len(wild)


@both_methods
def test_a_real_flight_keeps_the_fixes_on_both_sides(method):
    traces = analyse(("08:00", A), ("09:00", A), *((580 + minute, FAR) for minute in range(0, 61, 5)), method=method)
    assert seen(traces) == [("08:00", "09:00"), ("09:40", "10:40")]


@both_methods
def test_rows_read_equal_rows_kept_plus_rows_rejected(method):
    nowhere = [(f"08:1{minute}", (0, 0)) for minute in range(3)]
    traces = analyse(("08:00", A), *nowhere, ("08:20", (400.2, 8.54)), ("08:30", B, 900.0), ("09:00", A), method=method)
    assert +traces.counts == {None: 2, "at (0, 0)": 3, "impossible position": 1, "poor accuracy": 1}
    assert spans(traces) == [("08:00", "09:00")]


@both_methods
def test_a_trace_with_no_usable_fix_has_no_stay(method):
    assert spans(analyse(("08:00", (0, 0)), method=method)) == []


@both_methods
def test_degrees_of_longitude_shrink_towards_the_pole(method):
    lon, lat = np.array([10.0, 10.0015]), np.array([60.0, 60.0])
    assert round(distance_m(lon[0], lat[0], lon[1], lat[1])) == 83
    assert round(np.linalg.norm(np.diff(on_sphere_m(lon, lat), axis=0))) == 83
    # 167 m, which would be 334 m at the equator.
    traces = analyse(("08:00", (60, 10)), ("08:30", (60, 10.003)), ("09:00", (60, 10.003)), method=method)
    assert spans(traces) == [("08:00", "09:00")]


@both_methods
def test_a_stay_on_the_date_line_is_not_moved_to_greenwich(method):
    fixes = [(480 + 10 * step, (-16.8, (179.9999, -179.9997)[step % 2])) for step in range(100)]
    assert analyse(*fixes, method=method).stays["lon"].to_pylist() == pytest.approx([-179.9999], abs=1e-5)


@both_methods
def test_people_are_told_apart_in_any_order_and_encoding(method):
    fixes = simulate_people(City(), count=3, days=2).fixes
    rows = typed_rows({name: pa.array(column) for name, column in fixes.items()}, FIXES, Clock("UTC"))

    def stays(rows):
        found = analyse_traces(rows, CleanRules(), StayRules(method=method), "UTC").stays
        return found.sort_by([("user_id", "ascending"), ("started_at", "ascending")])

    alone = pa.concat_tables(stays(rows.filter(pc.field("user_id") == user)) for user in fixes["user_id"].unique())
    assert len(alone) > 10
    for order in (np.arange(len(rows)), fixes["time"].argsort(), np.random.default_rng(0).permutation(len(rows))):
        chunks = (rows.take(part) for part in np.array_split(np.asarray(order), 3))
        coded = (chunk.set_column(0, "user_id", chunk["user_id"].dictionary_encode()) for chunk in chunks)
        assert stays(rows.take(np.asarray(order))) == stays(pa.concat_tables(coded)) == alone


def north(metres):
    return A[0] + metres / 111_195, A[1]


def track(*fixes):
    """Each is (minutes after 08:00, or a range of them; metres north of A)."""
    return [(480 + int(minute), north(metres)) for minutes, metres in fixes for minute in np.atleast_1d(minutes)]


HOPS = {
    "one fix": [([0, 30, 32, 120], 0), (31, 1200)],
    "one fix in ten minutes": [([0, 10, 20, 40, 120], 0), (30, 1200)],
    "several fixes": [([0, 30, 34, 120], 0), ([31, 32, 33], 1200)],
    "half an hour at a tower": [([0, 30, 60, 120], 0), (range(31, 60), 1200)],
    "a tower, then silence": [([0, 30, 120], 0), (range(31, 37), 1200)],
    "two towers": [([0, 30, 40, 120], 0), ([31, 33, 37], 900), ([32, 35, 38], -1400)],
    "a second device": [(range(0, 121, 4), 0), (range(1, 120, 4), 6000)],
    "a second device now and then": [(range(0, 121, 2), 0), ([11, 45, 47, 99], 6000)],
    "out of town": [([0, 120], 0), ([50, 60], 80_000)],
}


@pytest.mark.parametrize("case", HOPS)
def test_a_hop_that_returns_ends_no_stay_and_is_counted(case):
    home, *away = HOPS[case]
    traces = analyse(*track(home, *away))
    assert spans(traces) == [("08:00", "10:00")]
    assert traces.stays["lat"].to_pylist() == [A[0]]
    assert traces.counts["hop"] >= len(track(*away))
    assert analyse(*track(home, *away), method="paper").counts["hop"] == 0


def test_a_device_left_at_home_does_not_erase_the_working_day():
    traces = analyse(*track(([0, 50], 0), (range(70, 500, 5), 4000), (range(91, 500, 30), 0), ([530, 600], 0)))
    assert seen(traces) == [("08:00", "08:50"), ("09:10", "16:15"), ("16:50", "18:00")]


@pytest.mark.parametrize("wild", [["01:00"], ["03:30"], ["01:00", "02:00", "03:00"]])
def test_wild_fixes_in_a_quiet_night_are_no_stay(wild):
    traces = analyse(("00:00", A), *((time, north(950_000)) for time in wild), ("07:00", A))
    assert spans(traces) == [("00:00", "07:00")]


def test_a_lone_fix_across_town_is_believed_by_day_alone():
    assert spans(analyse(("00:00", A), ("01:00", north(4000)), ("07:00", A))) == [("00:00", "07:00")]
    assert seen(analyse(("08:00", A), ("09:00", north(4000)), ("15:00", A)))[-1] == ("09:00", "09:00")


def test_a_wild_first_fix_is_no_stay():
    assert spans(analyse(("01:00", north(950_000)), ("07:00", A), ("08:00", A))) == [("07:00", "08:00")]


ERRANDS = {
    "round the corner": [([62, 76], 150), (range(63, 76), 280)],
    "on foot, a fix every ten minutes": [([70, 80], 600)],
    "one fix in twenty minutes": [(80, 600)],
    "by car": [([61, 73], 700), ([62, 72], 1600), (range(63, 72), 2400)],
    "by car, a fix every five minutes": [([65, 70, 75], 2500)],
    "dropping someone off": [([61, 69], 500), ([62, 68], 1200), ([63, 67], 1900), ([64, 65, 66], 2400)],
}


@pytest.mark.parametrize("case", ERRANDS)
def test_a_real_short_errand_is_kept(case):
    away = sorted(track(*ERRANDS[case]))
    back = away[-1][0] + away[0][0] - 540
    traces = analyse(("08:00", A), ("09:00", A), *away, (back, A), ("12:00", A))
    assert seen(traces)[1][1] == "12:00"
    assert traces.stays["fixes"].to_pylist()[0] < 4
    assert traces.counts["hop"] == 0


def test_a_real_day_trip_by_air_is_kept():
    traces = analyse(("06:00", A), ("07:00", A), ("09:00", FAR), ("15:00", FAR), ("17:00", A), ("18:00", A))
    assert len(traces.stays) == 3


@pytest.mark.parametrize(("kmh", "silent_min"), [(102, 60), (60, 180), (15, 90), (5, 60), (800, 300)])
def test_silent_travel_is_no_stay(kmh, silent_min):
    minutes = [0, 3, 6, 6 + silent_min, 9 + silent_min]
    assert spans(analyse(*track(*((minute, minute * kmh / 0.06) for minute in minutes)))) == []


@pytest.mark.parametrize(("metres", "left"), [(600, "07:25"), (102_000, "06:07")])
def test_silence_is_dwelling_beyond_the_time_that_the_distance_needed(metres, left):
    assert spans(analyse(("19:00", A), ("31:30", north(metres)))) == [("19:00", left)]


@pytest.mark.parametrize(
    "fixes",
    [
        [(0, 189), ([2, 120, 240], 0), (122, -22)],
        [([0, 60, 180, 240], 0), (120, 260)],
        [([0, 20], 120), ([40, 60, 80], -90), ([100, 240], 60)],
        [([0, 100, 104, 240], 0), ([101, 103], 210), (102, 450)],
    ],
)
def test_one_stop_is_one_stay(fixes):
    assert spans(analyse(*track(*fixes))) == [("08:00", "12:00")]


def test_a_stay_lies_where_the_time_was_spent_and_not_on_the_way_there():
    walk = [(f"08:0{second // 60}", north(180 - second)) for second in (0, 60, 120, 180)]
    stays = analyse(*walk, ("17:00", A)).stays
    assert distance_m(*A[::-1], stays["lon"][0].as_py(), stays["lat"][0].as_py()) < 20


def test_where_a_stay_lies_tells_nothing_of_the_next_fix():
    soon, late = (analyse(*track((0, 0), (30, 50), (60, 90), later)).stays for later in ((62, 400), (500, 9000)))
    assert soon["lat"].to_pylist() == pytest.approx(late["lat"].to_pylist(), abs=1e-12)


@given(st.lists(st.tuples(st.sampled_from([1, 20, 45, 300, 1441]), st.sampled_from([0, 150, 250, 900, 90_000]))))
def test_robust_stays_are_long_enough_and_never_overlap(steps):
    minutes = np.cumsum([0, *(step for step, _ in steps)])
    traces = analyse(*track(*zip(minutes, [0, *(metres for _, metres in steps)], strict=True)))
    times = traces.stays.select(["started_at", "last_seen_at", "finished_at"]).to_pandas()
    assert pd.Series(times.to_numpy().ravel()).is_monotonic_increasing
    assert (times["finished_at"] - times["started_at"] >= pd.Timedelta("45min")).all()
    assert traces.counts.total() == len(minutes)


@pytest.mark.parametrize("every_s", [60, 600])
def test_robust_finds_the_citys_true_stays_and_keeps_its_errands(every_s):
    people = simulate_people(City(7), count=15, days=14, fix_every_s=every_s)
    robust, paper = (score(our_stays(people, method), people.true_stays) for method in ("robust", "paper"))
    assert robust["precision"] > 0.88 > paper["precision"]
    assert robust["recall"] > 0.95 > paper["recall"]
    assert robust["errands kept"] >= paper["errands kept"]


def reference_stays(fixes):
    """The paper's rule, written plainly and with another library's distances."""
    sphere, stays, anchor = Geod(a=6_371_000, b=6_371_000), [], 0
    for index, (minute, (lat, lon)) in enumerate([*fixes, (math.inf, A)]):
        silent = index > 0 and minute - fixes[index - 1][0] > 24 * 60
        if silent or sphere.inv(*fixes[anchor][1][::-1], lon, lat)[2] >= 200:
            end = fixes[index - 1][0] if silent else minute
            if end - fixes[anchor][0] >= 45:
                stays.append((fixes[anchor][0], end, np.mean([fix[1][0] for fix in fixes[anchor:index]])))
            anchor = index
    return stays


@given(
    st.lists(
        st.tuples(st.sampled_from([1, 20, 45, 300, 1440, 1441]), st.integers(-3, 3), st.integers(-3, 3)),
        min_size=1,
        max_size=40,
    )
)
def test_stays_agree_with_a_plain_reference(steps):
    minutes, north, east = np.cumsum(steps, axis=0).T.tolist()
    fixes = [(t, (47 + y * 0.0007, 8 + x * 0.0009)) for t, y, x in zip(minutes, north, east, strict=True)]
    stays = analyse(*fixes, method="paper", clean=CleanRules(max_speed_kmh=None)).stays.to_pandas()
    found = zip(
        *((stays[end] - DAY).dt.total_seconds() / 60 for end in ("started_at", "finished_at")),
        stays["lat"],
        strict=True,
    )
    np.testing.assert_allclose(list(found), reference_stays(fixes), rtol=1e-12)
