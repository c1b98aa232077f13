"""Any two kept results side by side, with a paired interval."""

from typing import Any

import pandas as pd
import pyarrow.dataset as ds

from ..core.progress import show_table
from ..core.task import Task
from ..errors import MobilityError
from ..learning.statistics import Totals, lead_of
from ..report.summary import difference, figure, interval
from .kept import Kept, KeptResults
from .totals import added_up, rows_at, totals_of

_MOST_VALUES = 2500  # enough for the default number of regions


def per_target(results: KeptResults, name: str) -> pd.DataFrame:
    kept, tables, parts = results.find(name), results.tables, []
    for seed, key in sorted(kept.keys.items()):
        rows = rows_at(results.folder(key)).to_table(filter=ds.field("model") == kept.model)
        parts.append(tables.as_shown(rows).to_pandas().assign(**{"seed": seed} if kept.settings else {}))
    return pd.concat(parts, ignore_index=True)


def by_seed(task: Task, results: KeptResults, kept: Kept, by: str | None = None) -> dict[int, pd.DataFrame]:
    return {seed: added_up(task, results.folder(key), kept.model, by) for seed, key in kept.keys.items()}


def compare(task: Task, results: KeptResults, names: list[str], by: str | None) -> pd.DataFrame:
    """A row per metric: overall, where `value` is null, and then for each value of `by`."""
    pair = [results.find(name) for name in names]
    if pair[0].other_targets != pair[1].other_targets:
        raise MobilityError(
            f"{names[0]} and {names[1]} were scored on different targets, since a variant changed the tables, so they "
            "cannot be paired. The study's own table gives each beside the baselines on its targets."
        )
    rows = _rows(None, *(totals_of(by_seed(task, results, kept)) for kept in pair))
    if by is not None:
        column = _stored_column(results, pair, by)
        first, second = (by_seed(task, results, kept, column) for kept in pair)
        counts = [added.filter(like="_count") for added in (*first.values(), *second.values())]
        if not all(counts[0].equals(other) for other in counts):
            raise MobilityError(f"{by} is about a model's answer, and not about the target, so it pairs nothing.")
        if len(values := counts[0].index.unique(0)) > _MOST_VALUES:
            raise MobilityError(f"{by} has {len(values):,} values. Choose a column with at most {_MOST_VALUES}.")
        numbers = pd.to_numeric(values, errors="coerce")
        for value in values if numbers.hasnans else values[numbers.argsort()]:
            rows += _rows(value, totals_of(first, value), totals_of(second, value))
    table = pd.DataFrame(rows)
    table.attrs = {"names": names, "sources": [kept.describe() for kept in pair], "by": by}
    table.attrs["seeds"] = [len(kept.keys) for kept in pair]
    return table


def _stored_column(results: KeptResults, pair: list[Kept], by: str) -> str:
    first, second = (rows_at(results.folder(next(iter(kept.keys.values())))).schema for kept in pair)
    theirs = {stored: name for name, stored in results.tables.extra_columns.items()}
    shared = [field.name for field in first if field.name in second.names and field.name != "model"]
    columns = {name: name for name in shared if name not in theirs} | {theirs[n]: n for n in shared if n in theirs}
    if by not in columns:
        raise MobilityError(
            f"The results have no column {by!r}. They have {', '.join(columns)}. To break scores down by a column of "
            "your files, list it in input.extra_columns and run again."
        )
    return columns[by]


def _rows(value: str | None, first: dict[str, Totals], second: dict[str, Totals]) -> list[dict[str, Any]]:
    return [
        {
            **{"value": value, "metric": key, "targets": int(ours.targets.sum()), "groups": len(ours.targets)},
            **{"first": ours.by_seed.mean(), "second": second[key].by_seed.mean()},
            **{"lead": (lead := lead_of(ours, second[key])).value, "low": lead.low, "high": lead.high},
        }
        for key, ours in first.items()
    ]


def as_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")


def show_comparison(task: Task, table: pd.DataFrame, synthetic: bool) -> None:
    """Every metric overall, and the headline metric for each value."""
    names, by, groups = table.attrs["names"], table.attrs["by"], task.headline.group_name
    for name, source in zip(names, table.attrs["sources"], strict=True):
        print(f"{name}: {source}")

    def show(title: str, rows: pd.DataFrame, column: str) -> None:
        lines = [
            [
                *(row[column] or "(empty)", f"{row['targets']:,}", f"{row['groups']:,}"),
                *(figure(row["metric"], row[side]) for side in ("first", "second")),
                difference(row["metric"], row["lead"]),
                interval(row["metric"], (row["low"], row["high"]), signed=True),
            ]
            for row in as_records(rows)
        ]
        show_table([title, "targets", groups, *names, "difference", "95% interval"], lines, stderr=False)

    print(f"\nOn the test period{' of synthetic data' * synthetic}:")
    show("metric", table[table["value"].isna()], "metric")
    if by is not None:
        print(f"\n{task.headline.metric} by {by}:")
        show(by, table[table["value"].notna() & (table["metric"] == task.headline.metric)], "value")
    seeds = " and seeds" if max(table.attrs["seeds"]) > 1 else ", and leave out the variation between seeds"
    print(f"\nThe intervals are paired, over {groups}{seeds}.")
