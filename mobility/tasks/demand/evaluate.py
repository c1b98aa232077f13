"""The rolling backtest: forecasts from one origin after another, each of which knows only the steps before it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import ceil, gcd

import numpy as np
import pyarrow as pa

from ...core.clock import DAY_S, INSTANT
from .distribution import Forecast, coverage
from .history import History, Questions
from .samples import Counts

QUANTILES = ("q10", "q50", "q90")
_AT_ONCE = 32_768
_SUMS = ("forecasts", "absolute", "squared", "actual", "mean", "covered")


def backtest_steps(counts: Counts, period: range, horizon: int, most: float) -> tuple[np.ndarray, np.ndarray]:
    """Origins and their targets: at most `most` one step ahead, as many at the horizon, and as many between.

    Where origins have to be skipped, those that are left still visit every time of the week.
    """
    origins, found = counts.origins(period), []
    for ahead in range(horizon):
        stride = ceil(len(origins) / most * (1 if ahead in (0, horizon - 1) else horizon - 2)) or 1
        while gcd(stride, 7 * counts.steps.per_day) > 1:
            stride += 1
        own = origins[(origins + ahead < period.stop) & ((origins - period.start) % stride == 0)]
        found.append(np.stack([own, own + ahead])[:, counts.known[own + ahead]])
    origin, target = np.concatenate(found, axis=1)
    return origin, target


def in_batches(history: History, origin: np.ndarray, target: np.ndarray) -> Iterator[Questions]:
    """About every series."""
    series = np.arange(len(history.counts.series))
    size = max(1, _AT_ONCE // len(series))
    for first in range(0, len(origin), size):
        yield Questions(origin[first : first + size, None], target[first : first + size, None], series)


@dataclass(frozen=True)
class Answers:
    """Flat, and with the questions that they answer."""

    counts: Counts
    asked: Questions
    forecast: Forecast

    @cached_property
    def positions(self) -> np.ndarray:
        return self.forecast.positions()

    @cached_property
    def quantiles(self) -> np.ndarray:
        return self.forecast.quantiles(self.positions)

    def labels(self, first_step: int | None = None) -> dict[str, pa.Array]:
        """`steps_ahead` counts from `first_step`, by default each question's origin."""
        asked, counts = self.asked, self.counts
        names = counts.series.columns(counts.of_pairs)
        return {
            "time": pa.array(counts.steps.starts_s[asked.target] * 1_000_000, INSTANT),
            "steps_ahead": pa.array(asked.target - (asked.origin if first_step is None else first_step) + 1),
            **{name: values.take(asked.series) for name, values in names.items()},
        }

    def values(self) -> dict[str, np.ndarray]:
        return {"mean": self.forecast.mean.astype(float), **dict(zip(QUANTILES, self.quantiles, strict=True))}

    def days(self) -> pa.Array:
        return pa.array((self.counts.steps.local_s[self.asked.target] // DAY_S).astype(np.int32), pa.date32())


def scorable(history: History, answer: Callable[[Questions], Forecast], asked: Questions) -> tuple[Answers, np.ndarray]:
    """The answers that can be scored, and what happened."""
    kept = np.flatnonzero(history.can_score(asked))
    return Answers(history.counts, asked.flat()[kept], answer(asked)[kept]), history.outcomes(asked)[kept]


class ErrorSums:
    """By steps ahead, so that the result does not depend on batches or workers."""

    def __init__(self, horizon: int) -> None:
        self.sums = np.zeros((len(_SUMS), horizon))

    def add(self, answers: Answers, actual: np.ndarray) -> None:
        mean, ahead = answers.forecast.mean.astype(float), answers.asked.target - answers.asked.origin
        absolute, covered = np.abs(answers.quantiles[1] - actual), coverage(actual, answers.positions)
        for row, values in zip(self.sums, (None, absolute, (mean - actual) ** 2, actual, mean, covered), strict=True):
            row += np.bincount(ahead, values, len(row))


def metrics_of(sums: np.ndarray) -> dict[str, float]:
    forecasts, absolute, squared, actual, mean, covered = sums.tolist()
    return {
        "mae": absolute / forecasts,
        "rmse": (squared / forecasts) ** 0.5,
        "wape": absolute / max(actual, 1),
        "bias": (mean - actual) / max(actual, 1),
        "coverage@80": covered / forecasts,
    }
