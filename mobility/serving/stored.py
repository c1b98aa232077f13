"""A trained model's folder: a card that describes it, its place scheme, weights and arrays. No pickles."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ..version import FORMAT_VERSION, check_format
from .stay_rules import Rules, are_alike

CARD = "card.json"
BEFORE_REFIT = "before_refit"  # in a refitted model's folder: the whole model as it was validated, for comparisons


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
    stay_rules: Rules | None = None  # by which its visits were made from fixes, if they were
    fallbacks: Sequence[Sequence[float]] = ()  # the lon and lat of geolocation fallbacks, where a stay is no visit
    as_given: bool = False  # whether its visits were a benchmark's, whose repeats and order of ties are kept
    text_ids: Sequence[str] = ()  # the input's columns whose ids do not survive being read as numbers

    def is_comparable(self, other: Any) -> bool:
        """Whether both may be scored on the same rows. `other` may be an earlier release's card."""
        same = (self.task, self.question) == (other.task, other.question)
        return same and are_alike(self.stay_rules, getattr(other, "stay_rules", None))

    @classmethod
    def load(cls, folder: Path) -> "Card":
        stored = json.loads((folder / CARD).read_text())
        check_format(stored["format"], "This model")
        return cls(**stored)

    def save(self, folder: Path) -> None:
        (folder / CARD).write_text(json.dumps(asdict(self), indent=2))


def save_weights(folder: Path, weights: dict[str, np.ndarray]) -> None:
    in_order = {name: np.asarray(values, order="C") for name, values in weights.items()}
    safetensors.numpy.save_file(in_order, folder / "weights.safetensors")


def load_weights(folder: Path) -> dict[str, np.ndarray]:
    return safetensors.numpy.load_file(folder / "weights.safetensors")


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
