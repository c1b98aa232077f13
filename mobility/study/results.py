"""A study's trials as one table, in Markdown, CSV and LaTeX."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..core.task import Task
from ..export.files import to_csv
from ..learning.statistics import bootstrap_interval, holm, paired_p
from ..report.summary import HEADLINE_METRICS, figure
from .variants import Variant

Trials = Sequence[dict[str, Any]]  # one per seed


def tabulate(task: Task, variants: Sequence[Variant], trials: Sequence[Trials], baselines: set[str]) -> pd.DataFrame:
    """A row per variant: test means and standard deviations over seeds, and tests against the first row."""
    entries = [(v.label, v.model.name, v.axis, v.value, runs) for v, runs in zip(variants, trials, strict=True)]
    others = sorted(baselines - {variant.model.name for variant in variants})
    entries += [(name, name, None, None, trials[0]) for name in others]  # every trial scores them
    keys = [key for key in HEADLINE_METRICS if key in trials[0][0]["metrics"]["models"][variants[0].model.name]]

    def over_seeds(runs: Trials, model: str, period: str, key: str) -> np.ndarray:
        return np.array([run["metrics"][period][model][key] for run in runs])

    def per_group(runs: Trials, model: str, column: str) -> np.ndarray:
        return np.mean([run["groups"][model][column] for run in runs], axis=0)

    reference, rows = (trials[0], variants[0].model.name), []
    for label, model, axis, value, runs in entries:
        row: dict[str, Any] = {
            "variant": label,
            "axis": axis,
            "value": value and str(value),
            "seeds": len(runs),
        }
        series = {key: over_seeds(runs, model, "models", key) for key in keys}
        series[f"validation_{task.headline.chosen_by}"] = over_seeds(runs, model, "validation", task.headline.chosen_by)
        for key, values in series.items():
            row |= {key: values.mean(), f"{key}_sd": values.std(ddof=1) if len(values) > 1 else np.nan}
            if key in keys:
                row[f"{key}_p"] = paired_p(values, over_seeds(*reference, "models", key))
        lead, targets = (
            per_group(runs, model, "hits") - per_group(*reference, "hits"),
            per_group(runs, model, "targets"),
        )
        low, high = bootstrap_interval(lead, targets)
        rows.append({**row, "lead": lead.sum() / targets.sum(), "lead_low": low, "lead_high": high})
    table = pd.DataFrame(rows)
    return table.assign(**{f"{key}_p": holm(table[f"{key}_p"].to_numpy()) for key in keys})


def cells(task: Task, table: pd.DataFrame) -> list[list[str]]:
    """The table for people: a header row, then text."""
    keys = [column.removesuffix("_sd") for column in table if column.endswith("_sd")]
    headline = task.headline.metric
    lines = [
        [
            "variant",
            *(key.replace("validation_", "validation ") for key in keys),
            f"{headline} lead (95% interval)",
            "p",
        ]
    ]
    for number, row in enumerate(table.to_dict("records")):
        spreads = ("" if pd.isna(row[f"{key}_sd"]) else f" ± {figure(key, row[f'{key}_sd'])}" for key in keys)
        means = [figure(key, row[key]) + spread for key, spread in zip(keys, spreads, strict=True)]
        lead = "{:+.1f} ({:+.1f}, {:+.1f})".format(*(100 * row[f"lead{end}"] for end in ("", "_low", "_high")))
        p_value = row[f"{headline}_p"]
        tested = "" if pd.isna(p_value) else "<0.001" if p_value < 0.001 else f"{p_value:.3f}"
        lines.append([row["variant"], *means, lead if number else "", tested])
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
