"""A study's trials as one table, in Markdown, CSV and LaTeX."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..core.task import Task
from ..export.files import to_csv
from ..learning.statistics import holm, lead_of, paired_p
from ..report.summary import HEADLINE_METRICS, difference, figure, interval
from .comparison import as_records, by_seed
from .kept import Kept, KeptResults
from .totals import totals_of

_BASELINE = "baseline_"


@dataclass(frozen=True)
class Row:
    """A variant or a baseline."""

    label: str
    kept: Kept
    trials: Sequence[dict[str, Any]]  # each seed's metrics
    axis: str | None = None
    value: object = None

    def over_seeds(self, period: str, key: str) -> np.ndarray:
        return np.array([metrics[period][self.kept.model][key] for metrics in self.trials])


def tabulate(task: Task, results: KeptResults, rows: Sequence[Row]) -> pd.DataFrame:
    """Test means and standard deviations over seeds, and tests against the first row where the targets are its."""
    first, headline, chosen_by = rows[0], task.headline.metric, task.headline.chosen_by
    keys = [key for key in HEADLINE_METRICS if key in first.trials[0]["models"][first.kept.model]]
    reference, records = totals_of(by_seed(task, results, first.kept))[headline], []
    for row in rows:
        record: dict[str, Any] = {"variant": row.label, "axis": row.axis, "value": row.value and str(row.value)}
        record |= {"seeds": len(row.trials), "targets": row.trials[0]["test_samples"]}
        is_paired = row.kept.other_targets == first.kept.other_targets
        series = {key: row.over_seeds("models", key) for key in keys}
        for key, values in {**series, f"validation_{chosen_by}": row.over_seeds("validation", chosen_by)}.items():
            record |= {key: values.mean(), f"{key}_sd": values.std(ddof=1) if len(values) > 1 else np.nan}
            if key in keys:
                record[f"{key}_p"] = paired_p(values, first.over_seeds("models", key)) if is_paired else np.nan
        if is_paired:
            lead = lead_of(totals_of(by_seed(task, results, row.kept))[headline], reference)
            record |= {"lead": lead.value, "lead_low": lead.low, "lead_high": lead.high}
        if any(other.kept.other_targets for other in rows):  # the baselines then show how hard each row's targets are
            scored = row.trials[0]["models"]
            record |= {f"{_BASELINE}{name}": scored[name][headline] for name in list(scored)[1:]}
        records.append(record)
    table = pd.DataFrame(records)
    return table.assign(**{f"{key}_p": holm(table[f"{key}_p"].to_numpy()) for key in keys})


def cells(task: Task, table: pd.DataFrame, only: Collection[str] = ()) -> list[list[str]]:
    """The table for people: a header row, then text. It has all metrics, or `only` some."""
    keys = [column.removesuffix("_sd") for column in table if column.endswith("_sd")]
    keys, headline = [key for key in keys if key in only or not only], task.headline.metric
    baselines = [column for column in table if column.startswith(_BASELINE)]
    lines = [
        [
            *("variant", *["targets"] * bool(baselines)),
            *(key.replace("validation_", "validation ") for key in keys),
            *(f"{column.removeprefix(_BASELINE)} {headline}" for column in baselines),
            *(f"{headline} lead (95% interval)", "p"),
        ]
    ]
    for number, row in enumerate(as_records(table)):
        spreads = ("" if row[f"{key}_sd"] is None else f" ± {figure(key, row[f'{key}_sd'])}" for key in keys)
        means = [figure(key, row[key]) + spread for key, spread in zip(keys, spreads, strict=True)]
        means += ["" if row[column] is None else figure(headline, row[column]) for column in baselines]
        lead, p_value = "other targets", row[f"{headline}_p"]
        if row["lead"] is not None:
            ends = interval(headline, (row["lead_low"], row["lead_high"]), signed=True)
            lead = f"{difference(headline, row['lead'])} ({ends})"
        tested = "" if p_value is None else "<0.001" if p_value < 0.001 else f"{p_value:.3f}"
        targets = [f"{row['targets']:,}"] if baselines else []
        lines.append([row["variant"], *targets, *means, lead if number else "", tested])
    return lines


def markdown(lines: list[list[str]]) -> str:
    header, *rows = ([re.sub(r"([\\|*_`\[\]]|<(?!\d))", r"\\\1", cell) for cell in line] for line in lines)
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "".join(f"| {' | '.join(line)} |\n" for line in (header, rule, *rows))


def latex(lines: list[list[str]]) -> str:
    words = {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "±": r"$\pm$",
        "<": "$<$",
        ">": "$>$",
    }
    escapes = str.maketrans({**{mark: f"\\{mark}" for mark in "&%$#_{}"}, **words})
    header, *rows = (" & ".join(cell.translate(escapes) for cell in line) + " \\\\\n" for line in lines)
    columns = "l" + "r" * (len(lines[0]) - 1)
    return f"\\begin{{tabular}}{{{columns}}}\n\\hline\n{header}\\hline\n{''.join(rows)}\\hline\n\\end{{tabular}}\n"


def result_files(task: Task, table: pd.DataFrame) -> dict[str, str]:
    lines = cells(task, table)
    return {"results.md": markdown(lines), "results.csv": to_csv(table), "results.tex": latex(lines)}
