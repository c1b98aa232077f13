"""The demand models by name, and their settings."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from ...errors import MobilityError
from ...learning.settings import ModelSettings

Evidence = Literal["patterns", "recent", "related", "calendar", "regions", "known-ahead"]


class DemandSettings(ModelSettings):
    # The most forecasts that are scored one step ahead, at the horizon, and at all the steps between together.
    backtest_forecasts: PositiveInt = 2_000_000


class PulseSettings(DemandSettings):
    implementation = "models.pulse.training:TrainablePulse"
    without_torch = "models.pulse.model:Pulse"

    epochs: PositiveInt = 3
    patience: PositiveInt = 3
    optimizer: Literal["adam", "adamw"] = "adamw"
    learning_rate: PositiveFloat = 4e-3
    weight_decay: NonNegativeFloat = 1.5
    schedule: Literal["constant", "one-cycle", "plateau"] = "one-cycle"
    clip_norm: PositiveFloat | None = 1.0
    precision: Literal["auto", "fp32", "bf16"] = "fp32"
    width: PositiveInt = 64
    examples: PositiveInt = 1_000_000  # drawn from the training period, however long it is
    noise: NonNegativeFloat = 0.1  # added to the log ratios in training, so that no day is learned by heart
    without: tuple[Evidence, ...] = ()


class BaselineSettings(DemandSettings):
    implementation = without_torch = "models.baselines:Baseline"


BASELINES = ("usual", "last-week", "last-step")
MODELS: dict[str, type[ModelSettings]] = {"pulse": PulseSettings, **dict.fromkeys(BASELINES, BaselineSettings)}
DEFAULT_MODEL = "pulse"


def settings_class(name: str) -> type[ModelSettings]:
    if name not in MODELS:
        raise MobilityError(f"There is no demand model {name!r}. Choose one of {', '.join(MODELS)}.")
    return MODELS[name]
