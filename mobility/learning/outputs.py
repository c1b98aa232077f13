"""What a training leaves in its folder: the model's card, and rows for the workspace's tables."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..core.clock import epoch_seconds
from ..core.geometry import PlaceScheme
from ..core.splits import VALIDATION
from ..core.workspace import fingerprint
from ..serving.stored import BEFORE_REFIT, Card
from .job import Job, Worker


def save_card(folder: Path, task: str, job: Job, table: str, question: str = "", **rest: Any) -> None:
    """Describe the model from what `prepare` recorded with `table`, and store the place scheme beside it."""
    facts = job.tables.facts(table)
    rule = facts["places"]
    scheme = PlaceScheme(**rule, areas=job.tables.read("areas") if rule["method"] == "areas" else None)
    folder.mkdir(parents=True, exist_ok=True)
    Card(
        task=task,
        model=job.model.model_dump(mode="json"),
        timezone=job.timezone,
        places=scheme.save(folder),
        question=facts["places_digest"] + question,
        train_rows=facts["train_rows"],
        trained_until=facts["trained_until"],
        **rest,
    ).save(folder)


def mark_refitted(folder: Path, job: Job, table: str, moment: str) -> None:
    """Keep a copy of the model as it is, and make its card cover the validation rows, which `moment` dates in SQL."""
    shutil.copytree(folder, folder / BEFORE_REFIT)
    last = job.tables.query(f"SELECT max({moment}) FROM {table} WHERE split = '{VALIDATION}'")
    card, until = Card.load(folder), int(epoch_seconds(last[0])[0])
    replace(card, train_rows=fingerprint(card.train_rows, until), trained_until=until).save(folder)


def rows_file(out: Path, table: str, worker: Worker) -> Path:
    """Where this worker's part goes of a table that training adds to the workspace."""
    folder = out / "tables" / table
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{worker.rank}.parquet"


def save_rows(out: Path, table: str, worker: Worker, rows: pa.Table) -> None:
    pq.write_table(rows, rows_file(out, table, worker))
