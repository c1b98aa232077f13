"""What all tasks' reports share: the verdict, the account of the data, training curves and studies."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from ..core.task import Task
from . import charts
from .parts import Content, Figure, ReportInputs, Section
from .summary import figure, scored, shares


def verdict(inputs: ReportInputs) -> tuple[str, Figure] | None:
    """A sentence and a table on how good the model is beside the baselines."""
    if not inputs.training:
        return None
    metrics, key, own = (
        inputs.training["metrics"],
        inputs.task.headline.metric,
        Path(inputs.training["model"]).name,
    )
    targets, models = scored(metrics)
    sentence = f"{own} {inputs.task.headline.meaning} {figure(key, models[own][key])}% of the time"
    if others := {name: row[key] for name, row in models.items() if name != own}:
        best = max(others, key=others.__getitem__)
        sentence += f"; the best baseline, {best}, {figure(key, others[best])}%"
    rows = [[name, *(figure(key, value) for key, value in row.items())] for name, row in models.items()]
    caption = f"Percent, on {targets} ({shares(metrics)}). Split {metrics['split']}."
    return f"{sentence}.", Figure("The model and its baselines", caption, table=[["model", *models[own]], *rows])


def account(inputs: ReportInputs, content: Content) -> Figure:
    """How many rows and people were left out, and why."""
    quality, rows = inputs.tables.read("quality").to_pandas(), []

    def add(total_label: str, total: int, parts: dict[str, int]) -> None:
        rows.append([total_label, f"{total:,}", ""])
        rows.extend(
            [f"\N{EM SPACE}{label}", f"{count:,}", f"{count / max(total, 1):.1%}"] for label, count in parts.items()
        )

    main = quality[quality["source"].isin(["fixes", "visits", "trips"])].sort_values("rows", ascending=False)
    by_outcome = main.groupby("outcome")["rows"].sum()
    rejected = main.dropna(subset="reason").set_index("reason")["rows"].to_dict()
    add(
        f"{main['source'].iloc[0].capitalize()} read",
        by_outcome["read"],
        {"kept": by_outcome["kept"], **rejected},
    )
    for total in content.left_out:
        add(*total)
    return Figure("What was left out, and why", "", table=[["", "count", "share"], *rows])


def curves(inputs: ReportInputs) -> Section:
    epochs, figures = pd.DataFrame(inputs.training.get("curves", [])), []
    for title, prefix, columns in (
        ("Training loss", "", ["loss"]),
        ("On validation", "validation_", ["validation_mrr", "validation_acc@1", "validation_log_loss"]),
        ("Change in TPRM's weights", "", ["w_reg_change", "w_poi_change"]),
    ):
        if series := {
            column.removeprefix(prefix).replace("_", " "): epochs[column] for column in columns if column in epochs
        }:
            label = next(iter(series)) if len(series) == 1 else ""
            figures.append(
                Figure(
                    title,
                    "",
                    charts.lines(epochs["epoch"].to_numpy(), series, "epoch", label, "mrr" in series),
                )
            )
    return Section("Convergence", figures)


def study_figures(task: Task, rows: list[dict[str, Any]]) -> Iterator[Figure]:
    from ..study.results import cells  # its statistics take half a second to import

    table = pd.DataFrame(rows)
    caption = (
        f"Test scores: mean ± standard deviation over {table['seeds'].max()} seeds. The lead over the first row has a "
        f"bootstrap interval over {task.headline.group_name}; "
        "p is a Holm-corrected paired t-test."
    )
    yield Figure("Results", caption, table=cells(task, table), wide=True)
    key = next(column for column in table if column.startswith("validation_"))
    for axis, swept in table.groupby("axis", sort=False):
        label = key.replace("_", " ")
        chart = charts.lines(
            swept["value"].tolist(),
            {"": swept[key]},
            str(axis),
            label,
            "mrr" in key,
            swept[f"{key}_sd"].fillna(0),
        )
        yield Figure(f"By {axis}", "", chart)
