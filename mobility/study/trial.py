"""One variant with one seed, trained wherever it is sent. Only its scores come back."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..core.tables import Tables
from ..core.task import Headline, Task
from ..errors import MobilityError
from ..learning.device import usable_device
from ..learning.job import Job, Worker
from ..learning.metrics import Ranks

_read: dict[object, pa.Table] = {}


class SharedTables(Tables):
    """The trials that a process runs share the last rows it has read."""

    def read(self, name: str, columns: list[str] | None = None, where: str | None = None) -> pa.Table:
        if (key := (self.root, self.digest(), name, str(columns), where)) not in _read:
            _read[key] = super().read(name, columns, where)
            for oldest in list(_read)[:-16]:
                del _read[oldest]
        return _read[key]


def run_trial(task: Task, job: Job, use_gpu: bool | None) -> dict[str, Any]:
    job, training = replace(job, tables=SharedTables(job.tables.root, job.tables.manifest)), task.training
    with TemporaryDirectory() as out:
        result = training.train(job, training.plan(job), Worker(device=usable_device(use_gpu)), Path(out))
        if not result.metrics["test_samples"]:
            raise MobilityError("A study needs test targets, and the split leaves none. Raise split.test.")
        predictions = pq.read_table(Path(out, "tables", "predictions"))
    return {"metrics": result.metrics, "curves": result.curves, "groups": _hits_per_group(task.headline, predictions)}


def _hits_per_group(headline: Headline, predictions: pa.Table) -> dict[str, dict[str, list[float]]]:
    """Per model, each user's or origin's hits and targets, in the order of their ids, which are not kept."""
    group = headline.group_column
    if headline.counted_column:
        predictions = predictions.filter(predictions[headline.counted_column])
    ranks = Ranks(predictions["rank"].fill_null(1).to_numpy(), predictions["ties"].fill_null(0).to_numpy())
    rows = predictions.select(["model", group]).to_pandas().assign(hits=ranks.hits(headline.k))
    totals = rows.groupby(["model", group])["hits"].agg(hits="sum", targets="size")
    return {model: part.to_dict("list") for model, part in totals.groupby("model")}
