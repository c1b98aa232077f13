"""Synthetic people with homes, jobs and habits, and the noisy, gappy fixes that their phones would record."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...core.clock import DAY_S, HOUR_S
from .city import FIRST_DAY, ZONES, City, to_lon_lat

_TRAVEL_M_PER_S = 5
_FIX_EVERY_S = 600
_NOISE_M = 15
_EXPLORES = 0.15
Plan = list[tuple[float, str, np.ndarray]]  # when to leave, for what, and where that is


@dataclass(frozen=True)
class People:
    fixes: pd.DataFrame  # user_id, time, lon, lat, accuracy_m
    true_stays: pd.DataFrame  # user_id, started_at, finished_at, lon, lat, activity


def simulate_people(city: City, count: int = 60, days: int = 28) -> People:
    centres = city.block_centres()
    # The blocks of each zone. People stay near a block's centre, away from the streets.
    blocks = {
        kind: centres[np.hypot(*(centres - [zone.x_m, zone.y_m]).T) <= zone.radius_m] for kind, zone in ZONES.items()
    }
    fixes, stays = [], []
    for person in range(count):
        random = np.random.default_rng([city.seed, 2, person])
        times, places, activities = _stays(_plan(blocks, days, random), days)
        user_id = f"synthetic-{person:03d}"
        lon, lat = to_lon_lat(places)
        spans = {"started_at": _instants(times[:, 0]), "finished_at": _instants(times[:, 1])}
        stays.append(pd.DataFrame({"user_id": user_id, **spans, "lon": lon, "lat": lat, "activity": activities}))
        fixes.append(pd.DataFrame({"user_id": user_id, **_record(times, places, days, random)}))
    return People(pd.concat(fixes, ignore_index=True), pd.concat(stays, ignore_index=True))


def _instants(seconds: np.ndarray) -> pd.DatetimeIndex:
    return FIRST_DAY.tz_convert("UTC") + pd.to_timedelta(seconds.round(), unit="s")


def _plan(blocks: dict[str, np.ndarray], days: int, random: np.random.Generator) -> Plan:
    favourites = {kind: random.permutation(centres)[:2] for kind, centres in blocks.items()}
    home, work = favourites["residential"][0], favourites["office"][0]
    rises_h, park_day, goes_out = random.normal(7.8, 0.6), random.integers(4), random.uniform(0.2, 0.9)
    plan: Plan = [(0, "home", home)]

    def leave(day: int, hour: float, kind: str) -> None:
        if kind in ("home", "work"):
            place = home if kind == "home" else work
        elif random.random() < _EXPLORES:
            place = random.choice(blocks[kind])
        else:
            place = favourites[kind][int(random.random() < 0.2)]
        plan.append(
            (
                day * DAY_S + random.normal(hour, 0.15) * HOUR_S,
                kind if kind in ("home", "work") else "other",
                place,
            )
        )

    for day in range(days):
        if day % 7 < 5:
            leave(day, rises_h, "work")
            if random.random() < 0.25:
                leave(day, 12, "shopping")
                leave(day, 13.8, "work")
            evening = (
                "park" if day % 7 == park_day else "nightlife" if day % 7 == 4 and random.random() < goes_out else None
            )
            if evening:
                leave(day, rises_h + 9.5, evening)
            leave(day, rises_h + (12.5 if evening else 9.5), "home")
        else:
            leave(day, 11, "shopping" if day % 7 == 5 else "park")
            leave(day, 15, "home")
    return plan


def _stays(plan: Plan, days: int) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """[stays, 2] arrival and departure seconds, [stays, 2] metres, and the activities."""
    departures, activities, where = zip(*plan, strict=True)
    places = np.array(where)
    travel_s = np.abs(np.diff(places, axis=0, prepend=places[:1])).sum(axis=1) / _TRAVEL_M_PER_S
    return np.column_stack([departures + travel_s, [*departures[1:], days * DAY_S]]), places, list(activities)


def _record(times: np.ndarray, places: np.ndarray, days: int, random: np.random.Generator) -> dict[str, object]:
    seconds = np.arange(0, days * DAY_S, _FIX_EVERY_S) + random.uniform(
        0, _FIX_EVERY_S / 2, days * DAY_S // _FIX_EVERY_S
    )
    # Phones miss single fixes, and sleep through the small hours of some nights.
    asleep = (random.random(days) < 0.4)[(seconds // DAY_S).astype(int)] & (np.abs(seconds % DAY_S / HOUR_S - 3) < 2)
    seconds = seconds[~asleep & (random.random(len(seconds)) > 0.1)]
    metres = np.column_stack([np.interp(seconds, times.ravel(), places[:, axis].repeat(2)) for axis in (0, 1)])
    accuracy_m = np.where(random.random(len(seconds)) < 0.01, 1500, _NOISE_M)  # from a cell tower
    metres += random.normal(size=metres.shape) * accuracy_m[:, None]
    metres[random.random(len(seconds)) < 0.001] += 600_000
    lon, lat = to_lon_lat(metres)
    no_signal = random.random(len(seconds)) < 0.002
    return {
        "time": _instants(seconds),
        "lon": np.where(no_signal, 0, lon),
        "lat": np.where(no_signal, 0, lat),
        "accuracy_m": accuracy_m,
    }
