"""Whose traces the new and stale files change, and from which resume point each has to be worked out again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from ..core import delta
from ..core.schemas import FIX_COUNTS, TRACE_START, Table
from ..core.tables import Tables
from ..sources.rows import REASON


@dataclass(frozen=True)
class TraceTables:
    """The facts of fixes or of pings. Each one's first column says whose a row is."""

    found: Sequence[Table]  # stays and trips
    counts: Table
    recent: Table

    @property
    def owner(self) -> str:
        return self.counts.schema.names[0]


def as_users(rows: pa.Table) -> pa.Table:
    """While traces are worked on, a vehicle counts as a user."""
    return rows.rename_columns(["user_id", *rows.column_names[1:]])


@dataclass(frozen=True)
class Reopened:
    stored: TraceTables
    users: pa.Table  # user_id; since and settled_by, of the resume point; recent_since, where `recent_fixes` begin
    counts: pa.Table  # the rows of `fix_counts` from those points on

    @classmethod
    def nobody(cls, stored: TraceTables) -> "Reopened":
        counts = FIX_COUNTS.schema.empty_table()
        return cls(stored, counts.select(["user_id", "since", "settled_by"]), counts)

    @classmethod
    def by(cls, stored: TraceTables, tables: Tables, arrivals: list[pa.Table], stale: set[int]) -> "Reopened":
        """`arrivals` has the new fixes' `user_id` and `first_at`. The history is searched only for late ones."""
        name = stored.counts.name
        where = f"since IS NOT NULL AND file_id IN ({', '.join(map(str, stale))})" if stale else "false"
        changes = pa.concat_tables([*arrivals, as_users(tables.read(name, [stored.owner, "first_at"], where))])
        changes = changes.group_by("user_id").aggregate([("first_at", "min")])
        changes = pa.table({"user_id": changes["user_id"], "at": changes["first_at_min"].cast(pa.int64())})
        counts = as_users(tables.read(name, where="NOT settled")).join(changes, "user_id", join_type="inner")
        users = counts.group_by(["user_id", "at"]).aggregate([("since", "max"), ("settled_by", "max")])
        late = users.filter(pc.field("settled_by_max") >= pc.field("at")).select(["user_id", "at"])
        if len(late):
            history = map(as_users, tables.scan(name, None, "settled AND since IS NOT NULL"))
            counts = pa.concat_tables([counts, *(rows.join(late, "user_id", join_type="inner") for rows in history)])
        points = counts.filter(pc.field("settled_by") < pc.field("at")).group_by("user_id")
        points = points.aggregate([("since", "max"), ("settled_by", "max")])
        points = points.take(pc.index_in(users["user_id"], points["user_id"]))
        resumed = {key: points[f"{key}_max"].fill_null(TRACE_START) for key in ("since", "settled_by")}
        users = pa.table({"user_id": users["user_id"], **resumed, "recent_since": users["since_max"]})
        since = users["since"].take(pc.index_in(counts["user_id"], users["user_id"]))
        return cls(stored, users, counts.filter(pc.greater_equal(counts["since"], since)))

    @property
    def files(self) -> set[int]:
        """Those that hold fixes which are needed, and no longer among the recent ones."""
        return set(self.counts.filter(pc.field("settled"))["file_id"].unique().to_pylist())

    def of_old_file(self, fixes: pa.Table) -> pa.Table:
        own = self.users.take(pc.index_in(fixes["user_id"].cast(pa.string()), self.users["user_id"]))
        time = fixes["time"].cast(pa.int64())
        wanted = pc.and_(pc.greater_equal(time, own["since"]), pc.less(time, own["recent_since"]))
        return fixes.filter(pc.and_(wanted, fixes[REASON].is_null()))

    def recent_fixes(self, tables: Tables, stale: set[int]) -> Iterator[pa.Table]:
        wanted = pc.field("user_id").isin(self.users["user_id"].combine_chunks())
        wanted &= ~pc.field("file_id").isin(pa.array(stale, pa.int64()))
        return (as_users(fixes).filter(wanted) for fixes in tables.scan(self.stored.recent.name, None))

    def remove_from(self, tables: Tables, stale: set[int]) -> None:
        """Unless some fixes came late, only the data files of unsettled rows are opened."""
        if stale:
            delta.delete(tables.path(self.stored.counts.name), f"file_id IN ({', '.join(map(str, stale))})")
        if not len(self.users):
            return
        same = f"target.{self.stored.owner} = source.user_id"
        earliest = pc.min(self.users.filter(pc.field("since") < pc.field("recent_since"))["since"]).as_py()
        scope = (
            "target.settled = false" if earliest is None else f"(target.settled = false OR target.since >= {earliest})"
        )
        delta.delete_matching(tables.path(self.stored.recent.name), self.users, same)
        for table in (*self.stored.found, self.stored.counts):
            delta.delete_matching(
                tables.path(table.name), self.users, f"{same} AND target.since >= source.since AND {scope}"
            )
