"""How a model is trained. Each model's settings extend these with its own defaults."""

import hashlib
import re
from importlib import import_module
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import Field, JsonValue, NonNegativeFloat, PositiveFloat, PositiveInt

from ..core.settings import Settings
from ..errors import MobilityError


class ModelSettings(Settings):
    # "module:Class", below the task's package. A string, so that reading a config does not import torch.
    implementation: ClassVar[str]
    # Likewise, a class that answers from the stored weights without torch, if there is one.
    without_torch: ClassVar[str | None] = None

    name: str
    epochs: PositiveInt = 50
    patience: PositiveInt = 5  # epochs without a better validation score before stopping
    epoch_examples: PositiveInt | None = None  # where there are more, each epoch draws this many afresh
    batch_size: PositiveInt = 1024  # halved, down to 32, until an epoch has `min_steps` steps
    min_steps: PositiveInt = 64
    optimizer: Literal["adam", "adamw"] = "adam"
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.0
    # plateau: warm up for an epoch, then a third of the rate after every second epoch without progress.
    schedule: Literal["constant", "one-cycle", "plateau"] = "constant"
    clip_norm: PositiveFloat | None = None
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    cuda_graphs: bool = False  # whether torch.compile is asked for them, on a GPU

    def implemented_in(self, package: str | None, to_serve: bool = False) -> type:
        module, name = (self.without_torch if to_serve and self.without_torch else self.implementation).split(":")
        return getattr(import_module(f".{module}", package), name)

    def depends_on(self) -> list[str]:
        """Digests of anything beside these settings that defines the model."""
        return []


class OwnClassSettings(ModelSettings):
    """For a user's own class, whose `name` is FILE.py:CLASS."""

    batch_size: PositiveInt = 256
    learning_rate: PositiveFloat = 0.005
    precision: Literal["auto", "fp32", "bf16"] = "fp32"  # since not every operation has a bf16 form
    options: dict[str, JsonValue] = Field(default_factory=dict)  # further arguments to the class

    def source(self) -> str:
        path = Path(self.name.rpartition(":")[0])
        if not path.is_file():
            raise MobilityError(f"There is no file {path}, which `model` names. Check the path before the colon.")
        return path.read_text(encoding="utf-8-sig")

    def depends_on(self) -> list[str]:
        return [hashlib.sha256(self.source().encode()).hexdigest()]


def names_own_class(name: str) -> bool:
    return bool(re.fullmatch(r".+\.py:\w+", name))
