"""The places worth scoring: the person's own latest ones, then shared and public ones that may draw them."""

from typing import NamedTuple

import numpy as np

from .....core.jit import cached_njit
from .measures import apart_m
from .past import Asked, Past
from .population import MOVES_PER_PLACE, SHARED_BY, Population

_ORIGINS = 6  # the nearest shared places, whose moves count too
_NEAR_M = 500.0
_REACH_M = 100_000.0


class Candidates(NamedTuple):
    """[samples, columns]. Column 0 is the current place."""

    place: np.ndarray  # -1 is padding
    latest: np.ndarray  # the person's latest visit there; -1 for a place taken from the population
    new: np.ndarray  # whether they have never been there
    visitors: np.ndarray  # how many others visit it
    pois: np.ndarray  # how many POIs it holds
    movers: np.ndarray  # how many others go there from the current place
    near_movers: np.ndarray  # and from places near it, weighted by nearness


@cached_njit(inline="always")
def _find(keys: np.ndarray, low: int, end: int, key: int) -> int:
    high = end
    while low < high:
        middle = (low + high) // 2
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low if low < end and keys[low] == key else -1


@cached_njit(inline="always")
def _others(people: int, asker_is_one: bool) -> int:
    others = people - asker_is_one
    return others if others >= SHARED_BY else 0


@cached_njit(inline="always")
def _add(place: int, slot_of: np.ndarray, places: np.ndarray, slots: int) -> int:
    """Give the place a slot unless it has one, and return how many are taken."""
    if slot_of[place]:
        return slots
    slot_of[place], places[slots] = slots + 1, place
    return slots + 1


@cached_njit
def choose(
    past: Past,
    population: Population,
    asked: Asked,
    horizon: np.ndarray,
    nearest: np.ndarray,
    own_places: int,
    shared_places: int,
    out: Candidates,
) -> None:
    """Fill `out`. The asker is taken out of a count if their visits up to `horizon` show them to be in it.

    `nearest` is what `Nearby` finds around each sample.
    """
    size = own_places + nearest.shape[1] + len(population.popular) + (_ORIGINS + 1) * MOVES_PER_PLACE
    # The places in view: slot_of[places[slot]] is slot + 1, and 0 for all others.
    slot_of, places = np.zeros(past.place_count, np.int32), np.empty(size, np.int64)
    latest, new = np.empty(own_places, np.int64), np.empty(size, np.bool_)
    movers, near_movers, visitors, pull = np.zeros(size), np.zeros(size), np.zeros(size), np.zeros(size)
    for row, now in enumerate(asked.now):
        known = 0 if asked.alone[row] else len(population.users)
        low, high = past.user_place_bounds[past.user[now]], past.user_place_bounds[past.user[now] + 1]
        slots = 0
        for visit in range(now, asked.first[row] - 1, -1):
            if slots == own_places:
                break
            if not slot_of[past.place[visit]]:
                latest[slots] = visit
                slots = _add(past.place[visit], slot_of, places, slots)
        own = slots

        for index in range(-1, _ORIGINS):
            origin = past.place[now] if index < 0 else nearest[row, index]
            if not 0 <= origin < known or (index >= 0 and origin == past.place[now]):
                continue
            user_place = _find(past.user_place_id, low, high, origin)
            its_moves, beyond = past.move_bounds[user_place], past.move_bounds[user_place + 1]
            nearness = np.exp(-apart_m(past.position, now, population.position, origin) / _NEAR_M)
            for move in range(population.move_bounds[origin], population.move_bounds[origin + 1]):
                place, made = population.move_to[move], -1
                if user_place >= 0:
                    made = _find(past.move_key, its_moves, beyond, user_place * past.place_count + place)
                others = _others(population.move_users[move], made >= 0 and past.move_first[made] <= horizon[row])
                if others and (index < 0 or place != origin):
                    slots = _add(place, slot_of, places, slots)
                    slot = slot_of[place] - 1
                    if index < 0:
                        movers[slot] = others
                    else:
                        near_movers[slot] += nearness * others
        for pool in (nearest[row], population.popular):
            for place in pool:
                if place >= 0:
                    slots = _add(place, slot_of, places, slots)

        for slot in range(slots):
            place = places[slot]
            user_place = _find(past.user_place_id, low, high, place)
            new[slot] = user_place < 0 or past.user_place_first[user_place] > now
            if place < known:
                counted = user_place >= 0 and past.user_place_first[user_place] <= horizon[row]
                visitors[slot] = _others(population.users[place], counted)
                metres = apart_m(past.position, now, population.position, place)
                if metres < _REACH_M or metres == np.inf or movers[slot]:
                    draw = visitors[slot] * (1 + 4 * movers[slot] + near_movers[slot])
                    pull[slot] = (draw + population.public_draw[place]) / (min(metres, _REACH_M) + 100)

        for column in range(own + shared_places):
            slot = column
            if column >= own:
                most = 0.0
                for other in range(own, slots):
                    if pull[other] > most:
                        slot, most = other, pull[other]
                if not most:
                    break
                pull[slot] = 0
            out.place[row, column], out.new[row, column] = places[slot], new[slot]
            out.latest[row, column] = latest[slot] if slot < own else -1
            out.visitors[row, column], out.movers[row, column] = visitors[slot], movers[slot]
            out.near_movers[row, column] = near_movers[slot]
            out.pois[row, column] = population.pois[places[slot]] if places[slot] < known else 0
        for slot in range(slots):
            slot_of[places[slot]] = 0
            movers[slot] = near_movers[slot] = visitors[slot] = pull[slot] = 0
