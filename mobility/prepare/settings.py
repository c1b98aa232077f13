"""The rules by which raw rows become tables."""

from datetime import date, datetime, timedelta
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from ..core.settings import Duration, Settings
from ..core.splits import SplitSettings
from ..engines.spark.settings import SparkSettings
from ..sources.settings import InputSettings
from .demand_settings import DemandRules
from .trip_settings import DEFAULT_TRIP_RULES, PoiRules, TripRules


class CleanRules(Settings):
    """None turns a rule off."""

    max_accuracy_m: PositiveFloat | None = 200
    max_speed_kmh: PositiveFloat | None = 1200  # above an airliner's, so that flights are kept


class StayRules(Settings):
    method: Literal["robust", "paper"] = "robust"
    radius_m: PositiveFloat = 200
    min_duration: Duration = timedelta(minutes=45)
    max_gap: Duration = timedelta(hours=24)


class SchemeRules(Settings):
    """The sizes of cells and blocks, for places and regions alike."""

    h3_resolution: int = Field(default=9, ge=0, le=15)
    cell_degrees: PositiveFloat = 0.002
    min_block_m2: NonNegativeFloat = 10_000
    min_block_width_m: NonNegativeFloat = 40
    max_block_m2: float = Field(default=3_500_000, ge=10_000)

    def block_sizes(self) -> tuple[float, float, float]:
        return self.min_block_m2, self.min_block_width_m, self.max_block_m2

    def rule(self, method: str) -> dict[str, object]:
        """What `PlaceScheme` takes."""
        return {"method": method, "h3_resolution": self.h3_resolution, "cell_degrees": self.cell_degrees}


class PlaceRules(SchemeRules):
    # auto: the data's own ids, else polygons if zones are given, else blocks if roads are, else h3.
    method: Literal["auto", "blocks", "h3", "grid", "polygons"] = "auto"


class RegionRules(SchemeRules):
    # auto: polygons if zones are given, else stations if the files name them, else the paper's grid.
    method: Literal["auto", "grid", "h3", "blocks", "polygons", "stations"] = "auto"
    count: int = Field(default=2000, ge=2, le=10_000)  # the busiest; models hold a number for every pair
    refit: bool = False  # choose them afresh, and not from the last run's


class UserRules(Settings):
    min_fixes_per_day: NonNegativeFloat = 10
    min_samples: PositiveInt = 3
    window: Duration = timedelta(days=7)
    sample_users: PositiveInt | None = None


class PrivacyRules(Settings):
    retention: Annotated[Duration, Field(ge=timedelta(days=1))] | None = None
    min_people: PositiveInt = 10  # behind each cell of an exported aggregate
    forget_list: str | None = None  # a file of erased people, which workspaces can share

    def first_day(self, timezone: str) -> date | None:
        """The first local day whose rows may be kept. Days go whole, so none holds a row that is too old."""
        if self.retention is None:
            return None
        return (datetime.now(ZoneInfo(timezone)) - self.retention).date() + timedelta(days=1)


class Preparation(Settings):
    """The part of a config that decides the tables."""

    task: str = "next-location"
    timezone: str
    seed: NonNegativeInt = 0
    input: InputSettings
    clean: CleanRules = CleanRules()
    stays: StayRules = StayRules()
    places: PlaceRules = PlaceRules()
    users: UserRules = UserRules()
    trips: TripRules = Field(default_factory=dict)  # type: ignore[assignment]
    regions: RegionRules = RegionRules()
    demand: DemandRules = DemandRules()
    pois: PoiRules = PoiRules()
    split: SplitSettings = SplitSettings()
    privacy: PrivacyRules = PrivacyRules()
    spark: SparkSettings = SparkSettings()

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"{name!r} is not an IANA time zone, such as Asia/Shanghai") from None
        return name

    @field_validator("trips", mode="before")
    @classmethod
    def _suit_the_input(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, dict) or "input" not in info.data:
            return given
        return {**DEFAULT_TRIP_RULES.get(info.data["input"].main, {}), **given}

    @model_validator(mode="after")
    def _has_the_inputs_it_needs(self) -> Self:
        for key, method in (("places", self.places.method), ("regions", self.regions.method)):
            needed = {"blocks": "roads", "polygons": "zones"}.get(method)
            if needed and getattr(self.input, needed) is None:
                raise ValueError(f"{key}.method: {method} needs input.{needed}")
        if self.trips.split_each_hour and (self.split.validation_from or self.split.train_days):
            raise ValueError("trips.split_each_hour takes the split's shares, not dates or days")
        if (self.input.trips or self.input.pings) and self.split.by == "user":
            raise ValueError("trips are split by time, and cannot be split by: user")
        if self.regions.method == "stations" and (self.input.fixes or self.input.pings):
            raise ValueError(f"{self.input.main} name no stations, so regions.method cannot be stations")
        return self
