"""The account of every row: read equals kept plus rejected."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ..core.progress import say
from ..core.schemas import DAILY_QUALITY, QUALITY
from ..errors import MobilityError
from ..sources.forgotten import FORGOTTEN
from ..sources.rows import EMPTY_ROW
from ..sources.selection import NOT_ALLOWED, OUTSIDE_DATES
from ..sources.settings import MAIN_INPUTS

if TYPE_CHECKING:  # a served model cleans fixes, and has no deltalake
    from ..core.tables import Tables

DUPLICATE, OUTSIDE_WINDOW = "duplicate", "outside the rolling window"
LONG_SILENCE = "across a silence of over stays.max_gap"
_NO_FAULT = (DUPLICATE, EMPTY_ROW, FORGOTTEN, OUTSIDE_WINDOW, OUTSIDE_DATES, NOT_ALLOWED)
DAY_COUNTS = pa.schema(DAILY_QUALITY.schema.field(name) for name in ("file_id", "day", "reason", "rows"))
# Rows of one input by the reason they were rejected; None counts those kept.
Counts = Mapping[str | None, int]


def with_counts(*parts: pa.Table) -> pa.Table:
    """The sum of tables that have the columns of DAY_COUNTS."""
    rows = pa.concat_tables(part.select(DAY_COUNTS.names).cast(DAY_COUNTS) for part in parts)
    rows = rows.group_by(DAY_COUNTS.names[:-1], use_threads=False).aggregate([("rows", "sum")])
    return rows.rename_columns(DAY_COUNTS.names).filter(rows["rows_sum"].to_numpy() != 0)


def daily_account(source: str, counts: pa.Table, names: Mapping[int, str | None]) -> tuple[pa.Table, Counts]:
    """`daily_quality`, and its totals."""
    columns = {name: counts[name] for name in DAY_COUNTS.names} | {
        "source": pa.repeat(source, len(counts)),
        "file": pa.array(map(names.get, counts["file_id"].to_pylist()), pa.string()),
        "outcome": pa.array(["rejected", "kept"]).take(counts["reason"].is_null().cast(pa.int8())),
    }
    totals = counts.group_by("reason").aggregate([("rows", "sum")]).to_pydict()
    return pa.table(columns), {None: 0, **dict(zip(totals["reason"], totals["rows_sum"], strict=True))}


def account_of(counts: Iterable[tuple[str, str | None, int]]) -> dict[str, Any]:
    """Show and tabulate (source, reason, rows). A later stage that rejects rows takes them off those kept."""
    by_source: dict[str, Counter[str | None]] = defaultdict(Counter)
    for source, reason, rows in counts:
        by_source[source][reason] += rows
    account: list[tuple[str, str, str | None, int]] = []
    for source, by_reason in by_source.items():
        read, kept = by_reason.total(), by_reason.pop(None, 0)
        account += [(source, "read", None, read), (source, "kept", None, kept)]
        account += [(source, "rejected", reason, rows) for reason, rows in by_reason.items()]
        say(f"  {source}: {read:,} read = {kept:,} kept" + "".join(f" + {n:,} {why}" for why, n in by_reason.items()))
    return dict(zip(QUALITY.schema.names, zip(*account, strict=True), strict=True))


def check_enough_kept(source: str, counts: Counts, max_rejected_share: float) -> None:
    lost = {reason: rows for reason, rows in counts.items() if reason not in (None, *_NO_FAULT)}
    advice = "Check input.columns, input.boundary, input.zones and the cleaning rules"
    if not counts[None] and not counts.get(FORGOTTEN):
        reasons = ", ".join(f"{rows:,} {reason}" for reason, rows in counts.items() if reason and rows)
        raise MobilityError(
            f"None of the {source} can be used: {reasons or 'privacy.retention leaves none'}. {advice}."
        )
    if (share := sum(lost.values()) / max(counts[None] + sum(lost.values()), 1)) > max_rejected_share:
        raise MobilityError(
            f"{share:.0%} of the {source} were rejected, most as {max(lost, key=lost.__getitem__)!r}. "
            f"{advice}; if the data really is so, raise input.max_rejected_share."
        )


def check_fit_for_training(tables: Tables, max_rejected_share: float) -> None:
    """Refuse to train on the remains of a misread file."""
    account = tables.read("quality", where="outcome != 'read'").to_pylist()
    source = main_source({row["source"] for row in account})
    counts = {row["reason"]: row["rows"] for row in account if row["source"] == source}
    check_enough_kept(source, counts, max_rejected_share)


def main_source(sources: Collection[str]) -> str:
    """Of those in `quality`, the main input. Trips come after every input that they can be cut from."""
    return next(source for source in MAIN_INPUTS if source in sources)
