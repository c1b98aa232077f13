"""Aggregates as they may leave the workspace: each cell that names a place has enough people behind it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import pandas as pd
import pyarrow as pa

from ..core.clock import INSTANT
from ..core.progress import say
from ..core.schemas import COUNT, OTHER, TEXT, Measure, Totals
from ..core.tables import Tables
from ..errors import MobilityError
from ..sources.layouts import comparable
from . import matrix, presence
from .filters import Times
from .pooling import PEOPLE, ROWS, Pooled, pool, pooled_share
from .zones import Zones


@dataclass(frozen=True)
class Aggregates:
    tables: Tables
    min_people: int  # 0 where the rows are no one's

    def od(self, zones: Zones | None, times: Times, by: Sequence[str]) -> pa.Table:
        names, columns = _chosen(by, matrix.groupings(self.tables), "od", [*matrix.ENDS, "trips"])
        trips = matrix.trips_between(self.tables, zones, times, columns)
        pooled = self._pool(trips, [*matrix.ENDS, *columns], [matrix.ENDS, list(columns)], "trips", ROWS)
        rows = _typed(pooled.published, {**dict.fromkeys([*matrix.ENDS, *columns], TEXT), ROWS: COUNT})
        return rows.rename_columns([*matrix.ENDS, *names, "trips"])

    def presence(self, zones: Zones, times: Times, by: Sequence[str], radius_m: float) -> pa.Table:
        names, columns = _chosen(by, presence.groupings(self.tables), "presence", [*presence.KEYS, "people"])
        hours = presence.people_by_hour(self.tables, zones, times, columns, radius_m)
        pooled = self._pool(hours, [*presence.KEYS, *columns], [["region_id"], list(columns)], "person-hours", PEOPLE)
        is_enough = pooled.published[PEOPLE] >= self.min_people
        if left_out := (~is_enough).sum():
            say(f"In {left_out:,} hours even `{OTHER}` has fewer than {self.min_people} people, so it is left out.")
        rows = pooled.published[is_enough].assign(hour=lambda rows: rows["hour"] * 10**6)
        rows = _typed(rows, {"region_id": TEXT, "hour": INSTANT, **dict.fromkeys(columns, TEXT), PEOPLE: COUNT})
        return rows.rename_columns([*presence.KEYS, *names, "people"])

    def table(self, name: str, totals: Totals) -> pa.Table:
        """A stored table of totals. A measure is null where it alone was pooled."""
        stored = self.tables.read(name)
        rows, keys = stored.to_pandas(), [*totals.places, *totals.keys]
        measures = [self._measure(rows, totals, measure) for measure in totals.measures]
        published = reduce(lambda left, right: left.merge(right, "outer", keys), measures)
        details = rows[[*keys, *rows.columns.difference(published.columns)]]
        published = published.merge(details[(details[list(totals.places)] != OTHER).any(axis=1)], "left", keys)
        return _typed(published, dict(zip(stored.column_names, stored.schema.types, strict=True)), keys)

    def _measure(self, rows: pd.DataFrame, totals: Totals, measure: Measure) -> pd.DataFrame:
        keys = [*totals.places, *totals.keys]
        behind = (
            batch.to_pandas(strings_to_categorical=True) for batch in self.tables.stream(measure.rows(self.tables))
        )
        pooled = self._pool(behind, keys, [totals.places], measure.sums[0], ROWS)
        people = pooled.published.astype(rows[keys].dtypes)[[*keys, PEOPLE]]
        enough = people[people[PEOPLE] >= self.min_people]
        is_shown = rows[keys].merge(enough, "left", keys)[PEOPLE].notna().to_numpy()
        rows = rows.assign(**{name: rows[name].where(is_shown, OTHER) for name in totals.places})
        sums = rows.groupby(keys, dropna=False)[list(measure.sums)].sum(min_count=1).reset_index()
        return sums.merge(enough.rename(columns={PEOPLE: measure.people}), "left", keys) if measure.people else sums

    def _pool(
        self, batches: Iterable[pd.DataFrame], keys: list[str], levels: list[Sequence[str]], unit: str, column: str
    ) -> Pooled:
        pooled = pool(batches, keys, levels, self.min_people)
        if self.min_people > 1:
            say(pooled_share(pooled, unit, self.min_people, column))
        return pooled


def _chosen(
    by: Sequence[str], known: Mapping[str, str], aggregate: str, taken: Sequence[str]
) -> tuple[list[str], dict[str, str]]:
    """The columns' names in the file; and their SQL by stand-in names, since the user's must not enter a query."""
    spelled = {comparable(name): name for name in known} | {name: name for name in known}
    names = []
    for given in by:
        if not (name := spelled.get(given) or spelled.get(comparable(given))):
            raise MobilityError(
                f"{aggregate} cannot be counted by {given!r}. Here it can by: {', '.join(known) or 'nothing'}. "
                "To count by a column of your files, add it to input.extra_columns and prepare again."
            )
        names += [name] * (name not in names)
    shown = [f"extra_{name}" if name in taken else name for name in names]
    return shown, {f"by_{number}": known[name] for number, name in enumerate(names)}


def _typed(rows: pd.DataFrame, types: Mapping[str, pa.DataType], keys: Sequence[str] = ()) -> pa.Table:
    typed = pa.table({name: pa.array(rows[name], from_pandas=True).cast(kind) for name, kind in types.items()})
    return typed.sort_by([(name, "ascending") for name in keys or list(types)[:-1]])
