"""Cuts traces into trips, in Arrow: a person's from stop to stop, and a vehicle's by its `occupied` flag."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ..core.clock import INSTANT
from ..core.geometry import distance_m, usual_travel_s
from . import trip_kernels
from .modes import modes_of
from .quality import LONG_SILENCE
from .settings import Preparation, StayRules
from .traces import Fixes, analyse_traces, cleaned, user_of

_SECOND = 1_000_000  # ticks
_UNEXPLAINED = 300 * _SECOND  # of silence after a stop's last fix, beyond which the departure is estimated
_TOUCHING, _SHORT_TRIP, _WITHIN_A_STOP = 60 * _SECOND, 600 * _SECOND, 120 * _SECOND
_JUMP_SHARE = 1 / 3  # of a round trip's length, in one step
_OUT_OF_SIGHT_M = 2000  # further than from a covered rank to the kerb
_FLICKER = "flickering flag"


@dataclass(frozen=True)
class Cut:
    """What was found in some traces, and what `resuming` needs to know of them."""

    kept: Fixes
    found: list[tuple[pa.Table, np.ndarray]]  # the stays, if any, and the trips; each row with its first fix
    is_restart: np.ndarray
    arrivals: np.ndarray
    radius_m: float  # of hops


def cut_fixes(fixes: pa.Table, settings: Preparation, resumed: pa.Array | None = None) -> Cut:
    rules = settings.stays
    traces = analyse_traces(fixes, settings.clean, rules, settings.timezone, resumed, settings.trips.min_stay)
    goes_on = np.diff(user_of(traces.stops["first"], traces.kept.bounds)) == 0
    origins, destinations = traces.stops[:-1][goes_on], traces.stops[1:][goes_on]
    trips = _between(traces.kept, origins, destinations, rules)
    found = [(traces.stays, traces.first_fix), (trips, origins["last"])]
    return Cut(traces.kept, found, traces.is_restart, traces.stops["first"], rules.radius_m)


def _between(kept: Fixes, origins: np.ndarray, destinations: np.ndarray, rules: StayRules) -> pa.Table:
    """From each origin's last fix to its destination's first."""
    first, last, time = origins["last"].copy(), destinations["first"].copy(), kept.time
    ends = [(stops["lon"], stops["lat"]) for stops in (origins, destinations)]
    trips = _measured(kept, first, last, ends)
    is_round = distance_m(*ends[0], *ends[1]) < rules.radius_m
    faults = {
        LONG_SILENCE: trips["longest_gap_s"] > rules.max_gap.total_seconds(),
        "a jump away and back": is_round & (trips["longest_step_m"] > _JUMP_SHARE * trips["length_m"]),
    }
    trips["reason"] = _first_reason(faults)
    # A stop's fixes reach as far as its radius, so some of the way lies within the stops.
    within_m = sum(distance_m(*end, kept.lon[fix], kept.lat[fix]) for end, fix in zip(ends, (first, last), strict=True))
    trips["length_m"] += within_m

    # Someone who falls silent at a stop stayed until they had to leave, to reach the next fix and the next stop.
    for_next_fix = time[first + 1] - _travel(distance_m(*ends[0], kept.lon[first + 1], kept.lat[first + 1]))
    for_next_stop = time[last] - _travel(distance_m(*ends[0], *ends[1]))
    left = np.minimum.reduce([origins["finished"], for_next_fix, for_next_stop])
    waited = left - time[first] > _UNEXPLAINED
    later_s = _along(kept, first[waited] + 1, last[waited])["longest_gap_s"]
    trips["longest_gap_s"][waited] = np.maximum(later_s, (time[first + 1] - left)[waited] / _SECOND)

    # Where two stops touch, nearly the whole trip lies within them.
    touch = time[last] - time[first] < _TOUCHING
    earlier = np.maximum(time[first] - _travel(within_m), time[origins["first"]])
    started = np.select([waited, touch], [left, earlier], time[first])
    trips |= {"started_at": pa.array(started, INSTANT), "start_estimated": started != time[first]}
    # A short trip's mode shows better with the fixes on the way out of one stop and into the next.
    is_short = (time[last] - time[first] < _SHORT_TRIP) & (trips["longest_gap_s"] * _SECOND <= _WITHIN_A_STOP)
    for fixes, bounds, step in ((first, origins["first"], -1), (last, destinations["last"], 1)):
        trip_kernels.reach(fixes, np.where(is_short, bounds, fixes), step, time, _WITHIN_A_STOP)
    return pa.table(trips | {"mode": modes_of(time, kept.lon, kept.lat, first, last)})


def _travel(metres: Any) -> np.ndarray:
    return np.maximum(np.ceil(usual_travel_s(metres)), 1).astype(np.int64) * _SECOND


def cut_pings(pings: pa.Table, settings: Preparation, resumed: pa.Array | None = None) -> Cut:
    kept, flags = cleaned(pings, settings.clean, resumed), np.asarray(pings["occupied"].fill_null(False))
    kept.reject(_FLICKER, trip_kernels.mark_flickers, kept.context, flags[kept.rows_of(slice(kept.bounds[-1]))])
    occupied = flags[kept.rows_of(slice(kept.bounds[-1]))]
    is_edge = np.zeros(len(occupied) + 1, bool)  # between two vehicles
    is_edge[kept.bounds] = True
    is_break = is_edge | np.diff(occupied, prepend=False, append=False)
    first, last = np.flatnonzero(occupied & is_break[:-1]), np.flatnonzero(occupied & is_break[1:])
    trips = _measured(kept, first, last, [(kept.lon[ping], kept.lat[ping]) for ping in (first, last)])

    # Silence next to a ride hides one of its ends, if the vehicle went far in it.
    for inside, beside in ((first, first - ~is_edge[first]), (last, last + ~is_edge[last + 1])):
        moved = distance_m(kept.lon[inside], kept.lat[inside], kept.lon[beside], kept.lat[beside]) > _OUT_OF_SIGHT_M
        silence_s = np.abs(kept.time[inside] - kept.time[beside]) / _SECOND
        trips["longest_gap_s"] = np.maximum(trips["longest_gap_s"], silence_s * moved)
    faults = {
        "trace starts mid-ride": is_edge[first],
        "trace ends mid-ride": is_edge[last + 1],
        _FLICKER: first == last,
    }
    # After three vacant pings in a row, no rule looks back any further.
    is_restart = ~(occupied | np.roll(occupied, 1) | np.roll(occupied, 2))
    found = [(pa.table(trips | {"reason": _first_reason(faults)}), first)]
    return Cut(kept, found, is_restart, np.flatnonzero(is_restart), 0.0)


def _along(kept: Fixes, first: np.ndarray, last: np.ndarray) -> dict[str, np.ndarray]:
    trip_kernels.measure(found := np.empty((3, len(first))), kept.time, kept.lon, kept.lat, first, last)
    return dict(zip(("length_m", "longest_step_m", "longest_gap_s"), found, strict=True))


def _measured(
    kept: Fixes, first: np.ndarray, last: np.ndarray, ends: list[tuple[np.ndarray, np.ndarray]]
) -> dict[str, Any]:
    """The columns that all trips of a trace have."""
    return {
        "user_id": kept.user_ids.take(user_of(first, kept.bounds)),
        "started_at": pa.array(kept.time[first], INSTANT),
        "finished_at": pa.array(kept.time[last], INSTANT),
        **dict(zip(("origin_lon", "origin_lat"), ends[0], strict=True)),
        **dict(zip(("destination_lon", "destination_lat"), ends[1], strict=True)),
        **_along(kept, first, last),
    }


def _first_reason(faults: dict[str, np.ndarray]) -> pa.Array:
    broken = np.array(list(faults.values()))
    return pa.array(list(faults)).take(pa.array(broken.argmax(axis=0), mask=~broken.any(axis=0)))
