"""The rules by which raw trips become flows between regions."""

from datetime import timedelta
from typing import Self

from pydantic import NonNegativeFloat, PositiveFloat, model_validator

from ..core.settings import Duration, Settings


class TripRules(Settings):
    """None turns a rule off."""

    min_duration: Duration = timedelta(minutes=1)
    max_duration: Duration = timedelta(hours=24)
    # Distances and speeds are in a straight line. Between stations there is no least distance.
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
        return self.model_dump(exclude={"min_extent_km", "split_each_hour"})


class PoiRules(Settings):
    radius_m: PositiveFloat = 200
    lattice_m: PositiveFloat = 20  # trip ends this close together share one look-up
