"""The next-location figures about the data and the model's accuracy. All are totals over many people."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ...core.clock import WEEK_HOURS
from ...prepare.intervals import GAP_EDGES_S, STEP_EDGES_M
from ...report import charts
from ...report.parts import Figure, ReportInputs

ACTIVITIES = ("home", "work", "other")
# The paper's periods of the day, by the hour at which each begins.
_PERIODS = {"morning": 7, "noon": 11, "afternoon": 14, "evening": 18, "late night": 23}
_FEWEST_TARGETS = 5
_PLACES_PER_USER = "SELECT user_id, count(DISTINCT place_id) AS places FROM visits GROUP BY user_id"


def _ask(inputs: ReportInputs, sql: str) -> pd.DataFrame:
    return inputs.tables.query(sql).to_pandas()


def _short(value: float, units: dict[int, str]) -> str:
    size = max(size for size in units if size <= value)
    return f"{value / size:g} {units[size]}"


def fix_figures(inputs: ReportInputs) -> Iterator[Figure]:
    intervals = inputs.tables.facts("stays")["intervals"]
    for title, name, edges, units in (
        ("Time between fixes", "gaps", GAP_EDGES_S, {1: "s", 60: "min", 3600: "h"}),
        ("Distance between fixes", "steps", STEP_EDGES_M, {1: "m", 1000: "km"}),
    ):
        counts = np.array(intervals[name])
        if counts.sum():
            labels = [*(_short(edge, units) for edge in edges), "more"]
            chart = charts.bars(labels, {"share": counts / counts.sum()}, "up to", "share of pairs", percent=True)
            median = labels[np.searchsorted(np.cumsum(counts), counts.sum() / 2)]
            half = f"over {labels[-2]} apart" if median == "more" else f"within {median}"
            yield Figure(title, f"Of {counts.sum():,} pairs of consecutive fixes, at least half are {half}.", chart)


def visit_figures(inputs: ReportInputs) -> Iterator[Figure]:
    spread = _ask(inputs, f"SELECT places, count(*) AS users FROM ({_PLACES_PER_USER}) GROUP BY places")
    chart = charts.histogram(spread["places"].to_numpy(), "distinct places", "people", spread["users"])
    people, mean = spread["users"].sum(), np.average(spread["places"], weights=spread["users"])
    yield Figure("Places per person", f"On average {mean:.0f}, over {people:,} people.", chart)

    ranks = _ask(
        inputs,
        """SELECT rank, sum(share) AS total FROM (
               SELECT row_number() OVER (PARTITION BY user_id ORDER BY n DESC) AS rank,
                      1.0 * n / sum(n) OVER (PARTITION BY user_id) AS share
               FROM (SELECT user_id, count(*) AS n FROM visits GROUP BY user_id, place_id))
           WHERE rank <= 12 GROUP BY rank ORDER BY rank""",
    )
    share = ranks["total"].to_numpy(float) / people
    x_label = "a person's places, most visited first"
    chart = charts.bars(ranks["rank"].tolist(), {"share": share}, x_label, "share of their visits", percent=True)
    caption = (
        f"A person's top two places take {share[:2].sum():.0%} of their visits, on average over {people:,} people."
    )
    yield Figure("Visits by rank of place", caption, chart)

    start = inputs.local("started_at")
    hour = f"(date_part('dow', {start}) + 6) % 7 * 24 + date_part('hour', {start})"
    arrivals = _ask(inputs, f"SELECT activity, {hour} AS hour, count(*) AS n FROM visits GROUP BY 1, 2")
    series = {
        name: np.bincount(rows["hour"], rows["n"], WEEK_HOURS)
        for name in ACTIVITIES
        if len(rows := arrivals[arrivals["activity"] == name])
    }
    split = ", ".join(f"{name} {counts.sum() / arrivals['n'].sum():.0%}" for name, counts in series.items())
    caption = f"Shares of all {arrivals['n'].sum():,} visits: {split}."
    caption += " Home and work are labelled by rule, from the training period."
    yield Figure("Arrivals through the week", caption, charts.week(series, "visits begun in the hour"), wide=True)


def accuracy_figures(inputs: ReportInputs) -> Iterator[Figure]:
    # The model's name may be a user's path, so it is matched here and not in SQL.
    hits = _ask(
        inputs,
        f"""SELECT model, date_part('hour', {inputs.local("p.started_at")}) AS hour, activity, places, count(*) AS n,
                   sum(CASE WHEN rank = 1 THEN 1.0 / CAST(ties AS DOUBLE) ELSE 0 END) AS hits
            FROM predictions p JOIN visits v ON p.user_id = v.user_id AND p.position = v.position
                 JOIN ({_PLACES_PER_USER}) u ON p.user_id = u.user_id GROUP BY 1, 2, 3, 4""",
    )
    if hits.empty:
        return
    own = inputs.training["model"]
    names = {own: own.rpartition("/")[2], "recent-markov": "recent-markov"}

    def accuracy(groups: dict[str, pd.DataFrame], by: str, over: object) -> dict[str, Any]:
        totals = {name: rows.groupby(by)[["hits", "n"]].sum().reindex(over) for name, rows in groups.items()}
        sizes = {name: rows["n"].where(rows["n"] >= _FEWEST_TARGETS) for name, rows in totals.items()}
        series = {name: rows["hits"] / sizes[name] for name, rows in totals.items()}
        return {"series": series, "sizes": sizes, "y_label": "right at the first guess", "percent": True}

    hits["period"] = (np.searchsorted(list(_PERIODS.values()), hits["hour"], "right") - 1) % len(_PERIODS)
    step = 5 * (int(hits["places"].quantile(0.95)) // 35 + 1)
    hits["band"] = np.minimum((hits["places"] - 1) // step, 7)
    models, ours = {label: hits[hits["model"] == name] for name, label in names.items()}, hits[hits["model"] == own]
    caption = (
        f"Acc@1 on {ours['n'].sum():,} test targets; higher is better. Point at a group for its size. "
        f"Those of fewer than {_FEWEST_TARGETS} targets are left blank."
    )
    yield Figure(
        "Accuracy by hour", caption, charts.day(x_label="hour of arrival", **accuracy(models, "hour", range(24)))
    )

    starts = list(_PERIODS.values())
    labels = [
        f"{name}\n{start:02}-{end:02}" for (name, start), end in zip(_PERIODS.items(), np.roll(starts, -1), strict=True)
    ]
    activities = {name: rows for name in ACTIVITIES if len(rows := ours[ours["activity"] == name])}
    chart = charts.bars(labels, x_label="hours of arrival", **accuracy(activities, "period", range(len(labels))))
    yield Figure("Accuracy by activity and period of day", f"{names[own]} alone. {caption}", chart)

    bands = sorted(hits["band"].unique())
    labels = [f"{band * step + 1}+" if band == 7 else f"{band * step + 1}-{(band + 1) * step}" for band in bands]
    chart = charts.bars(labels, x_label="the person's distinct places", **accuracy(models, "band", bands))
    yield Figure("Accuracy by number of places", caption, chart)
