"""The per-target results of destination models."""

import numpy as np
import pyarrow as pa

from ...learning.metrics import Ranks

SCORED = ("rank", "ties", "probability", "between_regions")


def scores(rows: pa.Table) -> dict[str, np.ndarray]:
    ranks, probability = Ranks.stored(rows), np.asarray(rows["probability"], np.float64)
    per_row = {**{f"pre@{k}": ranks.hits(k) for k in (1, 10, 50)}, "log_loss": -np.log(np.maximum(probability, 1e-45))}
    return {key: np.where(rows["between_regions"], values, np.nan) for key, values in per_row.items()}
