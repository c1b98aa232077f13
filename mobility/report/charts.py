"""Charts as plain data, which charts.js draws with Bokeh."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .parts import Picture

PALETTE = (
    *("#1f6fb2", "#e8833a", "#3a9e78", "#c2445c", "#8466b8"),
    *("#d4b021", "#3fb3c8", "#8c6248", "#e07fb5", "#7f9a2e"),
)
GREY, PALE = "#8f99a6", "#d5dbe3"
DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
HOURS = [f"{hour:02}:00" for hour in range(24)]
Series = Mapping[str, Any]


def numbers(values: Any) -> list:
    """As short as JSON can hold them, with null for what is unknown."""
    values = np.asarray(values, float)
    return [
        None if not np.isfinite(value) else int(value) if value % 1 == 0 else float(f"{value:.5g}")
        for value in values.tolist()
    ]


def lines(
    x: Sequence[Any],
    series: Series,
    x_label: str,
    y_label: str,
    *,
    percent: bool = False,
    from_zero: bool = True,
    sizes: Series | None = None,
    spreads: Series | None = None,
    **drawing: Any,
) -> Picture:
    """`x` is numbers or labels. By series, `sizes` says how many targets a value rests on, and `spreads` its error."""
    columns = {"values": series, "sizes": sizes, "spreads": spreads}
    return {
        "kind": "chart",
        "x": list(x) if isinstance(x[0], str) else numbers(x),
        "series": [
            {"name": name, "colour": PALETTE[at % len(PALETTE)]}
            | {key: numbers(column[name]) for key, column in columns.items() if column}
            for at, name in enumerate(series)
        ],
        **{"xLabel": x_label, "yLabel": y_label, "percent": percent, "fromZero": from_zero, **drawing},
    }


def forecasts(x: Sequence[str], labels: Sequence[str], values: np.ndarray, y_label: str, **options: Any) -> Picture:
    """A menu of `labels`. `values` is [labels, x, 4]: what happened, its forecast, and the two edges of a band."""
    choices = [[numbers(column) for column in one.T] for one in values]
    series = dict.fromkeys(("actual", "forecast"), ())
    return lines(x, series, "", y_label, labels=list(labels), choices=choices, blank="unknown", **options)


def bars(labels: Sequence[Any], series: Series, x_label: str, y_label: str, **options: Any) -> Picture:
    return lines([str(label) for label in labels], series, x_label, y_label, bars=True, **options)


def day(series: Series, x_label: str, y_label: str, **options: Any) -> Picture:
    """24 values each."""
    return lines(HOURS, series, x_label, y_label, ticks=[(hour, HOURS[hour]) for hour in range(0, 24, 6)], **options)


def week(series: Series, y_label: str) -> Picture:
    """168 values each, from Monday's first hour."""
    hours, noons = [f"{name} {hour}" for name in DAYS for hour in HOURS], range(12, 168, 24)
    return lines(hours, series, "", y_label, ticks=list(zip(noons, DAYS, strict=True)), rules=list(range(0, 169, 24)))


def histogram(values: np.ndarray, x_label: str, y_label: str, weights: Any = None) -> Picture:
    if np.issubdtype(values.dtype, np.integer):
        step = int(round_up(max(values.max() / 15, 1)))
        counts = np.bincount((values - 1) // step, weights)
        labels = [f"{at * step + 1}" + f"-{(at + 1) * step}" * (step > 1) for at in range(len(counts))]
    else:
        width = round_up(values.max() / 15)
        counts = np.bincount((values // width).astype(int), weights)
        labels = [f"{at * width:g}-{(at + 1) * width:g}" for at in range(len(counts))]
    return bars(labels, {y_label: counts}, x_label, y_label)


def round_up(value: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    decade = 10 ** np.floor(np.log10(value or 1))
    return next(float(step * decade) for step in (1, 2, 5, 10) if step * decade >= value)
