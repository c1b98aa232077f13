"""The destination models by name, and their settings."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from ...core.settings import Share
from ...errors import MobilityError
from ...learning.settings import ModelSettings, OwnClassSettings, names_own_class

Slots = Literal["paper", "hour-of-week"]
Evidence = Literal["position", "pois", "time", "distance", "direction", "pairs", "recency"]


class DestinationSettings(ModelSettings):
    slots: Slots = "paper"
    functions: int = Field(default=10, ge=2, le=100)  # how many regional functions to find
    function_slots: Slots = "paper"


class FlowSettings(DestinationSettings):
    implementation = "models.flow.training:TrainableFlow"
    without_torch = "models.flow.model:Flow"

    slots: Slots = "hour-of-week"
    epochs: PositiveInt = 12
    patience: PositiveInt = 12
    batch_size: PositiveInt = 512
    learning_rate: PositiveFloat = 1e-2
    schedule: Literal["constant", "one-cycle", "plateau"] = "one-cycle"
    precision: Literal["auto", "fp32", "bf16"] = "fp32"
    width: PositiveInt = 64
    draws: PositiveInt = 50_000  # origin-hours an epoch, however many trips there are
    prior: NonNegativeFloat = 5  # how hard a region's free vectors are pulled to zero, in trips
    without: tuple[Evidence, ...] = ()


class HistorySettings(DestinationSettings):
    """For models that learn from single trips, each beside its origin's latest finished trip."""

    max_trips: PositiveInt = 2_000_000  # the latest of the training period; the paper's number
    precision: Literal["auto", "fp32", "bf16"] = "fp32"


class TprmSettings(HistorySettings):
    implementation = "models.tprm:Tprm"

    epochs: PositiveInt = 10
    patience: PositiveInt = 10
    batch_size: PositiveInt = 64  # sequences
    learning_rate: PositiveFloat = 2e-2
    schedule: Literal["constant", "one-cycle", "plateau"] = "one-cycle"
    optimizer: Literal["adam", "adamw"] = "adamw"
    weight_decay: NonNegativeFloat = 0.3  # on what W_reg and the destination vectors hold for few trips
    width: PositiveInt = 10
    steps: PositiveInt = 16  # where backpropagation through time is cut
    forget: Share = 0.1  # of training steps are told no earlier trip, as callers often tell none


class FeatureSettings(HistorySettings):
    poi_components: PositiveInt = 16


class LinearSettings(FeatureSettings):
    implementation = "models.linear:Linear"

    epochs: PositiveInt = 6
    learning_rate: PositiveFloat = 2e-2
    schedule: Literal["constant", "one-cycle", "plateau"] = "one-cycle"


class TreeSettings(FeatureSettings):
    implementation = "models.trees:Trees"

    trees: PositiveInt = 1
    max_leaves: int = Field(2000, ge=2)
    min_leaf_trips: PositiveInt = 50


class ForestSettings(TreeSettings):
    trees: PositiveInt = 30


class CountsSettings(DestinationSettings):
    implementation = without_torch = "models.counts:Counts"


class RandomSettings(DestinationSettings):
    implementation = "models.random:Random"


class OwnSettings(OwnClassSettings, HistorySettings):
    implementation = "models.own:Own"

    epochs: PositiveInt = 6
    batch_size: PositiveInt = 1024
    schedule: Literal["constant", "one-cycle", "plateau"] = "one-cycle"


MODELS: dict[str, type[ModelSettings]] = {
    "flow": FlowSettings,
    "tprm": TprmSettings,
    "counts": CountsSettings,
    "random": RandomSettings,
    "decision-tree": TreeSettings,
    "linear": LinearSettings,
    "random-forest": ForestSettings,
}
DEFAULT_MODEL = "flow"


def settings_class(name: str) -> type[ModelSettings]:
    if name in MODELS:
        return MODELS[name]
    if names_own_class(name):
        return OwnSettings
    raise MobilityError(
        f"There is no destination model {name!r}. Choose one of {', '.join(MODELS)}, or name your own class as "
        "my_file.py:MyNet."
    )
