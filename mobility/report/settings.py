"""What a report may show."""

from pydantic import Field

from ..core.schemas import MIN_SHARED
from ..core.settings import Settings


class ReportSettings(Settings):
    # Reports get shared, so by default a place is drawn only if this many people, or trips, use it.
    min_shared: int = Field(default=MIN_SHARED, ge=2)
    show_people: bool = False  # real ids, traces and private places
    tiles: str | None = Field(default=None, pattern=r"^https?://[\w.:-]+/\S*\{z\}\S*$")  # with {z}, {x} and {y}
    tiles_credit: str = ""
