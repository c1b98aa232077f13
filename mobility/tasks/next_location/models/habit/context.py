"""What describes the moment of asking and the person, whatever the candidate."""

import numpy as np

from .....core.clock import DAY_S
from .....core.jit import cached_njit
from .measures import apart_m, day_of_week, nearness, same_day
from .past import Asked, Past

SITUATION = {
    **dict.fromkeys(("sin day", "cos day", "sin half day", "cos half day", "weekend", "friday"), "time"),
    **dict.fromkeys(("sin arrival", "cos arrival", "sin half arrival", "cos half arrival", "gap"), "time"),
    "stay": "duration",
    "since the visit before": "time",
    "visits today": "time",
    "last move": "distance",
    "usual move": "distance",
    "ongoing": "",
    "places": "",
    "exploring": "",  # the log odds that a move is to a new place
    "exploring lately": "recency",
    "staying put": "",
    "here is new": "",
}
_COUNT = len(SITUATION)


@cached_njit(error_model="numpy")
def _situation(
    past: Past, first: int, now: int, asked_at: int, ahead_s: int, ongoing: bool, places: int
) -> tuple[float, ...]:
    stay_s, before = asked_at - past.started[now], max(first, now - 1)
    local = past.started_local[now] + stay_s
    today = explored = lately = stayed = moved = 0.0
    recent = max(first, now - 100)
    for visit in range(recent + 1, now + 1):
        is_new = past.first_here[visit] == visit
        today += same_day(past.started_local[visit], local)
        explored, lately = explored + is_new, 0.8 * lately + 0.2 * is_new
        stayed += past.place[visit] == past.place[visit - 1]
        moved += nearness(apart_m(past.position, visit, past.position, visit - 1))
    moves, angle, arrival = now - recent + 1, local * 2 * np.pi / DAY_S, (local + ahead_s) * 2 * np.pi / DAY_S
    return (
        np.sin(angle),
        np.cos(angle),
        np.sin(2 * angle),
        np.cos(2 * angle),
        1.0 * (day_of_week(local + ahead_s) >= 5),
        1.0 * (day_of_week(local + ahead_s) == 4),
        np.sin(arrival),
        np.cos(arrival),
        np.sin(2 * arrival),
        np.cos(2 * arrival),
        np.log1p(ahead_s / 60),
        np.log1p(min(stay_s, 3 * DAY_S) / 600),
        np.log1p((past.started[now] - past.started[before]) / 600),
        np.log1p(today),
        nearness(apart_m(past.position, now, past.position, before)),
        moved / moves,
        1.0 * ongoing,
        np.log(places),
        np.log((explored + 0.5) / (moves - explored - 0.5)),
        lately,
        stayed / moves,
        1.0 * (past.first_here[now] == now),
    )


@cached_njit
def situations(past: Past, asked: Asked, latest: np.ndarray) -> np.ndarray:
    """[samples, SITUATION]."""
    out = np.empty((len(latest), _COUNT), np.float32)
    for row, now in enumerate(asked.now):
        places = np.sum(latest[row] >= 0)
        values = _situation(
            past, asked.first[row], now, asked.asked_at[row], asked.ahead_s[row], asked.ongoing[row], places
        )
        for index in range(_COUNT):
            out[row, index] = values[index]
    return out
