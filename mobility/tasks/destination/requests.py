"""The trips that a request asks about."""

import pyarrow as pa

from ...errors import MobilityError
from ...serving.requests import Request, all_usable
from ...serving.stored import Card
from ...sources.layouts import TRIP_QUERIES


def read(request: Request, card: Card, as_of: object) -> pa.Table:
    """Answers are numbered by row, so none can be left out."""
    if as_of is not None:
        raise MobilityError("as_of is for next locations. A trip is asked about at its own started_at.")
    return all_usable(request.typed(TRIP_QUERIES), request.name)
