"""What a synthetic person's phone records: noise, tower hops, a second device, silence and wild fixes."""

import numpy as np

from ...core.clock import DAY_S, HOUR_S
from .city import to_lon_lat

_NOISE_M, _INDOOR_NOISE_M = 15, 80
_TOWER_EVERY_M = 2000
_WILD_M = 600_000


def record(
    times: np.ndarray, places: np.ndarray, every_s: int, random: np.random.Generator
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The seconds and the other columns of the fixes. `times` and `places` are the stays', home first."""
    end_s = times[-1, 1]

    def chance(share: float) -> np.ndarray:
        return random.random(len(seconds)) < share

    def spells(per_day: float, mean_s: float) -> np.ndarray:
        starts = random.uniform(0, end_s, random.poisson(per_day * end_s / DAY_S))
        return np.column_stack([starts, starts + random.exponential(mean_s, len(starts))])

    def during(spans: np.ndarray) -> np.ndarray:
        begun, ended = (np.searchsorted(np.sort(edge), seconds) for edge in spans.T)
        return begun > ended

    seconds = np.arange(0, end_s, every_s)
    seconds += random.uniform(0, every_s / 2, len(seconds))
    # Phones miss single fixes, sleep through some nights, go quiet in some buildings, and run flat.
    nights = np.flatnonzero(random.random(int(end_s // DAY_S)) < 0.4)[:, None] * DAY_S + [HOUR_S, 5 * HOUR_S]
    indoors = times[(random.random(len(times)) < 0.1) & (times[:, 1] - times[:, 0] > 1200)] + [1200, 0]
    seconds = seconds[~(chance(0.1) | during(nights) | during(indoors) | during(spells(0.1, HOUR_S)))]

    metres = np.column_stack([np.interp(seconds, times.ravel(), places[:, axis].repeat(2)) for axis in (0, 1)])
    noise_m = np.where(chance(0.05), _INDOOR_NOISE_M, _NOISE_M)
    accuracy_m = noise_m * random.lognormal(0, 0.3, len(seconds))
    # A tower's position stands in for the phone's, and half of the time the phone does not own up to it.
    towers = np.floor((metres + random.normal(0, 500, metres.shape)) / _TOWER_EVERY_M + 0.5) * _TOWER_EVERY_M
    metres += random.normal(size=metres.shape) * noise_m[:, None]
    hops = during(spells(4, 180))
    metres[hops], accuracy_m[hops] = towers[hops], random.choice([100, 1500], hops.sum())
    metres[chance(0.001)] += _WILD_M
    if random.random() < 0.2:  # a tablet that is left at home
        wakes = spells(12, 0)[:, 0]
        seconds, accuracy_m = np.append(seconds, wakes), np.append(accuracy_m, np.full(len(wakes), _NOISE_M))
        metres = np.vstack([metres, random.normal(places[0], _NOISE_M, (len(wakes), 2))])

    order, no_signal = np.argsort(seconds), chance(0.002)
    lon, lat = (np.where(no_signal, 0, axis) for axis in to_lon_lat(metres[order]))
    return seconds[order], {"lon": lon, "lat": lat, "accuracy_m": accuracy_m[order].round()}
