"""The per-target results of demand models."""

import numpy as np
import pyarrow as pa

SCORED = ("actual", "q50")


def scores(rows: pa.Table) -> dict[str, np.ndarray]:
    return {"mae": np.abs(np.asarray(rows["actual"], float) - np.asarray(rows["q50"]))}
