"""Taxi trips between the synthetic city's zones, each kind at its own times."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .city import FIRST_DAY, ZONES, to_lon_lat

_WORKDAYS, _WEEKEND, _NIGHTS_OUT = (0, 1, 2, 3, 4), (5, 6), (3, 4, 5)
_SPEED_M_S = 7


@dataclass(frozen=True)
class Errand:
    origin: str
    destination: str
    weekdays: tuple[int, ...]
    hour: float  # past 24 is the same night
    spread_h: float
    per_day: int


ERRANDS = (
    Errand("residential", "office", _WORKDAYS, 8.3, 0.8, 500),
    Errand("office", "residential", _WORKDAYS, 17.8, 1.0, 400),
    Errand("office", "nightlife", _NIGHTS_OUT[:2], 20, 1.0, 120),
    Errand("residential", "nightlife", _NIGHTS_OUT, 22, 1.0, 350),
    Errand("nightlife", "residential", _NIGHTS_OUT, 26, 1.0, 430),
    Errand("residential", "airport", _WORKDAYS + _WEEKEND, 6, 1.2, 90),
    Errand("airport", "residential", _WORKDAYS + _WEEKEND, 20, 2.5, 90),
    Errand("airport", "office", _WORKDAYS, 10, 1.5, 50),
    Errand("residential", "shopping", _WORKDAYS + _WEEKEND, 13, 2.0, 130),
    Errand("shopping", "residential", _WORKDAYS + _WEEKEND, 16, 2.0, 130),
    Errand("residential", "park", _WEEKEND, 11, 1.5, 200),
    Errand("park", "residential", _WEEKEND, 16, 1.5, 200),
)


def simulate_trips(days: int, seed: int = 0) -> pd.DataFrame:
    """Trips in naive local time. One in a hundred has no position, as when a meter's receiver fails."""
    random, parts = np.random.default_rng([seed, 3]), []
    for errand in ERRANDS:
        dates = np.flatnonzero(np.isin(np.arange(days) % 7, errand.weekdays))
        day = np.repeat(dates, random.poisson(errand.per_day, len(dates)))
        start, *options = (ZONES[kind].draw(len(day), random) for kind in (errand.origin, *[errand.destination] * 3))
        # People take the nearest of three places that would do, so that distance matters.
        lengths_m = np.linalg.norm(np.stack(options) - start, axis=2)
        end = np.stack(options)[lengths_m.argmin(axis=0), np.arange(len(day))]
        started_s = (24 * day + random.normal(errand.hour, errand.spread_h, len(day))) * 3600
        seconds = {
            "started_at": started_s,
            "finished_at": started_s + 120 + lengths_m.min(axis=0) / _SPEED_M_S,
        }
        columns = {name: FIRST_DAY.tz_localize(None) + pd.to_timedelta(at.round(), "s") for name, at in seconds.items()}
        for name, metres in (("origin", start), ("destination", end)):
            columns[f"{name}_lon"], columns[f"{name}_lat"] = to_lon_lat(metres)
        parts.append(pd.DataFrame(columns))
    trips = pd.concat(parts).sort_values("started_at", ignore_index=True, kind="stable")
    trips.loc[random.random(len(trips)) < 0.01, ["origin_lon", "origin_lat"]] = 0.0
    return trips
