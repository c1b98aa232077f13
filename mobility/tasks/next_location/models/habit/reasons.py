"""A short reason for each prediction: the most specific true statement that its evidence supports."""

import numpy as np

from ...samples import Histories, Samples
from .features import EVIDENCE, Features
from .measures import period

_COLUMN = {name: column for column, name in enumerate(EVIDENCE)}
_PERIODS = [
    f"{days} {part}" for days in ("weekday", "weekend") for part in ("nights", "mornings", "afternoons", "evenings")
]
_WALK = np.log(100)  # the value of "near here" at a kilometre


def reasons(histories: Histories, samples: Samples, features: Features, chosen: np.ndarray) -> np.ndarray:
    """Text for the `chosen` [samples, top] candidates."""
    evidence, first = features.evidence.reshape(-1, len(EVIDENCE)), features.rows[:, 0]
    rows = np.take_along_axis(features.rows, chosen, 1)

    def value(name: str) -> np.ndarray:
        return evidence[rows, _COLUMN[name]]

    def times(name: str) -> np.ndarray:
        return np.rint(np.expm1(value(name))).astype(int)

    def usually(name: str) -> np.ndarray:
        return (times(name) >= 2) & (value(f"share: {name}") ** 2 > 0.5)

    after, in_period, visits = times("after here"), times("in this period"), times("visits")
    visited, near = value("visitors") > 0, value("near here") > _WALK
    rules = [
        (usually("after here in this period"), "usually follows {here} on {period}", after),
        (usually("after here"), "usually follows {here}", after),
        (after >= 2, "has followed {here} {n} times", after),
        (in_period >= 2, "visited {n} times on {period}", in_period),
        (after == 1, "has followed {here} once", after),
        (value("is here") > 0, "the current place", visits),
        (visits >= 2, "visited {n} times", visits),
        (visits == 1, "visited once", visits),
        (value("movers") > 0, "others go there from here", visits),
        (visited & near, "nearby, and visited by others", visits),
        (visited, "popular with others", visits),
        (value("pois") > 0, "has points of interest", visits),
        (near, "nearby", visits),
        (np.full(rows.shape, True), "among the nearest places", visits),
    ]
    applies, texts, numbers = zip(*rules, strict=True)
    rule = np.argmax(applies, axis=0)
    number = np.take_along_axis(np.array(numbers), rule[None], 0)[0]
    here, periods = _names(histories, samples, evidence, first), period(samples.asked_local)
    return np.array(
        [
            [texts[which].format(here=name, period=_PERIODS[when], n=n) for which, n in zip(*row, strict=True)]
            for name, when, *row in zip(here, periods, rule.tolist(), number.tolist(), strict=True)
        ],
        object,
    )


def _names(histories: Histories, samples: Samples, evidence: np.ndarray, first: np.ndarray) -> np.ndarray:
    """What to call each current place: its category, else home or work if most such hours are spent there."""

    def holds_most(name: str) -> np.ndarray:
        enough = np.expm1(evidence[first, _COLUMN[name]]) >= 1
        return enough & (evidence[first, _COLUMN[f"share: {name}"]] ** 2 > 0.5)

    role = np.select([holds_most("nights"), holds_most("office hours")], ["home", "work"], "this place")
    category = histories.category[samples.current]
    return np.where(category < 0, role, np.append(histories.category_names, "")[category])
