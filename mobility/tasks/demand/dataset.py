"""What one worker learns from: its own series, and questions about them drawn from a period."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ...learning.job import Job, Worker
from ...prepare.coverage import Coverage
from .forecaster import Problem
from .history import History, Questions
from .known_ahead import KnownAhead
from .samples import Counts, Totals
from .stored import blocks, own_rows

VALIDATION_EXAMPLES = 100_000
_FIRST_STEP_SHARE, _EVEN_SHARE = 0.15, 0.25  # of the examples; the rest are spread as 1 / steps ahead
_SHORT_SHARE, _SHORT_HISTORIES, _SHORT_SERIES, _SHORT_DAYS = 0.1, 200, 64, 35
_LATEST_WEIGHT = 3  # how much more often the last origin is drawn than the first
_BUSY_TRIPS = 50  # a step
_NO_QUESTIONS = Questions(*np.empty((3, 0), int))


@dataclass(frozen=True)
class Plan:
    """What the driver hands to every worker."""

    problem: Problem
    coverage: Coverage
    periods: dict[str, range]  # of steps
    ids: np.ndarray  # of all regions that are forecast
    totals: Totals
    known_ahead: KnownAhead


@dataclass(frozen=True)
class Dataset:
    job: Job
    worker: Worker
    plan: Plan
    blocks: list[Counts]
    training: range
    validation: range
    is_refit: bool = False  # then the model has been trained, and nothing is held out

    @classmethod
    def read(cls, job: Job, worker: Worker, plan: Plan, training: range, validation: range) -> Self:
        own = [
            Counts.of(own_rows(job.tables, where), plan.coverage, plan.ids, plan.totals)
            for where in blocks(job.tables, worker)
        ]
        return cls(job, worker, plan, own, training, validation)

    def for_refit(self) -> Self:
        return replace(
            self, training=range(self.training.start, self.validation.stop), validation=range(0), is_refit=True
        )

    @cached_property
    def parts(self) -> list[Counts]:
        return [part for block in self.blocks for part in block.parts()]

    @cached_property
    def series_count(self) -> int:
        """Of all workers."""
        return int(self.worker.total(sum(len(part.series) for part in self.parts)))

    def history(self, counts: Counts) -> History:
        return History(counts, self.plan.problem.calendar, self.plan.known_ahead)

    def questions(self, examples: int) -> Iterator[tuple[History, Questions, Questions]]:
        """For training and for validation. Busy series and near steps are drawn more often.

        Some are asked of a few days' history alone, so that a model learns how little it then knows.
        """
        random = np.random.default_rng([self.job.seed, self.worker.rank])
        first, end, horizon = self.training.start, self.training.stop, self.plan.problem.horizon
        chances = [
            _chance(np.nan_to_num(part.values[first:end].sum(axis=0) / (end - first), nan=1)) * (part.listed < end)
            for part in self.parts
        ]
        whole = float(self.worker.total(sum(chance.sum() for chance in chances)))
        examples = min(examples, 20 * self.series_count * (end - first))
        near = 1 / np.arange(1, horizon + 1)
        aheads = (1 - _FIRST_STEP_SHARE - _EVEN_SHARE) * near / near.sum() + _EVEN_SHARE / horizon
        aheads[0] += _FIRST_STEP_SHARE
        for part, chance in zip(self.parts, chances, strict=True):
            if not (share := chance.sum() / whole):
                continue
            history = self.history(part.between(0, max(end, self.validation.stop) + 1))
            sizes = examples * (1 - _SHORT_SHARE) * share, VALIDATION_EXAMPLES * share
            training, validation = (
                _drawn(history, period, size, aheads, random)
                for period, size in zip((self.training, self.validation), sizes, strict=True)
            )
            yield history, training, validation
            for _ in range(count := int(np.ceil(min(_SHORT_HISTORIES, examples / 500) * share))):
                series = random.choice(len(chance), p=chance / chance.sum()) // _SHORT_SERIES * _SHORT_SERIES
                some = slice(series, series + _SHORT_SERIES)
                length = min(int(part.steps.per_day * _SHORT_DAYS ** random.random() * 1.5) + horizon, end - first)
                start = int(random.integers(first, end - length + 1))
                short = self.history(part.only(some).between(start, start + length + 1))
                size = examples * _SHORT_SHARE * share / count
                yield short, _drawn(short, range(length), size, aheads, random), _NO_QUESTIONS

    def even_questions(self, examples: int) -> Iterator[tuple[History, Questions]]:
        """Of the training period, and alike for all steps ahead."""
        random, horizon = np.random.default_rng([self.job.seed, self.worker.rank]), self.plan.problem.horizon
        few = max(1, round(self.series_count / 200))
        for part in self.parts[::few] if self.series_count else ():
            history, share = (
                self.history(part.between(0, self.training.stop)),
                few * len(part.series) / self.series_count,
            )
            aheads = np.full(horizon, 1 / horizon)
            yield history, _drawn(history, self.training, examples * min(share, 1), aheads, random)


def _chance(trips_per_step: np.ndarray) -> np.ndarray:
    """It grows ever more slowly, so that a few huge series leave room for the rest."""
    return np.sqrt(np.minimum(trips_per_step, _BUSY_TRIPS) + 0.01) * np.maximum(trips_per_step / _BUSY_TRIPS, 1) ** 0.15


def _drawn(history: History, period: range, size: float, aheads: np.ndarray, random: np.random.Generator) -> Questions:
    """About `size` questions whose origins and targets lie in the period.

    How busy a series is counts as of the origin. By its whole period, those that were about to grow would be favoured.
    """
    origins, count, series = history.counts.origins(period), int(np.ceil(size)), len(history.counts.series)
    if not len(origins):
        return _NO_QUESTIONS
    recency = np.geomspace(1, _LATEST_WEIGHT, len(origins))[:, None]
    reached = np.cumsum(_chance(history.recent[0][origins - 1, :series]) * recency)
    row, column = np.divmod(
        np.searchsorted(reached, (np.arange(count) + random.random(count)) / count * reached[-1]), series
    )
    target = origins[row] + random.choice(len(aheads), count, p=aheads)
    asked = Questions(origins[row], target, column)[target < period.stop]
    return asked[history.can_score(asked)]
