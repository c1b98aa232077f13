"""pulse's evidence for each question. Most of it is log ratios, which mean the same for any region and season."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from .....core.clock import DAY_S
from .....learning.levels import decayed, level
from .....serving.arrays import Array
from ...forecaster import Problem
from ...history import AVERAGES, History, Questions
from ...samples import ANYWHERE

_DECAYS = np.array([0.6, 0.85, 0.96, 0.99])  # a step
_FLOOR = 0.05  # trips, so that a log is finite
_LAGS = 3
_USUAL_SURPRISE = 0.3  # as a log ratio
OWN_RATIOS, RATIOS_PER_RELATED, PER_COVARIATE, CONTEXT = 20, 10, 6, 25  # how many features there are of each kind


class Evidence(NamedTuple):
    """A row for each question."""

    usual: Array  # its log
    unit: Array  # of the ratios and of the correction: under 1 for a series that keeps close to its usual
    ahead: Array  # steps, from 1
    features: Array  # [questions, features]: the ratios, then the covariates' features, then the context
    origin: Array  # the rows of the regions' vectors; 0 stands for anywhere, and for a region that has none
    destination: Array


class Features:
    def __init__(self, history: History, problem: Problem, without: Collection[str]) -> None:
        self.history, self.horizon, self.without = history, problem.horizon, without
        rows = pd.Index(problem.regions).get_indexer(history.counts.series.ids) + 1
        self._vector_of = np.append(rows, 0) * ("regions" not in without)

    def __call__(self, asked: Questions) -> Evidence:
        history, flat = self.history, asked.flat()
        averages = history.averages(asked)
        usual = (averages[3] + averages[5]) / 2 + _FLOOR
        found = [*self._ratios(asked, averages, usual), *self._known_ahead(asked), *self._context(asked, usual)]
        rows = np.empty((len(found), *usual.shape), np.float32)
        for row, (group, values) in zip(rows, found, strict=True):
            row[:] = 0 if group in self.without else values
        unit = history.at(self._scatter[2], asked.origin - 1, asked.series)
        rows[: OWN_RATIOS + 3 * RATIOS_PER_RELATED] /= unit
        series = history.counts.series[flat.series]
        return Evidence(
            np.log(usual * history.counts.steps.lengths[asked.target]).ravel(),
            np.broadcast_to(unit, usual.shape).flatten(),
            (flat.target - flat.origin + 1).astype(np.float32),
            rows.reshape(len(rows), -1).T,
            *(self._vector_of[end] for end in (series.origin, series.destination)),
        )

    @cached_property
    def _covariates(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Each one's values, where a missing measurement is as usual; and their recent and usual means."""
        history, found = self.history, []
        for values in history.known_ahead.by_series(history.counts.steps, history.counts.series):
            given = np.stack([np.nan_to_num(values), ~np.isnan(values)])
            total, weight = (history.cycles["kind"].decayed(x, AVERAGES[3][1]) for x in given)
            usual = total / np.maximum(weight, 1e-6)
            values = np.where(given[1], values, usual[:-1])
            found.append((values, decayed(values - usual[:-1], 0.85) * 0.15, usual))
        return found

    def _known_ahead(self, asked: Questions) -> Iterator[tuple[str, np.ndarray]]:
        """The ratios have the effect of the recent values in them already, and the usual trips that of the usual."""
        at, like = self.history.at, self.history.cycles["kind"].latest(asked.target, asked.origin)
        for values, recent, usual in self._covariates:
            own = asked.series * (values.shape[1] > 1)
            now, normal = at(values, asked.target, own), at(usual, like, own)
            before, after = (at(values, np.clip(asked.target + shift, 0, len(values) - 1), own) for shift in (-1, 1))
            last = at(values, asked.origin - 1, own) - at(usual, asked.origin - 1, own)
            features = now, now - normal, before - now, after - now, last, at(recent, asked.origin - 1, own)
            yield from (("known-ahead", feature) for feature in features)

    @cached_property
    def _levels(self) -> list[np.ndarray]:
        history = self.history
        both = np.stack([history.actual[:-1], history.expected[:-1]], 1)
        sums = decayed(
            np.broadcast_to(both[:, None], (len(both), len(_DECAYS), *both.shape[1:])), _DECAYS[:, None, None]
        )
        return [np.log(level(sums[:, n, 0], sums[:, n, 1], 1)) for n in range(len(_DECAYS))]

    @cached_property
    def _surprise(self) -> np.ndarray:
        return np.log(level(self.history.actual, self.history.expected, 1))

    @cached_property
    def _scatter(self) -> list[np.ndarray]:
        """How far counts have lately strayed from the usual, in Poisson's deviations; their mean log; and the unit."""
        history, watched = self.history, self.history.exposure[:-1] > 0
        strays = np.abs(np.sqrt(history.actual[:-1]) - np.sqrt(history.expected[:-1]))
        sums = decayed(np.stack([watched, strays, self._surprise[:-1], np.abs(self._surprise[:-1])], 1), 0.95)
        steps = sums[:, 0] + 1
        # Few trips vary by chance, however still they have been.
        varies = (sums[:, 3] + _USUAL_SURPRISE) / steps + (history.recent[0] + 1) ** -0.5
        return [np.log((2 * sums[:, 1] + 1) / steps), sums[:, 2] / steps, (varies / _USUAL_SURPRISE).clip(0.1, 1)]

    def _ratios(
        self, asked: Questions, averages: list[np.ndarray], usual: np.ndarray
    ) -> Iterator[tuple[str, np.ndarray]]:
        history, last = self.history, asked.origin - 1
        at, own = history.at, asked.series

        def beside_usual(trips: np.ndarray) -> np.ndarray:
            return np.log((trips + _FLOOR) / usual)

        yield from (("patterns", beside_usual(average)) for average in averages)
        end = len(history.counts.steps) - 1
        for shift in (-1, 1):
            yield "patterns", beside_usual(history.usual(replace(asked, target=np.clip(asked.target + shift, 0, end))))
        rate, _ = history.recent
        yield "patterns", beside_usual(at(rate, last, own))
        alike = {name: history.cycles[name].latest(asked.target, asked.origin) for name in ("day", "week")}
        yield from (("recent", at(self._surprise, step, own)) for step in alike.values())
        yield from (("recent", at(self._surprise, last - lag, own)) for lag in range(_LAGS))
        yield from (("recent", at(levels, last, own)) for levels in (*self._levels, self._scatter[1]))
        yield "recent", beside_usual(at(history.actual, last, own) + 0.5)
        for related in history.related[:, own]:
            theirs = history.usual(replace(asked, series=related)) + _FLOOR
            yield "related", beside_usual(theirs * (at(rate, last, own) / (at(rate, last, related) + _FLOOR)))
            yield "related", np.log((at(history.expected, last, related) + 0.5) / (theirs + 0.5))
            yield from (("related", at(self._surprise, step, related)) for step in (last, last - 1, *alike.values()))
            yield from (("related", at(levels, last, related)) for levels in self._levels)

    def _context(self, asked: Questions, usual: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        history, last = self.history, asked.origin - 1
        at, own, steps, calendar = history.at, asked.series, history.counts.steps, history.calendar
        yield "", np.log(usual) / 2
        yield "", np.log(at(history.expected, last, own) + _FLOOR) / 2
        yield "", at(self._scatter[0], last, own)
        yield "", history.counts.series.origin[own] == ANYWHERE
        # How much there is to go by.
        for cycle, decay in (AVERAGES[3], AVERAGES[5]):
            weight = at(history.sums(cycle, decay)[1], history.cycles[cycle].latest(asked.target, asked.origin), own)
            yield "", np.log(weight * (1 - decay) + 0.1)
        for column in (own, history.related[0, own]):
            yield "", np.log(at(history.recent[1], last, column) / (10 * steps.per_day) + 0.05)
        yield "", ~at(history.given, last, own)
        ahead = np.minimum(asked.target - last, self.horizon)
        yield from (("", values) for values in (np.log(ahead), 1 / ahead, ahead == 1))
        yield from (("calendar", values[asked.target]) for values in self._clock)
        yield "calendar", calendar.is_holiday(steps.local_s)[last]
        yield "calendar", calendar.kind(steps.local_s)[last] > 0
        yield "calendar", steps.local_s[last] // DAY_S == steps.local_s[asked.target] // DAY_S

    @cached_property
    def _clock(self) -> np.ndarray:
        local_s, calendar = self.history.counts.steps.local_s, self.history.calendar
        turns = 2 * np.pi * np.arange(1, 4)[:, None] * (local_s % DAY_S) / DAY_S
        free = [calendar.kind(local_s + days * DAY_S) > 0 for days in (-1, 0, 1)]
        return np.vstack([np.sin(turns), np.cos(turns), free, calendar.is_holiday(local_s)]).astype(np.float32)
