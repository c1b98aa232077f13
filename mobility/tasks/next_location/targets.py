"""The per-target results of next-location models, ours and other people's."""

import numpy as np
import pyarrow as pa

from ...learning.metrics import Ranks
from .evaluate import rank_scores

SCORED = ("rank", "ties", "same_place", "new_to_user")


def scores(rows: pa.Table) -> dict[str, np.ndarray]:
    return rank_scores(Ranks.stored(rows), np.asarray(rows["same_place"]), np.asarray(rows["new_to_user"]))
