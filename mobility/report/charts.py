"""Charts as inline SVG, in one style."""

import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

import matplotlib
import numpy as np
from cycler import cycler
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

PALETTE = (
    "#1f6fb2",
    "#e8833a",
    "#3a9e78",
    "#c2445c",
    "#8466b8",
    "#d4b021",
    "#3fb3c8",
    "#8c6248",
    "#e07fb5",
    "#7f9a2e",
)
GREY = "#aab2bc"
DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_INK = "#4b5563"
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "mobility",
    "text.parse_math": False,  # labels are users' text
    "font.size": 9,
    "axes.prop_cycle": cycler(color=PALETTE),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "axes.spines.left", "legend.frameon"), False),
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _INK),
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#e8ebef",
    "ytick.major.size": 0,
}
Series = Mapping[str, Any]


@contextmanager
def _axes(x_label: str, y_label: str, wide: bool = False) -> Iterator[Axes]:
    with (
        matplotlib.rc_context(_STYLE),
        warnings.catch_warnings(action="ignore"),
    ):  # the browser has the glyphs
        figure = Figure(figsize=(10.4 if wide else 5, 2.8))
        figure.subplots_adjust(left=0.065 if wide else 0.135, right=0.98, bottom=0.16, top=0.88)
        axes = figure.subplots()
        axes.set(xlabel=x_label, ylabel=y_label)
        yield axes


def _svg(axes: Axes, series: Series, percent: bool) -> Markup:
    if percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=None if np.ptp(axes.get_ylim()) < 0.1 else 0))
    elif axes.get_ylim()[1] >= 5000:
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    if len(series) > 1:
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=len(series), borderaxespad=0.1, columnspacing=1.2)
    text = io.StringIO()
    no_metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    cast(Figure, axes.figure).savefig(text, format="svg", transparent=True, metadata=no_metadata)
    svg = text.getvalue()
    # The page's own font and size apply, and matplotlib's style block would restyle the whole page.
    svg = re.sub(r"<style.*?</style>", "", svg[svg.index("<svg") :], count=1, flags=re.DOTALL)
    return Markup(re.sub(r' width="[\d.]+pt" height="[\d.]+pt"', ' class="chart"', svg, count=1))


def lines(
    x: Any,
    series: Series,
    x_label: str,
    y_label: str,
    percent: bool = False,
    spread: Any = None,
    from_zero: bool = False,
) -> Markup:
    """`x` is numbers or labels; `spread` puts error bars on a single series."""
    with _axes(x_label, y_label) as axes:
        for name, values in series.items():
            axes.errorbar(x, values, spread, label=name, marker="o" if len(x) <= 30 else None, markersize=3, capsize=3)
        if not isinstance(x[0], str):
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        if from_zero:
            axes.set_ylim(bottom=0)
        return _svg(axes, series, percent)


def week(series: Series, y_label: str) -> Markup:
    """168 values each, from Monday's first hour."""
    with _axes("", y_label, wide=True) as axes:
        for name, values in series.items():
            axes.plot(np.arange(168) + 0.5, values, label=name)
        axes.set(xlim=(0, 168), ylim=(0, None))
        axes.set_xticks(np.arange(0, 169, 24), [""] * 8)
        axes.set_xticks(np.arange(12, 168, 24), DAYS, minor=True)
        axes.tick_params(which="minor", length=0)
        axes.grid(axis="x")
        return _svg(axes, series, False)


def bars(labels: Sequence[Any], series: Series, x_label: str, y_label: str, percent: bool = False) -> Markup:
    with _axes(x_label, y_label) as axes:
        width, every = 0.8 / len(series), len(labels) // 13 + 1
        for index, (name, values) in enumerate(series.items()):
            axes.bar(np.arange(len(labels)) + (index + 0.5) * width - 0.4, values, width, label=name)
        axes.set_xticks(range(0, len(labels), every), [str(label) for label in labels[::every]])
        if sum(len(str(label)) for label in labels[::every]) > 36 and len(labels) > 7:
            axes.tick_params(axis="x", labelsize=7)
        return _svg(axes, series, percent)


def histogram(values: np.ndarray, x_label: str, y_label: str, weights: Any = None) -> Markup:
    with _axes(x_label, y_label) as axes:
        whole = np.issubdtype(values.dtype, np.integer)
        step = int(values.max()) // 24 + 1
        bins: Any = np.arange(0, values.max() + step + 1, step) - 0.5 if whole else 20
        axes.hist(values, bins, weights=weights, rwidth=0.88)
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
        if whole:
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        return _svg(axes, {}, False)
