"""A stored model's score on trips that came after its own data."""

from typing import Any

from ...core.clock import sql_instant
from ...core.tables import Tables
from ...learning.job import Worker
from .comparison import reads_these_places
from .samples import own_parts

METRIC = "log_loss"


def score_after(tables: Tables, model: Any, after_s: int, until_s: int) -> tuple[float, float]:
    """The metric's sum, and the number of trips; none if the model has other places than the tables."""
    after, until = map(sql_instant, (after_s + 1, until_s))
    parts = own_parts(tables, Worker(), f"started_at >= {after} AND started_at < {until}")
    scores = [model.score_validation(rows) for rows in parts if len(rows)] if reads_these_places(tables, model) else []
    return -sum(total for total, _ in scores), sum(count for _, count in scores)
