"""A stored model's score on steps that came after its own data."""

from typing import Any

import numpy as np
import pyarrow as pa

from ...core.clock import epoch_seconds, sql_instant
from ...core.splits import HISTORY, VALIDATION
from ...core.tables import Tables
from .stored import question_of, sample_before

METRIC = "log_loss"


def score_after(tables: Tables, model: Any, after_s: int, until_s: int) -> tuple[float, float]:
    """The metric's sum, and the number of forecasts; none if the model has other places or steps than the tables."""
    if model.card.question != tables.facts("steps")["places_digest"] + question_of(tables):
        return 0, 0
    steps = tables.read("steps", ["time", "known"], f"time < {sql_instant(until_s)}")
    steps = steps.append_column(
        "split", pa.array(np.where(epoch_seconds(steps["time"]) > after_s, VALIDATION, HISTORY))
    )
    total, count = model.score_validation(sample_before(tables, steps, after_s))
    return -total, count
