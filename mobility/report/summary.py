"""Metrics as people read them."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ..core.progress import say, show_table
from ..core.task import Headline

HEADLINE_METRICS = (
    "acc@1",
    "acc@5",
    "acc@10",
    "mrr",
    "ndcg@10",
    "moves_acc@1",
    "pre@1",
    "pre@10",
    "pre@50",
    "log_loss",
    *("mae", "rmse", "wape", "bias", "coverage@80"),
)
_UNITS = {"log_loss": "nats", "mae": "trips", "rmse": "trips"}  # any other is a percentage
_MEANINGS = {
    "acc": "How often the true place is {guesses}, in percent. Higher is better.",
    "moves_acc": "The same as acc@1, on the targets that are not in the place of the visit before.",
    "pre": "How often the true region is {guesses}, in percent. Higher is better.",
    "mrr": "100 if the truth is the first guess, 50 if the second, 33 if the third, and so on. Higher is better.",
    "ndcg": "Like mrr, but kinder to later guesses, and 0 unless the truth is {guesses}. Higher is better.",
    "mae": "How many trips the median forecast is off by, on average. Lower is better.",
    "rmse": "The root mean squared error of the mean forecast, in trips; large misses count more. Lower is better.",
    "wape": "The trips that the median forecast is off by, as a percentage of all trips. Lower is better.",
    "bias": "By how many percent the mean forecasts add up to more than the trips. 0 is best.",
    "coverage": "How often the count lies between q10 and q90, in percent; one on an edge counts in part. 80 is best.",
    "log_loss": "How surprised the model is by the truth, in nats: 0 if it was certain of it. Lower is better.",
}


def meanings(keys: Iterable[str]) -> dict[str, str]:
    """Metrics in plain words. Those that differ only in K share a line."""
    families: dict[str, list[str]] = {}
    for key in keys:
        families.setdefault(key.partition("@")[0], []).append(key)
    terms = {}
    for name, family in families.items():
        k = family[0].partition("@")[2] if len(family) == 1 else "K"
        guesses = "the first guess" if k == "1" else f"among the first {k} guesses"
        terms[f"{name}@{k}" if "@" in family[0] else name] = _MEANINGS[name].format(guesses=guesses)
    return terms


def figure(key: str, value: float) -> str:
    return f"{value:.3f}" if key.endswith(tuple(_UNITS)) else f"{100 * value:.{2 if 'pre@' in key else 1}f}"


def scored(metrics: dict[str, Any]) -> tuple[str, dict[str, dict[str, float]]]:
    """What was scored, and each model's headline figures: on the test period, or on validation without one."""
    title = f"{metrics['test_samples']:,} test targets" if metrics["models"] else "the validation targets"
    models = metrics["models"] or metrics["validation"]
    # A user's own model is named by its path.
    are_distinct = len({Path(name).name for name in models}) == len(models)
    return title, {
        Path(name).name if are_distinct else name: {key: row[key] for key in HEADLINE_METRICS if key in row}
        for name, row in models.items()
    }


def shares(metrics: dict[str, Any]) -> str:
    return ", ".join(f"{share:.1%} {name.replace('_', ' ')}" for name, share in metrics["shares"].items())


def interval(key: str, ends: Sequence[float | None], signed: bool = False) -> str:
    """A 95% interval. There is none where all targets are one person's, or one origin's."""
    low, high = ends
    spell = difference if signed else figure
    return "none" if low is None or high is None else f"{spell(key, low)} to {spell(key, high)}"


def difference(key: str, value: float) -> str:
    return "+" * (value >= 0) + figure(key, value + 0.0)


def on_leaving(metrics: dict[str, Any]) -> list[str]:
    """A sentence for a model that says when people leave."""
    return [
        f"Asked on arrival, {Path(name).name} is {row['leaving_mae_min']:.0f} min off the time of leaving on average, "
        f"and the person's median stay there {row['median_stay_mae_min']:.0f} min. "
        f"Its 80% intervals hold {row['leaving_coverage@80']:.0%} of the times."
        for name, row in (metrics["models"] or metrics["validation"]).items()
        if "leaving_mae_min" in row
    ]


def show_metrics(metrics: dict[str, Any], headline: Headline, stderr: bool = True) -> None:
    title, models = scored(metrics)
    keys, key = next(iter(models.values())), headline.metric
    others = [key for key in keys if key in _UNITS]
    units = "Percent" + (f" ({' and '.join(others)} in {_UNITS[others[0]]})" if others else "")
    write = say if stderr else print
    about = f" ({shares(metrics)})" if "shares" in metrics else ""
    write(f"\n{units}, on {title}{' of synthetic data' * metrics['synthetic']}{about}:")
    header, lines = ["model", *keys], [[name, *(figure(k, row[k]) for k in keys)] for name, row in models.items()]
    if intervals := metrics.get("intervals"):
        header.insert(after := header.index(key) + 1, "95% interval")
        for line, name in zip(lines, metrics["models"], strict=True):
            line.insert(after, interval(key, intervals[name][key]))
    for line, row in zip(lines, (metrics["models"] or metrics["validation"]).values(), strict=True):
        line += [f"{row['missing']:,}"] if "missing" in row else []
    header += ["missing"] * (len(lines[0]) > len(header))
    show_table(header, lines, stderr=stderr)
    for name, lead in metrics.get("leads", {}).items():
        ends = interval(key, (lead["low"], lead["high"]), signed=True)
        write(f"{next(iter(models))} minus {name}, in {key}: {difference(key, lead['value'])} (95% interval {ends})")
    for sentence in on_leaving(metrics):
        write(sentence)
