import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Geod

from mobility.core.geometry import distance_m, on_sphere_m
from mobility.prepare.settings import CleanRules, StayRules
from mobility.prepare.traces import analyse_traces
from mobility.sources.layouts import FIXES
from mobility.sources.rows import typed_rows
from mobility.sources.times import Clock

A, B, FAR = (47.37, 8.54), (47.38, 8.54), (51.87, 8.54)
DAY = pd.Timestamp("2024-01-10", tz="UTC")


def analyse(*fixes, clean=None):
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
    return analyse_traces(rows, clean or CleanRules(), StayRules(), "UTC")


def spans(traces):
    return [(f"{stay['started_at']:%H:%M}", f"{stay['finished_at']:%H:%M}") for stay in traces.stays.to_pylist()]


def test_a_trace_that_ends_at_rest_keeps_its_last_stay():
    traces = analyse(("08:00", A), ("09:00", A), ("09:10", B), ("10:10", B))
    assert spans(traces) == [("08:00", "09:10"), ("09:10", "10:10")]
    assert [f"{seen:%H:%M}" for seen in traces.stays["last_seen_at"].to_pylist()] == ["09:00", "10:10"]


def test_a_last_stop_that_is_too_short_is_no_stay():
    assert spans(analyse(("08:00", A), ("09:00", A), ("09:10", B), ("09:11", B))) == [("08:00", "09:10")]


def test_a_stay_before_a_long_gap_ends_at_its_last_fix():
    assert spans(analyse(("08:00", A), ("09:00", A), ("81:00", B))) == [("08:00", "09:00")]


@given(st.permutations([("08:00", A), ("08:00", A), ("08:30", A), ("08:30", (47.37009, 8.54)), ("09:00", A)]))
def test_repeated_times_leave_the_same_survivor_in_any_order(fixes):
    traces = analyse(*fixes)
    assert (traces.counts[None], traces.counts["duplicate"]) == (3, 2)
    assert traces.stays["lat"].to_pylist() == pytest.approx([47.37], abs=1e-9)


@pytest.mark.parametrize("wild", [[62], [-5], [125], [61, 62, 63], [-2, -1], [2], [31, 37]])
def test_wild_fixes_neither_split_a_stay_nor_delete_a_track(wild):
    traces = analyse(*((480 + minute, A) for minute in range(0, 121, 5)), *((480 + minute, FAR) for minute in wild))
    assert spans(traces) == [("08:00", "10:00")]
    assert traces.counts["speed spike"] == len(wild)


def test_a_real_flight_keeps_the_fixes_on_both_sides():
    traces = analyse(("08:00", A), ("09:00", A), *((580 + minute, FAR) for minute in range(0, 61, 5)))
    assert spans(traces) == [("08:00", "09:40"), ("09:40", "10:40")]


def test_rows_read_equal_rows_kept_plus_rows_rejected():
    nowhere = [(f"08:1{minute}", (0, 0)) for minute in range(3)]
    traces = analyse(("08:00", A), *nowhere, ("08:20", (400.2, 8.54)), ("08:30", B, 900.0), ("09:00", A))
    assert +traces.counts == {None: 2, "at (0, 0)": 3, "impossible position": 1, "poor accuracy": 1}
    assert spans(traces) == [("08:00", "09:00")]
    assert traces.fix_days.select(["fixes", "rejected"]).to_pydict() == {"fixes": [2, 0], "rejected": [0, 5]}


def test_a_trace_with_no_usable_fix_has_no_stay():
    assert spans(analyse(("08:00", (0, 0)))) == []


def test_degrees_of_longitude_shrink_towards_the_pole():
    lon, lat = np.array([10.0, 10.0015]), np.array([60.0, 60.0])
    assert round(distance_m(lon[0], lat[0], lon[1], lat[1])) == 83
    assert round(np.linalg.norm(np.diff(on_sphere_m(lon, lat), axis=0))) == 83
    # 167 m, which would be 334 m at the equator.
    assert spans(analyse(("08:00", (60, 10)), ("08:30", (60, 10.003)), ("09:00", (60, 10)))) == [("08:00", "09:00")]


def test_a_stay_on_the_date_line_is_not_moved_to_greenwich():
    stays = analyse(("08:00", (-16.8, 179.9999)), ("09:00", (-16.8, -179.9997))).stays
    assert stays["lon"].to_pylist() == pytest.approx([-179.9999])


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
    stays = analyse(*fixes, clean=CleanRules(max_speed_kmh=None)).stays.to_pandas()
    found = zip(
        *((stays[end] - DAY).dt.total_seconds() / 60 for end in ("started_at", "finished_at")),
        stays["lat"],
        strict=True,
    )
    np.testing.assert_allclose(list(found), reference_stays(fixes), rtol=1e-12)
