"""The next-location models by name, and their settings."""

from datetime import timedelta
from typing import Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from ...core.settings import Duration, Share
from ...errors import MobilityError
from ...learning.settings import ModelSettings, OwnClassSettings, names_own_class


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
    """The paper's network, with a training recipe chosen on validation. Its 14 ablations are the last six keys."""

    implementation = "models.remvl:Remvl"

    epochs: PositiveInt = 8
    patience: PositiveInt = 8
    min_steps: PositiveInt = 48
    optimizer: Literal["adam", "adamw"] = "adamw"
    learning_rate: PositiveFloat = 0.001
    weight_decay: NonNegativeFloat = 0.1
    schedule: Literal["constant", "one-cycle", "plateau"] = "one-cycle"
    clip_norm: PositiveFloat | None = 1.0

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


Evidence = Literal["recency", "transitions", "time", "duration", "distance", "others", "categories", "semantics"]


class HabitSettings(ModelSettings):
    implementation = "models.habit.training:TrainableHabit"
    without_torch = "models.habit.model:Habit"

    epochs: PositiveInt = 6
    patience: PositiveInt = 8
    epoch_examples: PositiveInt | None = 750_000
    batch_size: PositiveInt = 128
    optimizer: Literal["adam", "adamw"] = "adamw"
    learning_rate: PositiveFloat = 0.01
    weight_decay: NonNegativeFloat = 0.3
    schedule: Literal["constant", "one-cycle", "plateau"] = "one-cycle"
    precision: Literal["auto", "fp32", "bf16"] = "fp32"  # at this width, bf16 is slower
    width: PositiveInt = 64

    arrival_time: bool = False  # whether the caller tells when the next visit begins
    max_visits: PositiveInt = 1024  # the latest visits that are read
    own_places: PositiveInt = 64  # candidates from those visits
    shared_places: NonNegativeInt = 24  # and from other people
    ongoing_share: Share = 0.25  # further training samples, asked while the stay goes on
    without: tuple[Evidence, ...] = ()
    cache_gb: NonNegativeFloat = 2.0  # per worker; beyond it, evidence is gathered again every epoch


class BaselineSettings(WindowSettings):
    """How the baselines are trained, unless their papers say otherwise."""

    batch_size: PositiveInt = 256
    patience: PositiveInt = 3
    optimizer: Literal["adam", "adamw"] = "adamw"
    learning_rate: PositiveFloat = 0.005
    weight_decay: NonNegativeFloat = 0.1
    schedule: Literal["constant", "one-cycle", "plateau"] = "plateau"
    clip_norm: PositiveFloat | None = 1.0
    precision: Literal["auto", "fp32", "bf16"] = "fp32"  # at these widths, bf16 is no faster
    width: PositiveInt = 64
    dropout: Share = 0.5


class AttentionSettings(BaselineSettings):
    layers: PositiveInt = 2
    heads: PositiveInt = 4
    feed_forward: PositiveInt = 128

    @model_validator(mode="after")
    def _can_be_built(self) -> Self:
        if self.encoder_width() % self.heads:
            raise ValueError(f"heads must divide the encoder's width, {self.encoder_width()}")
        return self

    def encoder_width(self) -> int:
        return self.width


class RnnSettings(BaselineSettings):
    implementation = "models.rnn:Rnn"

    dropout: Share = 0.3


class SermSettings(BaselineSettings):
    implementation = "models.serm:Serm"

    width: PositiveInt = 50


class MssrmSettings(BaselineSettings, Node2vecSettings):
    implementation = "models.mssrm:Mssrm"


class MuptSettings(AttentionSettings):
    implementation = "models.mupt:Mupt"

    width: PositiveInt = 32
    layers: PositiveInt = 1
    encoder_dropout: Share = 0.1


class MhsaSettings(AttentionSettings):
    implementation = "models.mhsa:Mhsa"

    window: Duration = timedelta(days=7)
    width: PositiveInt = 32
    heads: PositiveInt = 8
    dropout: Share = 0.4
    encoder_dropout: Share = 0.1


class GetnextSettings(AttentionSettings):
    implementation = "models.getnext:Getnext"

    window: Duration = timedelta(days=1)
    learning_rate: PositiveFloat = 0.001
    width: int = Field(128, ge=4)  # of a user and of a place; a time and a category have a quarter of it
    heads: PositiveInt = 2
    feed_forward: PositiveInt = 1024
    dropout: Share = 0.3

    def encoder_width(self) -> int:
        return 2 * self.width + 2 * (self.width // 4)


class OwnSettings(OwnClassSettings, WindowSettings):
    implementation = "models.own:Own"


MODELS: dict[str, type[ModelSettings]] = {
    "habit": HabitSettings,
    "remvl": RemvlSettings,
    "rnn": RnnSettings,
    "serm": SermSettings,
    "mssrm": MssrmSettings,
    "mupt": MuptSettings,
    "mhsa": MhsaSettings,
    "getnext": GetnextSettings,
}
DEFAULT_MODEL = "habit"


def settings_class(name: str) -> type[ModelSettings]:
    if name in MODELS:
        return MODELS[name]
    if names_own_class(name):
        return OwnSettings
    raise MobilityError(
        f"There is no next-location model {name!r}. Choose one of {', '.join(MODELS)}, or name your own "
        "class as my_file.py:MyNet. Every run also scores markov and recent-markov."
    )
