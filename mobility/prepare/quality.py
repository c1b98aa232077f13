"""The account of every row: read equals kept plus rejected."""

from collections.abc import Sequence

import pyarrow as pa

from ..core.progress import say
from ..core.tables import SCHEMAS, Stamp, Tables
from ..core.workspace import fingerprint
from ..errors import MobilityError
from ..sources.forgotten import FORGOTTEN
from ..sources.rows import EMPTY_ROW

DUPLICATE, OUTSIDE_WINDOW = "duplicate", "outside the rolling window"
_NO_FAULT = (DUPLICATE, EMPTY_ROW, FORGOTTEN, OUTSIDE_WINDOW)


def record_quality(tables: Tables, counts: Sequence[tuple[str, str | None, int]]) -> None:
    """Store and show (source, reason, rows), where a reason of None means kept."""
    account: list[tuple[str, str, str | None, int]] = []
    for source in dict.fromkeys(source for source, _, _ in counts):
        rows_by_reason = {reason: rows for name, reason, rows in counts if name == source}
        read, kept = sum(rows_by_reason.values()), rows_by_reason.pop(None, 0)
        account += [(source, "read", None, read), (source, "kept", None, kept)]
        account += [(source, "rejected", reason, rows) for reason, rows in rows_by_reason.items()]
        rejected = "".join(f" + {rows:,} {reason}" for reason, rows in rows_by_reason.items())
        say(f"  {source}: {read:,} read = {kept:,} kept{rejected}")
    stamp = Stamp(fingerprint(account))
    if tables.stamp("quality") != stamp:
        tables.write("quality", pa.table(list(zip(*account, strict=True)), schema=SCHEMAS["quality"]), stamp)


def check_enough_kept(tables: Tables, max_rejected_share: float) -> None:
    """Refuse to train on the remains of a misread file."""
    account = tables.read("quality", where="source IN ('fixes', 'visits', 'trips')").to_pylist()
    kept = sum(row["rows"] for row in account if row["outcome"] == "kept")
    lost = {row["reason"]: row["rows"] for row in account if row["reason"] not in (None, *_NO_FAULT)}
    share = sum(lost.values()) / max(kept + sum(lost.values()), 1)
    if share > max_rejected_share:
        raise MobilityError(
            f"{share:.0%} of the {account[0]['source']} were rejected, most as {max(lost, key=lost.__getitem__)!r}. "
            "Check input.columns and the cleaning rules; if the data really is so, raise input.max_rejected_share."
        )
