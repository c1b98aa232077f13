"""A stored model's score on visits that came after its own data."""

from typing import Any

import numpy as np
import pyarrow as pa

from ...core.clock import epoch_seconds
from ...core.splits import HISTORY, VALIDATION
from ...core.tables import Tables
from ...serving.stay_rules import are_alike, rules_of
from .samples import user_parts

METRIC = "mrr"


def score_after(tables: Tables, model: Any, after_s: int, until_s: int) -> tuple[float, float]:
    """The metric's sum, and the number of targets; none if the model has other places or stays than the tables."""
    card, scores = model.card, []
    same_places = card.question.startswith(tables.facts("visits")["places_digest"])
    if same_places and are_alike(getattr(card, "stay_rules", None), rules_of(tables)):
        for own in user_parts(tables):
            visits = tables.read("visits", where=own)
            started_s = epoch_seconds(visits["started_at"])
            if (later := (started_s > after_s) & (started_s < until_s)).any():
                split = pa.array(np.where(later, VALIDATION, HISTORY))
                scores.append(model.score_validation(visits.drop_columns("split").append_column("split", split)))
    return sum(total for total, _ in scores), sum(count for _, count in scores)
