"""Aggregates as they may leave the workspace: each cell that names a place has enough people behind it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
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
from .pooling import PEOPLE, ROWS, pool
from .zones import Zones


@dataclass(frozen=True)
class Aggregates:
    tables: Tables
    min_people: int  # 0 where the rows are no one's

    def od(self, zones: Zones | None, times: Times, by: Sequence[str]) -> pa.Table:
        names, columns = _chosen(by, matrix.groupings(self.tables), "od", [*matrix.ENDS, "trips"])
        trips = matrix.trips_between(self.tables, zones, times, columns)
        pooled = pool(trips, [*matrix.ENDS, *columns], [matrix.ENDS, list(columns)], self.min_people)
        self._say_pooled(pooled.cells[ROWS], pooled.is_pooled, "trips")
        rows = _typed(pooled.published, {**dict.fromkeys([*matrix.ENDS, *columns], TEXT), ROWS: COUNT})
        return rows.rename_columns([*matrix.ENDS, *names, "trips"])

    def presence(self, zones: Zones, times: Times, by: Sequence[str], radius_m: float) -> pa.Table:
        names, columns = _chosen(by, presence.groupings(self.tables), "presence", [*presence.KEYS, "people"])
        hours = presence.people_by_hour(self.tables, zones, times, columns, radius_m)
        pooled = pool(hours, [*presence.KEYS, *columns], [["region_id"], list(columns)], self.min_people)
        self._say_pooled(pooled.cells[PEOPLE], pooled.is_pooled, "person-hours")
        is_enough = pooled.published[PEOPLE] >= self.min_people
        if left_out := (~is_enough).sum():
            say(f"Hours whose `{OTHER}` is left out, as it too has under {self.min_people} people: {left_out:,}.")
        rows = pooled.published[is_enough].assign(hour=lambda rows: rows["hour"] * 10**6)
        rows = _typed(rows, {"region_id": TEXT, "hour": INSTANT, **dict.fromkeys(columns, TEXT), PEOPLE: COUNT})
        return rows.rename_columns([*presence.KEYS, *names, "people"])

    def table(self, name: str, totals: Totals) -> pa.Table:
        """A stored table of totals. A measure is null where it alone was pooled."""
        stored = self.tables.read(name)
        rows, places = stored.to_pandas(), [column for column in totals.places if column in stored.column_names]
        keys, own = [*places, *totals.keys], [measure for measure in totals.measures if measure.sums[0] in rows]
        measures = [self._measure(rows, places, keys, measure) for measure in own]
        published = reduce(lambda left, right: left.merge(right, "outer", keys), measures)
        details = rows.loc[(rows[places] != OTHER).any(axis=1), [*keys, *rows.columns.difference(published.columns)]]
        types = dict(zip(stored.column_names, stored.schema.types, strict=True))
        return _typed(published.merge(details, "left", keys), types, keys)

    def _measure(self, rows: pd.DataFrame, places: list[str], keys: list[str], measure: Measure) -> pd.DataFrame:
        behind = self.tables.stream(measure.rows) if isinstance(measure.rows, str) else measure.rows(self.tables)
        batches = (batch.to_pandas(strings_to_categorical=True) for batch in behind)
        people = pool(batches, keys, [places], self.min_people).published.astype(rows[keys].dtypes)[[*keys, PEOPLE]]
        enough = people[people[PEOPLE] >= self.min_people]
        is_shown = rows[keys].merge(enough, "left", keys)[PEOPLE].notna().to_numpy()
        is_pooled = ~is_shown & (rows[places] != OTHER).any(axis=1).to_numpy()
        self._say_pooled(rows[measure.sums[0]], is_pooled, measure.sums[0])
        rows = rows.assign(**{name: rows[name].mask(is_pooled, OTHER) for name in places})
        sums = rows.groupby(keys, dropna=False)[list(measure.sums)].sum(min_count=1).reset_index()
        return sums.merge(enough.rename(columns={PEOPLE: measure.people}), "left", keys) if measure.people else sums

    def _say_pooled(self, amounts: pd.Series, is_pooled: np.ndarray, unit: str) -> None:
        some, total = int(amounts[is_pooled].sum()), int(amounts.sum())
        if self.min_people > 1:
            say(
                f"Pooled into `{OTHER}`: {some:,} of {total:,} {unit} ({some / max(total, 1):.1%}), "
                f"from {is_pooled.sum():,} of {len(amounts):,} cells with fewer than {self.min_people} people."
            )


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
