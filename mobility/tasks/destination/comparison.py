"""Compares two destination models whose regions differ, as they do once a station has opened."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.splits import VALIDATION
from ...core.tables import Tables
from ...core.workspace import fingerprint
from ...learning.job import Worker
from .samples import own_parts

_ENDS = ("origin", "destination")
_MOST_CREDIT = 0.05  # in log likelihood a trip


def reads_these_places(tables: Tables, model: Any) -> bool:
    """Whether an id in `trips` means to the model what it means to the tables."""
    return model.card.question == fingerprint(tables.facts("trips").get("places_digest"), sorted(model.regions.ids))


def scores_on_shared(tables: Tables, new: Any, old: Any) -> tuple[float, float] | None:
    """Each one's mean log likelihood of the trips between regions that both have, given that they end in one.

    The one that can answer for more trips is credited with the log of that ratio, up to a limit: otherwise
    chance would decide whether a new station gets a forecast. None if they have nothing to be compared on.
    """
    if not reads_these_places(tables, old):
        return None
    shared = sorted(set(old.regions.ids).intersection(new.regions.ids))
    if len(shared) < len(old.regions.ids) and not hasattr(old, "score_among"):  # an earlier release's
        return None
    totals, covered = np.zeros((2, 2)), np.zeros(2)
    for rows in own_parts(tables, Worker(), f"split = '{VALIDATION}'"):
        for side, model in enumerate((new, old)):
            has_more = len(model.regions.ids) > len(shared)
            totals[side] += model.score_among(rows, shared) if has_more else model.score_validation(rows)
            ids = pa.array(model.regions.ids, pa.string())
            covered[side] += pc.sum(pc.and_(*(pc.is_in(rows[f"{end}_id"], ids) for end in _ENDS)), min_count=0).as_py()
    if len(shared) < 2 or not totals[:, 1].all():
        return None
    scores = totals[:, 0] / totals[:, 1] + np.minimum(np.log(covered / covered.min()), _MOST_CREDIT)
    return float(scores[0]), float(scores[1])
