"""Which study to run."""

from pydantic import Field, JsonValue, NonNegativeInt, PositiveInt, field_validator

from ..core.settings import Settings


class StudySettings(Settings):
    # compare, ablate, sweep and robustness are built in. Any other name runs `models` and `variants` alone.
    name: str = Field(default="compare", pattern=r"^\w[\w-]*$")
    seeds: list[NonNegativeInt] = Field(default=[0, 1, 2], min_length=1)
    models: list[str] = Field(default_factory=list)
    # A label, and what it changes in the config's model; with `name`, in that model's defaults.
    # Keys such as `stays.radius_m` give it tables of its own.
    variants: dict[str, dict[str, JsonValue]] = Field(default_factory=dict)
    max_epochs: PositiveInt | None = None
    sweep: dict[str, list[JsonValue]] = Field(default_factory=dict)  # a setting and its values
    trials_per_gpu: PositiveInt = 4

    @field_validator("seeds", mode="before")
    @classmethod
    def _counts_from_zero(cls, seeds: object) -> object:
        if isinstance(seeds, list) and len(set(map(str, seeds))) < len(seeds):
            raise ValueError("a seed is listed twice")
        return list(range(seeds)) if isinstance(seeds, int) else seeds
