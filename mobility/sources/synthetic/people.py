"""Synthetic people with homes, jobs and habits, and the stays that they truly make."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...core.clock import DAY_S, HOUR_S
from .city import FIRST_DAY, ZONES, City, to_lon_lat
from .phones import record

_WALK_M_S, _RIDE_M_S, _LONGEST_WALK_M = 1.4, 5, 800
_ERRAND_M = (250, 700)  # from home or work
_EXPLORES = 0.15
Plan = list[tuple[float, str, np.ndarray]]  # when to leave, for what, and where that is


@dataclass(frozen=True)
class People:
    fixes: pd.DataFrame  # user_id, time, lon, lat, accuracy_m
    true_stays: pd.DataFrame  # user_id, started_at, finished_at, lon, lat, activity


def simulate_people(city: City, count: int = 60, days: int = 28, fix_every_s: int = 600) -> People:
    fixes, stays = [], []
    for person, (times, places, activities, random) in enumerate(lives(city, count, days)):
        user_id = f"synthetic-{person:03d}"
        lon, lat = to_lon_lat(places)
        spans = {"started_at": _instants(times[:, 0]), "finished_at": _instants(times[:, 1])}
        stays.append(pd.DataFrame({"user_id": user_id, **spans, "lon": lon, "lat": lat, "activity": activities}))
        seconds, columns = record(times, places, fix_every_s, random)
        fixes.append(pd.DataFrame({"user_id": user_id, "time": _instants(seconds), **columns}))
    return People(pd.concat(fixes, ignore_index=True), pd.concat(stays, ignore_index=True))


def lives(city: City, count: int, days: int) -> Iterator[tuple[np.ndarray, np.ndarray, list[str], np.random.Generator]]:
    """Each person's stays, as `_stays` gives them, and their own source of further chance."""
    centres = city.block_centres()
    # The blocks of each zone. People stay near a block's centre, away from the streets.
    blocks = {
        kind: centres[np.hypot(*(centres - [zone.x_m, zone.y_m]).T) <= zone.radius_m] for kind, zone in ZONES.items()
    }
    for person in range(count):
        random = np.random.default_rng([city.seed, 2, person])
        yield *_stays(_plan(centres, blocks, days, random), days), random


def _instants(seconds: np.ndarray) -> pd.DatetimeIndex:
    return FIRST_DAY.tz_convert("UTC") + pd.to_timedelta(seconds.round(), unit="s")


def _plan(centres: np.ndarray, blocks: dict[str, np.ndarray], days: int, random: np.random.Generator) -> Plan:
    favourites = {kind: random.permutation(own)[:2] for kind, own in blocks.items()}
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
        at_s = day * DAY_S + random.normal(hour, 0.15) * HOUR_S
        plan.append((at_s, kind if kind in ("home", "work") else "other", place))

    def run_errand(day: int, hour: float) -> None:
        """Sometimes, to one of two shops nearby for 10 to 60 minutes, and back."""
        if random.random() < 0.15:
            _, kind, base = plan[-1]
            metres = np.hypot(*(centres - base).T)
            shop = random.choice(centres[(metres > _ERRAND_M[0]) & (metres < _ERRAND_M[1])][:2])
            at_s = day * DAY_S + random.normal(hour, 0.15) * HOUR_S
            back_s = at_s + _travel_s(shop - base) + random.uniform(600, 3600)
            plan.extend([(at_s, "errand", shop), (back_s, kind, base)])

    new_job_day = random.integers(days * 3 // 10 + 1) if random.random() < 0.25 else None
    for day in range(days):
        if day == new_job_day:
            work = favourites["office"][1]
        if day % 7 < 5:
            leave(day, rises_h, "work")
            if random.random() < 0.25:
                leave(day, 12, "shopping")
                leave(day, 13.8, "work")
            else:
                run_errand(day, 12)
            evening = (
                "park" if day % 7 == park_day else "nightlife" if day % 7 == 4 and random.random() < goes_out else None
            )
            if evening:
                leave(day, rises_h + 9.5, evening)
            leave(day, rises_h + (12.5 if evening else 9.5), "home")
            if not evening:
                run_errand(day, rises_h + 11.5)
        else:
            leave(day, 11, "shopping" if day % 7 == 5 else "park")
            leave(day, 15, "home")
            run_errand(day, 17.5)
    return plan


def _travel_s(offset_m: np.ndarray) -> np.ndarray:
    along_streets_m = np.abs(offset_m).sum(axis=-1)
    return along_streets_m / np.where(along_streets_m < _LONGEST_WALK_M, _WALK_M_S, _RIDE_M_S)


def _stays(plan: Plan, days: int) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """[stays, 2] arrival and departure seconds, [stays, 2] metres, and the activities."""
    departures, activities, where = zip(*plan, strict=True)
    places = np.array(where)
    travel_s = _travel_s(np.diff(places, axis=0, prepend=places[:1]))
    return np.column_stack([departures + travel_s, [*departures[1:], days * DAY_S]]), places, list(activities)
