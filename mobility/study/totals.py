"""Per-target results, added up by person or origin as they stream by. Intervals are made from these."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds

from ..core import storage
from ..core.task import Task
from ..learning.statistics import Totals, lead_of, score_of

_BY, _GROUP = "by", "group"


def rows_at(folder: str) -> ds.Dataset:
    with storage.reaching(folder) as (system, path):
        return ds.dataset(path, filesystem=system)


def added_up(task: Task, folder: str, model: str, by: str | None = None) -> pd.DataFrame:
    """A row per value of `by`, as text, and group. Each metric has two columns: METRIC_sum and METRIC_count."""
    group, parts = task.headline.group_column, []
    columns = list({group, by or group, *task.targets.SCORED})
    for batch in rows_at(folder).to_batches(columns, filter=ds.field("model") == model, batch_readahead=2):
        rows = pa.table(batch)
        scores = {key: pa.array(values, from_pandas=True) for key, values in task.targets.scores(rows).items()}
        keys = {_BY: rows[by] if by else pa.nulls(len(rows)), _GROUP: rows[group]}
        labelled = pa.table(
            {**{name: values.cast(pa.string()).fill_null("") for name, values in keys.items()}, **scores}
        )
        sums = [(key, function) for key in scores for function in ("sum", "count")]
        parts.append(labelled.group_by([_BY, _GROUP]).aggregate(sums))
    return pa.concat_tables(parts).to_pandas().groupby([_BY, _GROUP]).sum()


def totals_of(by_seed: Mapping[int, pd.DataFrame], value: str = "") -> dict[str, Totals]:
    """By metric, for one value of `by`. A metric that counts none of its targets is left out."""
    parts = {seed: added.loc[value] for seed, added in by_seed.items()}
    first, totals = next(iter(parts.values())), {}
    for key in (column.removesuffix("_count") for column in first if column.endswith("_count")):
        if (counted := first[f"{key}_count"] > 0).any():
            sums = pd.DataFrame({seed: part[f"{key}_sum"] for seed, part in parts.items()})
            totals[key] = Totals(sums[counted], first[f"{key}_count"][counted])
    return totals


def intervals(totals: Mapping[str, Totals]) -> dict[str, list[float | None]]:
    """No metric goes below 0."""
    scores = {key: score_of(one) for key, one in totals.items()}
    return {key: [score.low and max(score.low, 0.0), score.high] for key, score in scores.items()}


def intervals_and_leads(task: Task, folder: str, models: Sequence[str]) -> dict[str, Any]:
    """For metrics.json: each model's intervals, and the first model's headline metric minus each other's."""
    totals, key = {model: totals_of({0: added_up(task, folder, model)}) for model in models}, task.headline.metric
    return {
        "intervals": {model: intervals(one) for model, one in totals.items()},
        "leads": {other: asdict(lead_of(totals[models[0]][key], totals[other][key])) for other in models[1:]},
    }
