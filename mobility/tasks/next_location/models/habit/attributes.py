"""Evidence about a candidate that is not a count of visits to it: when, where, what, and who else."""

import numpy as np

from .....core.clock import DAY_S, HOUR_S
from .....core.jit import cached_njit
from .candidates import Candidates
from .measures import apart_m, nearness, same_day
from .past import Asked, Past
from .population import Population
from .visit_counts import VISIT_COUNTS

# The visit counts that are also summed over the person's places of the candidate's category.
_BY_CATEGORY = ("last month", "after this category", "arrived within 1 h")
ATTRIBUTES = {
    "own": "",
    "new": "",
    "is here": "",
    "is the place before": "transitions",
    "hours since": "recency",
    "visits since": "recency",
    "places since": "recency",
    "days since the first": "recency",
    "visited today": "recency time",
    "mean stay": "duration",
    "near here": "distance",
    "near the place before": "distance",
    "near their places": "distance",
    "near where they go next": "distance transitions",
    "visitors": "others",
    "movers": "others",
    "near movers": "others distance",
    "pois": "others",
    "same category": "categories",
    **{f"category: {name}": f"categories {VISIT_COUNTS[name]}" for name in _BY_CATEGORY},
}
_COUNT = len(ATTRIBUTES)
# Passed to the kernel as an argument, since numba's cache does not notice a change to another file.
READS = tuple(map(list(VISIT_COUNTS).index, ("visits", "hours stayed", "after near here", *_BY_CATEGORY)))


@cached_njit(error_model="numpy")
def attributes(
    past: Past,
    population: Population,
    asked: Asked,
    found: Candidates,
    bounds: np.ndarray,
    totals: np.ndarray,
    overall: np.ndarray,
    reads: tuple[int, ...],
) -> tuple[np.ndarray, np.ndarray]:
    """[rows, ATTRIBUTES] and each row's category, given what `count_visits` returned."""
    visits, hours, after_near, month, after_category, at_this_time = reads
    out, category = np.zeros((bounds[-1], _COUNT), np.float32), np.full(bounds[-1], -1)
    position = np.empty((found.place.shape[1], 3))
    for sample, now in enumerate(asked.now):
        start, latest, whole = bounds[sample], found.latest[sample], overall[sample]
        own, count = np.sum(latest >= 0), np.sum(found.place[sample] >= 0)
        for column in range(count):
            visit, place = latest[column], found.place[sample, column]
            category[start + column] = past.category[visit] if column < own else population.category[place]
            source, index = (past.position, visit) if column < own else (population.position, place)
            for axis in range(3):
                position[column, axis] = source[index, axis]

        before, moment = max(asked.first[sample], now - 1), asked.asked_at[sample] + asked.ahead_s[sample]
        local = moment + past.started_local[now] - past.started[now]
        for column in range(count):
            row, visit, is_own = start + column, latest[column], column < own
            around = around_next = kind_month = kind_after = kind_at_this_time = 0.0
            for other in range(own):
                if other != column:
                    near = 1 / (1 + (apart_m(position, column, position, other) / 400) ** 2)
                    around += near * totals[start + other, month]
                    around_next += near * totals[start + other, after_near]
                if category[start + other] == category[row] >= 0:
                    kind_month += totals[start + other, month]
                    kind_after += totals[start + other, after_category]
                    kind_at_this_time += totals[start + other, at_this_time]
            since_first_s = moment - past.started[past.first_here[visit]]
            values = (
                1.0 * is_own,
                1.0 * found.new[sample, column],
                1.0 * (column == 0),
                1.0 * (visit == before),
                np.log1p((moment - past.started[visit]) / HOUR_S) if is_own else 0.0,
                np.log1p(now - visit) if is_own else 0.0,
                np.log1p(column) if is_own else 0.0,
                np.log1p(since_first_s / DAY_S) if is_own else 0.0,
                1.0 * (is_own and same_day(past.started_local[visit], local)),
                np.log1p(totals[row, hours] / totals[row, visits]) if is_own else 0.0,
                nearness(apart_m(position, column, past.position, now)),
                nearness(apart_m(position, column, past.position, before)),
                np.sqrt(around / (whole[month] + 0.01)),
                np.sqrt(around_next / (whole[after_near] + 0.01)),
                np.log1p(found.visitors[sample, column]),
                np.log1p(found.movers[sample, column]),
                np.log1p(found.near_movers[sample, column]),
                np.log1p(found.pois[sample, column]),
                1.0 * (category[row] == category[start] >= 0),
                kind_month / (whole[month] + 0.1),
                kind_after / (whole[after_category] + 0.1),
                kind_at_this_time / (whole[at_this_time] + 0.1),
            )
            for index in range(_COUNT):
                out[row, index] = values[index]
    return out, category
