"""What all tasks' reports share: the verdict, the account of the data, training curves and studies."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from ..core.task import Task
from ..prepare.quality import main_source
from . import charts
from .parts import Content, Figure, ReportInputs, Section
from .summary import HEADLINE_METRICS, figure, meanings, on_leaving, scored, shares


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
    unit, rest, choose = (" trips", "on average", min) if inputs.task.headline.is_error else ("%", "of the time", max)
    sentence = f"{own} {inputs.task.headline.meaning} {figure(key, models[own][key])}{unit} {rest}"
    if others := {name: row[key] for name, row in models.items() if name != own}:
        best = choose(others, key=others.__getitem__)
        sentence += f"; the best baseline, {best}, {figure(key, others[best])}{unit}"
    rows = [[name, *(figure(key, value) for key, value in row.items())] for name, row in models.items()]
    caption = " ".join([f"On {targets} ({shares(metrics)}). Split {metrics['split']}.", *on_leaving(metrics)])
    table = [["model", *models[own]], *rows]
    return f"{sentence}.", Figure("The model and its baselines", caption, table=table, terms=meanings(models[own]))


def account(inputs: ReportInputs, content: Content) -> Figure:
    """How many rows and people were left out, and why."""
    quality, rows = inputs.tables.read("quality").to_pandas(), []

    def add(total_label: str, total: int, parts: dict[str, int]) -> None:
        rows.append([total_label, f"{total:,}", ""])
        rows.extend(
            [f"\N{EM SPACE}{label}", f"{count:,}", f"{count / max(total, 1):.1%}"] for label, count in parts.items()
        )

    main = main_source(sources := set(quality["source"]))
    for source in dict.fromkeys([main, *sources & {"trips"}]):
        own = quality[quality["source"] == source].sort_values("rows", ascending=False)
        by_outcome = own.groupby("outcome")["rows"].sum()
        rejected = own.dropna(subset="reason").set_index("reason")["rows"].to_dict()
        title = f"{source.capitalize()} {'read' if source == main else 'found'}"
        add(title, by_outcome["read"], {"kept": by_outcome["kept"], **rejected})
    for total in content.left_out:
        add(*total)
    return Figure("What was left out, and why", "", table=[["", "count", "share"], *rows])


def curves(inputs: ReportInputs) -> Section:
    epochs, figures = pd.DataFrame(inputs.training.get("curves", [])), []
    for title, caption, unit, columns in (
        ("Training loss", "What training minimises. Lower is better.", "loss", ["loss"]),
        ("On validation", "", "score", ["validation_mrr", "validation_acc@1"]),
        ("On validation", "", "log loss (nats)", ["validation_log_loss"]),
        ("Change in TPRM's weights", "Near 0 once they have settled.", "change", ["w_reg_change", "w_poi_change"]),
    ):
        if series := {column.removeprefix("validation_"): epochs[column] for column in columns if column in epochs}:
            chart = charts.lines(
                epochs["epoch"].tolist(), series, "epoch", unit, percent="mrr" in series, from_zero=False
            )
            figures.append(
                Figure(title, caption, chart, terms=meanings(key for key in series if key in HEADLINE_METRICS))
            )
    return Section("Convergence", figures)


def study_figures(task: Task, rows: list[dict[str, Any]]) -> Iterator[Figure]:
    from ..study.results import cells  # its statistics take half a second to import

    table = pd.DataFrame(rows)
    caption = (
        f"Test scores: mean ± standard deviation over {table['seeds'].max()} seeds. The lead over the first row has a "
        f"paired interval over {task.headline.group_name} and seeds; "
        "p is a Holm-corrected paired t-test over seeds."
    )
    terms = meanings(key for key in HEADLINE_METRICS if key in table)
    yield Figure("Results", caption, table=cells(task, table), terms=terms, wide=True)
    key = next(column for column in table if column.startswith("validation_"))
    for axis, swept in table.groupby("axis", sort=False):
        label = key.replace("_", " ")
        chart = charts.lines(
            swept["value"].map(str).tolist(),
            {label: swept[key]},
            str(axis),
            label,
            percent="mrr" in key,
            from_zero=False,
            spreads={label: swept[f"{key}_sd"]},
        )
        caption = f"The mean and standard deviation over {swept['seeds'].max()} seeds."
        yield Figure(f"By {axis}", caption, chart, terms=meanings([key.removeprefix("validation_")]))
