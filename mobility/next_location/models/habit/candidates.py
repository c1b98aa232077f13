"""The places worth scoring: the person's own latest ones, then shared ones that may draw them."""

from typing import NamedTuple

import numba
import numpy as np

from .crowd import MOVES_PER_PLACE, SHARED_BY, Crowd
from .measures import apart_m
from .past import Asked, Past

NEAREST = 96  # shared places around the current one that are considered
_ORIGINS = 6  # the nearest of those, whose moves count too
_NEAR_M = 500.0
_REACH_M = 100_000.0


class Candidates(NamedTuple):
    """[samples, columns]. Column 0 is the current place."""

    place: np.ndarray  # -1 is padding
    latest: np.ndarray  # the person's latest visit there; -1 for a place taken from the crowd
    new: np.ndarray  # whether they have never been there
    visitors: np.ndarray  # how many others visit it
    movers: np.ndarray  # how many others go there from the current place
    near_movers: np.ndarray  # and from places near it, weighted by nearness


@numba.njit(cache=True, inline="always")
def _find(keys: np.ndarray, low: int, end: int, key: int) -> int:
    high = end
    while low < high:
        middle = (low + high) // 2
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low if low < end and keys[low] == key else -1


@numba.njit(cache=True, inline="always")
def _others(people: int, asker_is_one: bool) -> int:
    others = people - asker_is_one
    return others if others >= SHARED_BY else 0


@numba.njit(cache=True)
def choose(
    past: Past,
    crowd: Crowd,
    asked: Asked,
    horizon: np.ndarray,
    nearest: np.ndarray,
    own_places: int,
    shared_places: int,
    out: Candidates,
) -> None:
    """Fill `out`. The asker is taken out of a count if their visits up to `horizon` show them to be in it.

    `nearest` is [samples, NEAREST] shared places, nearest first and padded with -1.
    """
    size = own_places + NEAREST + len(crowd.popular) + (_ORIGINS + 1) * MOVES_PER_PLACE
    for row, now in enumerate(asked.now):
        known = 0 if asked.alone[row] else len(crowd.users)
        low, high = past.haunt_bounds[past.user[now]], past.haunt_bounds[past.user[now] + 1]
        slot_of = {past.place[now]: 0}
        latest = [now]
        for visit in range(now - 1, asked.first[row] - 1, -1):
            if len(latest) == own_places:
                break
            if past.place[visit] not in slot_of:
                slot_of[past.place[visit]] = len(latest)
                latest.append(visit)
        own = len(latest)

        movers, near_movers = np.zeros(size), np.zeros(size)
        for index in range(-1, _ORIGINS):
            origin = past.place[now] if index < 0 else nearest[row, index]
            if not 0 <= origin < known or (index >= 0 and origin == past.place[now]):
                continue
            haunt = _find(past.haunt_place, low, high, origin)
            nearness = np.exp(-apart_m(past.position, now, crowd.position, origin) / _NEAR_M)
            for move in range(crowd.move_bounds[origin], crowd.move_bounds[origin + 1]):
                place, made = crowd.move_to[move], -1
                if haunt >= 0:
                    made = _find(past.move_key, 0, len(past.move_key), haunt * past.place_count + place)
                others = _others(crowd.move_users[move], made >= 0 and past.move_first[made] <= horizon[row])
                if others and (index < 0 or place != origin):
                    slot = slot_of.setdefault(place, len(slot_of))
                    if index < 0:
                        movers[slot] = others
                    else:
                        near_movers[slot] += nearness * others
        for pool in (nearest[row], crowd.popular):
            for place in pool:
                if place >= 0:
                    slot_of.setdefault(place, len(slot_of))

        slots = len(slot_of)
        places, visitors = np.empty(slots, np.int64), np.zeros(slots)
        new, pull = np.empty(slots, np.bool_), np.zeros(slots)
        for place, slot in slot_of.items():
            haunt = _find(past.haunt_place, low, high, place)
            places[slot], new[slot] = place, haunt < 0 or past.haunt_first[haunt] > now
            if place < known:
                counted = haunt >= 0 and past.haunt_first[haunt] <= horizon[row]
                visitors[slot] = _others(crowd.users[place], counted)
                metres = apart_m(past.position, now, crowd.position, place)
                if metres < _REACH_M or metres == np.inf or movers[slot]:
                    draw = visitors[slot] * (1 + 4 * movers[slot] + near_movers[slot])
                    pull[slot] = draw / (min(metres, _REACH_M) + 100)

        for column in range(own + shared_places):
            slot = column
            if column >= own:
                slot = own + int(np.argmax(pull[own:])) if slots > own else 0
                if slot < own or pull[slot] == 0:
                    break
                pull[slot] = 0
            out.place[row, column], out.new[row, column] = places[slot], new[slot]
            out.latest[row, column] = latest[slot] if slot < own else -1
            out.visitors[row, column], out.movers[row, column] = visitors[slot], movers[slot]
            out.near_movers[row, column] = near_movers[slot]
