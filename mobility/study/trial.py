"""One variant with one seed, trained wherever it is sent. Only its scores come back."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..core.tables import Tables
from ..errors import MobilityError
from ..learning.job import Job, Worker
from ..learning.metrics import Ranks
from ..tasks import training_of

# Per task: the metric that is bootstrapped, its K, and the column whose groups are drawn.
HEADLINE = {"next-location": ("acc@1", 1, "user_id"), "destination": ("pre@10", 10, "origin_id")}


@lru_cache(maxsize=16)
def _read_once(root: Path | str, name: str, version: int, columns: tuple[str, ...], where: str | None) -> pa.Table:
    return Tables(root, {name: version}).read(name, list(columns) or None, where)


class SharedTables(Tables):
    """The trials that a process runs share the rows it has read."""

    def read(self, name: str, columns: list[str] | None = None, where: str | None = None) -> pa.Table:
        if name not in self.versions:
            return super().read(name, columns, where)
        return _read_once(self.root, name, self.versions[name], tuple(columns or ()), where)


def run_trial(task: str, job: Job) -> dict[str, Any]:
    job, training = replace(job, tables=SharedTables(job.tables.root, job.tables.versions)), training_of(task)
    with TemporaryDirectory() as out:
        result = training.train(job, training.plan(job), Worker(), Path(out))
        if not result.metrics["test_samples"]:
            raise MobilityError("A study needs test targets, and the split leaves none. Raise split.test.")
        predictions = pq.read_table(Path(out, "tables", "predictions"))
    return {"metrics": result.metrics, "curves": result.curves, "groups": _hits_per_group(task, predictions)}


def _hits_per_group(task: str, predictions: pa.Table) -> dict[str, dict[str, list[float]]]:
    """Per model, each user's or origin's hits and targets, in the order of their ids, which are not kept."""
    _, k, group = HEADLINE[task]
    if "between_regions" in predictions.column_names:
        predictions = predictions.filter(predictions["between_regions"])
    ranks = Ranks(predictions["rank"].fill_null(1).to_numpy(), predictions["ties"].fill_null(0).to_numpy())
    rows = predictions.select(["model", group]).to_pandas().assign(hits=ranks.hits(k))
    totals = rows.groupby(["model", group])["hits"].agg(hits="sum", targets="size")
    return {model: part.to_dict("list") for model, part in totals.groupby("model")}
