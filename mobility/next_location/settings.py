"""The next-location models by name, and their settings."""

from datetime import timedelta
from typing import Literal, Self

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from ..learning.settings import ModelSettings
from ..settings import Duration, Share


class WindowSettings(ModelSettings):
    """For models that read a window of recent visits and score the training period's places."""

    window: Duration = timedelta(days=2)
    max_visits: PositiveInt = 64  # the latest of a window that holds more


class Node2vecSettings(ModelSettings):
    p: PositiveFloat = 0.2
    q: PositiveFloat = 0.2
    walks: PositiveInt = 10
    walk_length: PositiveInt = 80


Input = Literal["week", "day", "hour", "duration", "activity", "community", "user"]
Head = Literal["time", "activity", "community"]


class RemvlSettings(WindowSettings, Node2vecSettings):
    """The paper's settings. Its 14 ablations are the last six keys."""

    implementation = "models.remvl:Remvl"

    learning_rate: PositiveFloat = 0.002
    weight_decay: NonNegativeFloat = 0.0001
    width: PositiveInt = 256
    layers: PositiveInt = 2
    heads: PositiveInt = 4
    feed_forward: PositiveInt = 256
    fusion_dropout: Share = 0.3
    residual_dropout: Share = 0.2
    encoder_dropout: Share = 0.1

    encoder: Literal["transformer", "lstm"] = "transformer"
    gated_residual: bool = True
    node2vec: bool = True
    time2vec: bool = True
    without_heads: tuple[Head, ...] = ()
    without_inputs: tuple[Input, ...] = ()

    @model_validator(mode="after")
    def _can_be_built(self) -> Self:
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads")
        if {"week", "day", "hour", "duration", "activity"} <= set(self.without_inputs):
            raise ValueError("without_inputs must leave one of week, day, hour, duration and activity")
        return self


MODELS: dict[str, type[ModelSettings]] = {"remvl": RemvlSettings}
DEFAULT_MODEL = "remvl"
