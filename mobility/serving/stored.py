"""A trained model's folder: a card that describes it, its place scheme, weights and arrays. No pickles."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy
import safetensors.torch
from torch import nn

from ..core.geometry import PlaceScheme
from ..core.tables import FORMAT_VERSION, check_format
from ..learning.checkpoint import weights_of
from ..learning.job import Job, Worker

CARD = "card.json"


@dataclass(frozen=True)
class Card:
    task: str
    model: dict[str, Any]  # its settings
    timezone: str
    places: dict[str, Any]  # the place scheme's rule
    question: str  # equal for models whose scores can be compared: the same places and information
    train_rows: str  # a digest of the rows it learned from
    trained_until: int  # epoch seconds
    format: int = FORMAT_VERSION

    @classmethod
    def load(cls, folder: Path) -> "Card":
        stored = json.loads((folder / CARD).read_text())
        check_format(stored["format"], "This model")
        return cls(**stored)


def save_card(folder: Path, task: str, job: Job, table: str, question: str = "") -> None:
    """Describe the model from what `prepare` recorded with `table`, and store the place scheme beside it."""
    facts = job.tables.facts(table)
    folder.mkdir(parents=True, exist_ok=True)
    card = Card(
        task=task,
        model=job.model.model_dump(mode="json"),
        timezone=job.timezone,
        places=scheme_of(job, table).save(folder),
        question=facts["places_digest"] + question,
        train_rows=facts["train_rows"],
        trained_until=facts["trained_until"],
    )
    (folder / CARD).write_text(json.dumps(asdict(card), indent=2))


def scheme_of(job: Job, table: str) -> PlaceScheme:
    rule = job.tables.facts(table)["places"]
    return PlaceScheme(**rule, areas=job.tables.read("areas") if rule["method"] == "areas" else None)


def save_weights(folder: Path, network: nn.Module) -> None:
    safetensors.torch.save_file(weights_of(network), folder / "weights.safetensors")


def load_weights(folder: Path, network: nn.Module) -> None:
    network.load_state_dict(safetensors.torch.load_file(folder / "weights.safetensors"))
    network.eval()


def save_arrays(folder: Path, arrays: dict[str, np.ndarray]) -> None:
    """Arrays of numbers, and of strings (dtype object)."""
    texts = {name: array.tolist() for name, array in arrays.items() if array.dtype == object}
    numbers = {name: np.ascontiguousarray(array) for name, array in arrays.items() if name not in texts}
    safetensors.numpy.save_file(numbers, folder / "arrays.safetensors")
    (folder / "texts.json").write_text(json.dumps(texts))


def load_arrays(folder: Path) -> dict[str, np.ndarray]:
    texts = json.loads((folder / "texts.json").read_text())
    numbers = safetensors.numpy.load_file(folder / "arrays.safetensors")
    return {**numbers, **{name: np.array(values, object) for name, values in texts.items()}}


def rows_file(out: Path, table: str, worker: Worker) -> Path:
    """Where this worker's part goes of a table that training adds to the workspace."""
    folder = out / "tables" / table
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{worker.rank}.parquet"


def save_rows(out: Path, table: str, worker: Worker, rows: pa.Table) -> None:
    pq.write_table(rows, rows_file(out, table, worker))
