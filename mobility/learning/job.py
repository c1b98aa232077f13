"""What a task is given to train with, and what it gives back. It knows no Ray, and torch loads when used."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.shards import SHARDS, shards_of
from ..core.workspace import fingerprint
from ..version import __version__
from .settings import ModelSettings

if TYPE_CHECKING:
    import torch

    from ..core.tables import Tables

Epoch = dict[str, float]


@dataclass(frozen=True)
class Job:
    tables: Tables
    model: ModelSettings
    timezone: str
    seed: int
    cache: Path  # for what the driver fits once, such as Node2vec vectors
    refits: bool = False  # whether the served model goes on to learn from the validation rows

    def digest(self) -> str:
        """Of all that decides the result."""
        model = self.model.model_dump(mode="json"), self.model.depends_on()
        return fingerprint(__version__, self.tables.digest(), model, self.timezone, self.seed)


@dataclass
class Result:
    """`metrics` is metrics.json: test_samples, models, validation, and whatever else the task reports."""

    metrics: dict[str, Any]
    curves: list[Epoch]
    holds_user_data: bool


def _default_device() -> torch.device:
    from .device import usable_device

    return usable_device()


@dataclass
class Worker:
    """One of the processes that train together. The default trains alone."""

    rank: int = 0
    count: int = 1
    device: torch.device = field(default_factory=_default_device)
    on_epoch: Callable[[Epoch], None] | None = None
    # Called by every worker at once with a folder to keep; only the first worker's has files.
    keep_checkpoint: Callable[[Path], None] | None = None
    checkpoint_every_s: float = 60
    resume_from: Path | None = None

    @property
    def own_rows(self) -> str:
        """A filter for tables that have a `shard` column."""
        return shards_of(self.rank, self.count)

    def own_rows_in(self, parts: int) -> list[str]:
        """`own_rows` as this many filters, or fewer if there are too few shards."""
        parts = min(parts, max(SHARDS // self.count, 1))
        return [shards_of(self.rank * parts + part, self.count * parts) for part in range(parts)]

    def total(self, values: Any) -> np.ndarray:
        """The sum over all workers, each of which must call this."""
        if self.count == 1:
            return np.asarray(values, np.float64)
        import torch

        tensor = torch.tensor(np.asarray(values, np.float64), device=self.device)
        torch.distributed.all_reduce(tensor)
        return tensor.cpu().numpy()

    def means(self, per_row: dict[str, np.ndarray]) -> dict[str, float]:
        """Each named value's mean over all workers' rows."""
        sums, counts = self.total(
            [[np.sum(rows) for rows in per_row.values()], [len(rows) for rows in per_row.values()]]
        )
        return dict(zip(per_row, (sums / np.maximum(counts, 1)).tolist(), strict=True))
