"""One variant with one seed, trained wherever it is sent. Its per-target results go to the workspace."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa

from ..core import storage
from ..core.tables import Tables
from ..core.task import Task
from ..errors import MobilityError
from ..learning.device import usable_device
from ..learning.job import Job, Worker

_read: dict[object, pa.Table] = {}


class SharedTables(Tables):
    """The trials that a process runs share the last rows it has read."""

    def read(self, name: str, columns: list[str] | None = None, where: str | None = None) -> pa.Table:
        if (key := (self.root, self.digest(), name, str(columns), where)) not in _read:
            _read[key] = super().read(name, columns, where)
            for oldest in list(_read)[:-16]:
                del _read[oldest]
        return _read[key]


def run_trial(task: Task, job: Job, folder: str, use_gpu: bool | None) -> dict[str, Any]:
    job, training = replace(job, tables=SharedTables(job.tables.root, job.tables.manifest)), task.training
    with TemporaryDirectory() as out:
        result = training.train(job, training.plan(job), Worker(device=usable_device(use_gpu)), Path(out))
        if not result.metrics["test_samples"]:
            raise MobilityError("A study needs test targets, and the split leaves none. Raise split.test.")
        for file in Path(out, "tables", "predictions").iterdir():
            storage.copy(file, f"{folder}/{file.name}")
    return {"metrics": result.metrics, "curves": result.curves}
