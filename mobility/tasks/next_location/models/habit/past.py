"""People's own visits, laid out for the kernels."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from .....core.clock import DAY_S, HOUR_S, weekday
from .....core.geometry import on_sphere_m
from ...samples import Histories


class Past(NamedTuple):
    """One value per visit. A user_place is a pair of a user and a place that they visit."""

    first: np.ndarray  # the user's first visit
    place: np.ndarray
    user_place: np.ndarray
    first_here: np.ndarray  # the user's first visit to this place
    category: np.ndarray  # the model's own categories come first; -1 if there is none
    position: np.ndarray  # [visits, 3] metres; NaN if unknown
    started: np.ndarray
    started_local: np.ndarray
    visit_number: np.ndarray  # how often they had been there before
    # These are known only once the next visit has begun, so they are never read of the current one.
    seen_s: np.ndarray  # from its start until they were last seen there
    length_s: np.ndarray  # and until they left; a check-in lasts until the next
    stay_s: np.ndarray  # the same, but 0 for a check-in
    is_open: np.ndarray  # whether they may have stayed longer
    night: np.ndarray  # how much of a night the stay covers
    office: np.ndarray  # and of a weekday's office hours

    # For finding when a user first showed a place or a move; the keys are sorted.
    place_count: int
    user: np.ndarray
    user_place_bounds: np.ndarray  # user u's are user_place_bounds[u] up to user_place_bounds[u + 1]
    user_place_id: np.ndarray
    user_place_first: np.ndarray
    move_bounds: np.ndarray  # likewise, the moves out of each user_place
    move_key: np.ndarray  # the origin's user_place x place_count + the place reached
    move_first: np.ndarray


class Asked(NamedTuple):
    """One value per sample."""

    first: np.ndarray  # the earliest visit that is read
    now: np.ndarray  # and the current one
    asked_at: np.ndarray
    ahead_s: np.ndarray  # until the arrival, where that is told; else 0
    ongoing: np.ndarray
    alone: np.ndarray  # whether to use nothing from other people


def past_of(histories: Histories, categories: pd.Index, place_category: np.ndarray, from_fixes: bool) -> Past:
    user, place, count = histories.user, histories.place, histories.place_count
    user_places, user_place_first, user_place = np.unique(user * count + place, return_index=True, return_inverse=True)
    arrivals = np.flatnonzero(user[1:] == user[:-1]) + 1
    move_key, move_first = np.unique(user_place[arrivals - 1] * count + place[arrivals], return_index=True)

    local, stay_s = histories.started_local, histories.length_s * histories.has_end
    return Past(
        first=histories.bounds[user],
        place=place,
        user_place=user_place,
        first_here=user_place_first[user_place],
        category=_categories(histories, categories, place_category),
        position=on_sphere_m(histories.lon, histories.lat),
        started=histories.started,
        started_local=local,
        visit_number=pd.Series(user_place).groupby(user_place).cumcount().to_numpy(copy=True),
        seen_s=np.clip(histories.last_seen - histories.started, 0, histories.length_s),
        length_s=histories.length_s,
        stay_s=stay_s,
        is_open=histories.ends_when_last_seen & histories.has_end & from_fixes,
        night=_covered(local, stay_s, 23, 8),
        office=_covered(local, stay_s, 9, 8) * (weekday(local) < 5),
        place_count=count,
        user=user,
        user_place_bounds=np.searchsorted(user_places, np.arange(len(histories.bounds)) * count),
        user_place_id=user_places % count,
        user_place_first=user_place_first,
        move_bounds=np.searchsorted(move_key, np.arange(len(user_places) + 1) * count),
        move_key=move_key,
        move_first=arrivals[move_first],
    )


def _categories(histories: Histories, known: pd.Index, place_category: np.ndarray) -> np.ndarray:
    """The visit's own category, else the one that the model has for its place."""
    number = known.get_indexer(histories.category_names)
    number = np.where(number < 0, len(known) + np.arange(len(number)), number)
    category = np.append(number, -1)[histories.category]
    usual = (category < 0) & (histories.place < len(place_category))
    category[usual] = place_category[histories.place[usual]]
    return category


def _covered(local: np.ndarray, stay_s: np.ndarray, from_hour: int, hours: int) -> np.ndarray:
    """The share of a daily period that each stay covers, at most 1. A check-in counts as an hour."""

    def so_far(moment: np.ndarray) -> np.ndarray:
        days, rest = np.divmod(moment - from_hour * HOUR_S, DAY_S)
        return days + np.minimum(rest / (hours * HOUR_S), 1)

    return np.minimum(so_far(local + np.maximum(stay_s, HOUR_S)) - so_far(local), 1)
