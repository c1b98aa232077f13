"""Cuts traces into trips, in Arrow: a person's from stop to stop, and a vehicle's by its `occupied` flag."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ..core.clock import INSTANT
from ..core.geometry import distance_m, usual_travel_s
from . import modes, trip_kernels
from .quality import LONG_SILENCE
from .settings import Preparation
from .traces import TICK, Fixes, analyse_traces, cleaned, user_of

_SECOND = 1_000_000  # ticks
_UNEXPLAINED = 300 * _SECOND  # of silence after a stop's last fix, beyond which the departure is estimated
_PARKED_M = 200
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
    kept, stops, time = traces.kept, traces.stops, traces.kept.time
    goes_on = np.diff(user_of(stops["first"], kept.bounds)) == 0
    origins, destinations = stops[:-1][goes_on], stops[1:][goes_on]
    first, last = origins["last"].copy(), destinations["first"].copy()
    ends = [(stop["lon"], stop["lat"]) for stop in (origins, destinations)]
    trips = _measured(kept, first, last, ends)

    # Someone who falls silent at a stop stayed there until they had to leave, to reach the next fix and the next stop.
    next_fix = kept.lon[first + 1], kept.lat[first + 1]
    latest = [
        time[fix] - np.ceil(usual_travel_s(distance_m(*ends[0], *there))).astype(np.int64) * _SECOND
        for fix, there in ((first + 1, next_fix), (last, ends[1]))
    ]
    left = np.minimum.reduce([origins["finished"], *latest, time[first + 1] - _SECOND])
    is_estimate = left - time[first] > _UNEXPLAINED
    started = np.where(is_estimate, left, time[first])
    is_broken = trips["longest_gap_s"] * _SECOND > rules.max_gap // TICK
    silent = np.flatnonzero(is_estimate)  # the wait at the stop is no gap in the trip
    later_s = _along(kept, first[silent] + 1, last[silent])[1]
    trips["longest_gap_s"][silent] = np.maximum(later_s, (time[first + 1] - started)[silent] / _SECOND)

    # A stop's fixes reach as far as its radius, so the way to and from them belongs to the trip too.
    for fix, centre in zip((first, last), ends, strict=True):
        trips["length_m"] += distance_m(kept.lon[fix], kept.lat[fix], *centre)
    mode = np.empty(len(first), np.int8)
    modes.find_modes(mode, time, kept.lon, kept.lat, first + is_estimate, last)
    trips |= {
        "started_at": pa.array(started, INSTANT),
        "reason": _first_reason({LONG_SILENCE: is_broken}),
        "mode": pa.array(modes.MODES).take(pa.array(mode, mask=mode == modes.UNKNOWN)),
        "start_estimated": is_estimate,
    }
    found = [(traces.stays, traces.first_fix), (pa.table(trips), first)]
    return Cut(kept, found, traces.is_restart, stops["first"], rules.radius_m)


def cut_pings(pings: pa.Table, settings: Preparation, resumed: pa.Array | None = None) -> Cut:
    kept, flags = cleaned(pings, settings.clean, resumed), np.asarray(pings["occupied"].fill_null(False))
    kept.reject(_FLICKER, trip_kernels.mark_flickers, kept.context, flags[kept.rows_of(slice(kept.bounds[-1]))])
    occupied = flags[kept.rows_of(slice(kept.bounds[-1]))]
    is_edge = np.zeros(len(occupied) + 1, bool)  # between two vehicles
    is_edge[kept.bounds] = True
    is_break = is_edge | np.diff(occupied, prepend=False, append=False)
    first, last = np.flatnonzero(occupied & is_break[:-1]), np.flatnonzero(occupied & is_break[1:])
    trips = _measured(kept, first, last, [(kept.lon[ping], kept.lat[ping]) for ping in (first, last)])

    # Silence next to a ride hides one of its ends, unless the vehicle stood still.
    for inside, beside in ((first, first - ~is_edge[first]), (last, last + ~is_edge[last + 1])):
        moved = distance_m(kept.lon[inside], kept.lat[inside], kept.lon[beside], kept.lat[beside]) > _PARKED_M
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


def _along(kept: Fixes, first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    length_m, longest_gap_s = np.empty(len(first)), np.empty(len(first))
    trip_kernels.measure(length_m, longest_gap_s, kept.time, kept.lon, kept.lat, first, last)
    return length_m, longest_gap_s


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
        **dict(zip(("length_m", "longest_gap_s"), _along(kept, first, last), strict=True)),
    }


def _first_reason(faults: dict[str, np.ndarray]) -> pa.Array:
    broken = np.array(list(faults.values()))
    return pa.array(list(faults)).take(pa.array(broken.argmax(axis=0), mask=~broken.any(axis=0)))
