"""The two counting baselines that every run scores."""

import numpy as np

from ....core.clock import DAY_S
from ....core.jit import cached_njit
from ....core.splits import TRAIN
from ..forecaster import Scorer, Scores
from ..samples import Histories, Samples

_HALF_LIFE_S = 14 * DAY_S
_ANY_VISIT = 0.02


@cached_njit
def _count_visits(
    place: np.ndarray,
    first: np.ndarray,
    current: np.ndarray,
    counted: np.ndarray,
    started: np.ndarray,
    half_life_s: float,
    any_visit: float,
    place_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Weigh each earlier visit by its age: in full if it followed the current place, plus `any_visit`."""
    most = min(place_count, (current - first).max() + 1)
    places, weights = np.full((len(current), most), -1), np.zeros((len(current), most))
    column = np.full(place_count, -1)
    for row, now in enumerate(current):
        used = 0
        for visit in range(first[row], now + 1):
            followed = visit > first[row] and place[visit - 1] == place[now]
            weight = followed + any_visit
            if counted[visit] and weight > 0:
                if column[place[visit]] < 0:
                    column[place[visit]], places[row, used] = used, place[visit]
                    used += 1
                weights[row, column[place[visit]]] += weight * 0.5 ** ((started[now] - started[visit]) / half_life_s)
        column[places[row, :used]] = -1
    return places, weights


def _scorer(histories: Histories, counted: np.ndarray, half_life_s: float, any_visit: float) -> Scorer:
    def score(samples: Samples) -> Scores:
        first = histories.bounds[histories.user[samples.current]]
        places, weights = _count_visits(
            histories.place,
            first,
            samples.current,
            counted,
            histories.started,
            half_life_s,
            any_visit,
            histories.place_count,
        )
        shares = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
        return Scores(places, np.where(places < 0, np.nan, shares))

    return score


def markov(histories: Histories) -> Scorer:
    """The user's own successors of the current place in the training period, with no back-off."""
    return _scorer(histories, histories.in_period(TRAIN), np.inf, 0.0)


def recent_markov(histories: Histories) -> Scorer:
    """The same over the user's whole past, favouring recent weeks and backing off to any visit."""
    return _scorer(histories, np.ones(len(histories.place), bool), float(_HALF_LIFE_S), _ANY_VISIT)


BASELINES = {"markov": markov, "recent-markov": recent_markov}
