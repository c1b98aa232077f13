"""One task holds all of a user's fixes, so their number is limited."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import pyarrow.compute as pc

from ..errors import MobilityError

if TYPE_CHECKING:  # a served model cleans fixes, and has none of the readers' libraries
    from ..sources.source import Source

MAX_USER_FIXES = 50_000_000
_SUSPECT_SHARE = 0.25


def check_user_fixes(most: int) -> None:
    if most > MAX_USER_FIXES:
        raise MobilityError(
            f"One user has over {MAX_USER_FIXES:,} fixes, which is the limit. "
            "Check that user_id is the right column, or thin the trace."
        )


def refuse_early(source: Source) -> None:
    """Read on only while one id fills much of the input, as it does when user_id is the wrong column."""
    if source.estimated_rows <= MAX_USER_FIXES:
        return
    counts: Counter[object] = Counter()
    for piece in source.pieces:
        for raw in piece.raw():
            if piece.user_id is None:
                counts.update(
                    {
                        row["values"]: row["counts"]
                        for row in pc.value_counts(raw[source.layout.owner or ""]).to_pylist()
                    }
                )
            else:
                counts[piece.user_id] += len(raw["time"])
            most = max((rows for user, rows in counts.items() if user not in (None, "")), default=0)
            check_user_fixes(most)
            if most < _SUSPECT_SHARE * counts.total():
                return
