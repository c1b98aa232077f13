"""The rules by which raw trips become flows between regions."""

from datetime import timedelta
from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from ..core.settings import Duration, Settings

# A person may fly, or be back where they began, and their times may be estimates.
_OF_PEOPLE: dict[str, object] = {"min_duration": "0s", "max_distance_km": None, "max_speed_kmh": 1200}
# By main input, the rules that differ from those for ready-made trips. A meter may be tested, or left running.
DEFAULT_TRIP_RULES: dict[str, dict[str, object]] = {
    "fixes": _OF_PEOPLE,
    "visits": _OF_PEOPLE,
    "pings": {"min_distance_m": 100, "max_duration": "3h", "max_gap": "10min"},
}


class TripRules(Settings):
    """None turns a rule off."""

    min_stay: Annotated[Duration, Field(ge=timedelta(minutes=5))] = timedelta(minutes=10)  # that ends a person's trip
    max_gap: Duration = timedelta(minutes=15)  # a longer silence marks a person's trip, and rejects a vehicle's
    min_duration: Duration = timedelta(minutes=1)
    max_duration: Duration = timedelta(hours=24)
    # Distances and speeds are in a straight line, but this one is along a trace. Between stations there is none.
    min_distance_m: NonNegativeFloat = 1
    max_distance_km: PositiveFloat | None = 100
    max_speed_kmh: PositiveFloat | None = 200
    # Without input.boundary, the city reaches at least this far from the middle of the trips.
    min_extent_km: PositiveFloat | None = 50
    # Cut the periods from each clock hour, for data too short to hold out whole days.
    split_each_hour: bool = False

    @model_validator(mode="after")
    def _keeps_some_durations(self) -> Self:
        if self.min_duration >= self.max_duration:
            raise ValueError("min_duration must be less than max_duration")
        return self

    def row_rules(self) -> dict[str, object]:
        """Those that one row settles alone."""
        return self.model_dump(exclude={"min_stay", "min_extent_km", "split_each_hour"})


class PoiRules(Settings):
    radius_m: PositiveFloat = 200
    lattice_m: PositiveFloat = 20  # trip ends this close together share one look-up
