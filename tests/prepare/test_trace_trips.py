"""Trips from a person's fixes and from a vehicle's pings, on a few rows each."""

import numpy as np
import pyarrow as pa
import pytest

from mobility.core.clock import INSTANT
from mobility.core.geometry import METRES_PER_DEGREE
from mobility.prepare.settings import Preparation
from mobility.prepare.trace_trips import cut_fixes, cut_pings
from mobility.sources.rows import REASON

MINUTE, HOUR = 60, 3600


def rows_at(seconds, east_m, north_m=0, **columns):
    """Near the equator, where a degree is as long either way."""
    east_m, north_m = np.broadcast_arrays(east_m, north_m)
    return pa.table(
        {
            "user_id": ["u"] * len(seconds),
            "time": pa.array(np.asarray(seconds, int) * 1_000_000, INSTANT),
            "lon": 30 + east_m / METRES_PER_DEGREE,
            "lat": north_m / METRES_PER_DEGREE,
            "accuracy_m": pa.nulls(len(seconds), pa.float64()),
            REASON: pa.nulls(len(seconds), pa.string()),
            **columns,
        }
    )


def track(*corners, every_s=MINUTE, silent=(0, 0)):
    """Fixes along a way, whose corners are seconds, metres east and metres north."""
    at, east, north = np.array(corners).T
    seconds = np.arange(0, at[-1] + 1, every_s)
    seconds = seconds[(seconds <= silent[0]) | (seconds >= silent[1])]
    return rows_at(seconds, np.interp(seconds, at, east), np.interp(seconds, at, north))


def there(metres, seconds):
    return (0, 0, 0), (HOUR, 0, 0), (HOUR + seconds, metres, 0), (2 * HOUR + seconds, metres, 0)


def trips_of(rows, cut=cut_fixes, **settings):
    found = cut(rows, Preparation(timezone="UTC", input={"fixes": "."}, **settings)).found[-1][0].to_pandas()
    return found.assign(**{end: found[end].astype("int64") // 1_000_000 for end in ("started_at", "finished_at")})


def spans(trips):
    return trips[["started_at", "finished_at"]].to_numpy().tolist()


@pytest.mark.parametrize("method", ["robust", "paper"])
def test_a_trip_runs_from_a_stays_last_fix_to_the_next_ones_first_along_its_fixes(method):
    around_a_corner = (0, 0, 0), (HOUR, 0, 0), (HOUR + 300, 3000, 0), (HOUR + 720, 3000, 4200), (3 * HOUR, 3000, 4200)
    (trip,) = trips_of(track(*around_a_corner), stays={"method": method}).itertuples()
    assert (trip.started_at, trip.finished_at) == (HOUR, HOUR + 720)
    assert trip.length_m == pytest.approx(7200, abs=1)
    assert (trip.origin_lon, trip.destination_lat) == pytest.approx((30, 4200 / METRES_PER_DEGREE))
    assert (trip.start_estimated, trip.longest_gap_s, trip.reason) == (False, MINUTE, None)


@pytest.mark.parametrize(("minutes", "min_stay", "trips"), [(7, "10min", 1), (12, "10min", 2), (12, "20min", 1)])
def test_a_shop_ends_a_trip_though_it_is_no_stay(minutes, min_stay, trips):
    left = HOUR + 300 + minutes * MINUTE
    fixes = track(*there(3000, 300)[:3], (left, 3000, 0), (left + 300, 6000, 0), (left + HOUR, 6000, 0))
    settings = Preparation(timezone="UTC", input={"fixes": "."}, trips={"min_stay": min_stay})
    assert [len(rows) for rows, _ in cut_fixes(fixes, settings).found] == [2, trips]


@pytest.mark.parametrize("method", ["robust", "paper"])
def test_a_departure_that_silence_hides_is_an_estimate(method):
    fixes = track(*there(4000, 5 * HOUR), silent=(HOUR, 6 * HOUR))
    (trip,) = trips_of(fixes, stays={"method": method}).itertuples()
    usual_s = 180 + 4000 / 8
    assert (trip.started_at, trip.longest_gap_s) == pytest.approx((6 * HOUR - usual_s, usual_s), abs=1)
    assert (trip.start_estimated, trip.mode) == (True, None)


def test_no_trip_crosses_a_silence_of_over_a_day():
    fixes = track(*there(4000, 30 * HOUR), silent=(HOUR, 31 * HOUR))
    assert trips_of(fixes)["reason"].tolist() == ["across a silence of over stays.max_gap"]


@pytest.mark.parametrize(("way_s", "reason"), [(480, None), (60, "a jump away and back")])
def test_a_round_trip_needs_fixes_on_its_way(way_s, reason):
    turned = HOUR + way_s + 1200
    errand = *there(500, way_s)[:3], (turned, 500, 0), (turned + way_s, 0, 0), (3 * HOUR, 0, 0)
    assert trips_of(track(*errand), trips={"min_stay": "30min"})["reason"].tolist() == [reason]


def test_a_walk_between_stops_that_touch_takes_its_time():
    (trip,) = trips_of(track(*there(350, 250), every_s=1)).itertuples()
    assert trip.finished_at - trip.started_at == pytest.approx(250, rel=0.2)
    assert (trip.start_estimated, trip.mode) == (True, "walk")


@pytest.mark.parametrize("every_s", [1, 15, 60, 120])
@pytest.mark.parametrize(("kmh", "mode"), [(5, "walk"), (12, "bike"), (19, "bike"), (30, "motorised")])
def test_a_steady_speed_gives_its_mode(kmh, mode, every_s):
    assert trips_of(track(*there(kmh * 500, 1800), every_s=every_s))["mode"].tolist() == [mode]


def test_a_stray_fix_makes_no_walk_a_ride_and_a_tunnel_no_ride_a_walk():
    fixes = track(*there(1400, 1000), every_s=10)
    strays = 150 * (np.arange(len(fixes)) % 15 == 0) / METRES_PER_DEGREE
    assert trips_of(fixes.set_column(3, "lat", [strays]))["mode"].tolist() == ["walk"]
    by_metro = *there(700, 500)[:3], (HOUR + 1500, 9700, 0), (HOUR + 2000, 10_400, 0), (3 * HOUR, 10_400, 0)
    (trip,) = trips_of(track(*by_metro, every_s=10, silent=(HOUR + 500, HOUR + 1500))).itertuples()
    assert (trip.mode, trip.longest_gap_s) == ("motorised", 1000)


def rides(flags, seconds=None, metres=None):
    """A cab that drives 500 m between pings a minute apart, unless told otherwise."""
    seconds = np.arange(len(flags)) * MINUTE if seconds is None else seconds
    metres = np.arange(len(flags)) * 500 if metres is None else np.array(metres)
    return trips_of(rows_at(seconds, metres, occupied=[flag == "1" for flag in flags]), cut_pings)


def test_a_ride_is_a_run_of_occupied_pings():
    trips = rides("0011100110")
    assert spans(trips) == [[120, 240], [420, 480]]
    assert trips["length_m"].tolist() == pytest.approx([1000, 500], abs=0.1)
    assert trips["reason"].isna().all()


@pytest.mark.parametrize(
    ("flags", "seconds", "metres", "count"),
    [
        ("0110110", None, None, 1),
        ("011010110", None, None, 1),
        ("01100110", [0, 2, 4, 6, 8, 10, 12, 14], [0] * 8, 1),
        ("0110110", None, [0, 500, 1000, 1010, 1020, 1500, 2000], 2),
        ("0110110", None, [0, 500, 1000, 1500, 1000, 500, 0], 2),
        ("0110110", [0, 60, 120, 130, 180, 240, 300], [0, 500, 1000, 1080, 1500, 2000, 2500], 2),
    ],
    ids=["driving on", "twice", "over in seconds", "it halts", "it turns back", "the meter sends a ping"],
)
def test_a_vacant_ping_ends_a_ride_only_if_passengers_could_change(flags, seconds, metres, count):
    assert len(rides(flags, seconds, metres)) == count


def test_stray_occupied_pings_and_rides_at_the_ends_of_a_trace_have_their_reasons():
    assert rides("11000101000111")["reason"].tolist() == [
        "trace starts mid-ride",
        "flickering flag",
        "flickering flag",
        "trace ends mid-ride",
    ]


@pytest.mark.parametrize(("moved_m", "gap_s"), [(300, MINUTE), (5000, HOUR)])
def test_silence_before_a_ride_counts_only_if_the_vehicle_went_far(moved_m, gap_s):
    trips = rides("0110", [0, HOUR, HOUR + 60, HOUR + 120], [-moved_m, 0, 500, 1000])
    assert trips["longest_gap_s"].tolist() == [gap_s]
