"""A stored demand model, asked with recent trips or counts. It keeps no counts of its own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ...core.clock import epoch_seconds
from ...core.splits import VALIDATION
from ...errors import MobilityError
from ...prepare.coverage import Coverage
from ...prepare.demand_tables import KNOWN_AHEAD, keys_of, series_keys_of
from ...serving.requests import FrameRequest, instants
from ...serving.stored import Card, load_weights
from ...sources.known_ahead import by_value
from ...sources.times import Clock
from .evaluate import QUANTILES, Answers, backtest_steps, in_batches, scorable
from .forecaster import MEMORY_S, Forecaster, Problem
from .history import History
from .known_ahead import KnownAhead
from .recent_counts import counts_and_coverage
from .requests import AS_OF, recent_rows
from .samples import Counts, Totals
from .settings import MODELS
from .stored import coverage_of
from .trip_counter import TripCounter

_UNLIKELY_SILENCE = 10  # trips: a region that should have had as many, and has no row, was not asked about
_VALIDATED_FORECASTS = 100_000


@dataclass(frozen=True)
class Outlook:
    """The steps from the history's start to the horizon."""

    coverage: Coverage
    origin: int  # the step after the last known one
    first: int  # the first to be answered for, which is later if the feed stops before `as_of`
    known_ahead: KnownAhead
    notes: list[str]


class Predictor:
    libraries = ()

    def __init__(self, folder: Path) -> None:
        self.card, self.problem = Card.load(folder), Problem.load(folder)
        settings = MODELS[self.card.model["name"]](**self.card.model)
        self.model: Forecaster = settings.implemented_in(__package__, to_serve=True)(self.problem, settings)
        self.model.weights = load_weights(folder)
        names = series_keys_of(self.problem.columns)
        self.OUTPUT = {"time": "datetime", "steps_ahead": "long", **dict.fromkeys(names, "string"), "mean": "double"}
        self.OUTPUT |= dict.fromkeys(QUANTILES, "long")
        self._count_trips = TripCounter(folder, self.card, self.problem)

    def predict(self, rows: pd.DataFrame, top: int = 5, as_of: object = None) -> pd.DataFrame:
        """Every series' forecasts up to the horizon. `attrs["notes"]` says what was left out or assumed."""
        problem, timezone = self.problem, self.card.timezone
        as_of = rows[AS_OF].max() if as_of is None and AS_OF in rows and len(rows) else as_of
        as_of_s = 0 if as_of is None else int(epoch_seconds(instants(as_of, timezone, AS_OF))[0])
        request = FrameRequest(rows, Clock(timezone), self.card.text_ids)
        recent, given = recent_rows(request, sorted({each.column for each in problem.covariates}))
        if "started_at" in recent.column_names:
            if "time" in rows:  # those rows are not trips
                recent = recent.filter(recent["started_at"].is_valid())
            counts, coverage, notes = self._count_trips(recent, as_of_s)
        else:
            counts, coverage, notes = *counts_and_coverage(recent, problem, timezone, as_of_s), []
        outlook = self._outlook(coverage, as_of_s, by_value(given) if given else KNOWN_AHEAD.schema.empty_table())
        edges_s, seconds = outlook.coverage.steps.edges_s, epoch_seconds(counts["time"])
        counts = counts.filter((seconds >= edges_s[0]) & (seconds < edges_s[outlook.origin]))
        ids = self.regions_among(*self._traffic(counts))
        counts = pa.concat_tables([counts, self._quiet_regions(counts, outlook)], promote_options="permissive")
        answer = pa.concat_tables(self._forecasts(Counts.of(counts, outlook.coverage, ids), outlook))
        answer = answer.take(np.argsort(answer["steps_ahead"], kind="stable")).to_pandas()
        answer.attrs["notes"] = notes + outlook.notes
        return answer

    def stored_outlook(self, rows: Mapping[str, pa.Table], as_of_s: int) -> Outlook:
        """From the tables `steps` and `known_ahead`."""
        coverage = coverage_of(rows["steps"], self.problem.step_s, self.card.timezone)
        return self._outlook(coverage, as_of_s, rows["known_ahead"])

    def forecast_stored(self, rows: Mapping[str, pa.Table], ids: np.ndarray, as_of_s: int) -> Iterator[pa.Table]:
        """For a part of the table `counts`, beside the whole city's `totals`."""
        outlook = self.stored_outlook(rows, as_of_s)
        totals = Totals.of(rows["totals"], outlook.coverage.steps, ids)
        return self._forecasts(Counts.of(rows["counts"], outlook.coverage, ids, totals), outlook)

    def regions_among(self, ids: np.ndarray, trips: np.ndarray) -> np.ndarray:
        """Those that are forecast: the model's own, and any other that is now among the busiest."""
        busiest = ids[np.lexsort((ids, -trips))[: self.problem.most_regions]]
        return np.union1d(self.problem.regions, busiest)

    def score_validation(self, rows: Any) -> tuple[float, float]:
        """The log likelihood of a backtest over the `steps` whose `split` says so. `rows` has tables by name."""
        problem, period = self.problem, np.flatnonzero(pc.equal(rows["steps"]["split"], VALIDATION))
        if not len(period) or not len(rows["counts"]):
            return 0.0, 0
        coverage = coverage_of(rows["steps"], problem.step_s, self.card.timezone).until(len(rows["steps"]) + 1)
        ids, steps = np.sort(self._traffic(rows["counts"])[0]), coverage.steps
        counts = Counts.of(rows["counts"], coverage, ids, Totals.of(rows["totals"], steps, ids))
        most, ahead = (
            _VALIDATED_FORECASTS / len(counts.series),
            KnownAhead.of(rows["known_ahead"], problem.covariates, steps),
        )
        asked, total, count = backtest_steps(counts, range(period[0], period[-1] + 1), problem.horizon, most), 0.0, 0
        for part in counts.parts():
            answer = self.model.given(history := History(part, problem.calendar, ahead))
            for questions in in_batches(history, *asked):
                answers, actual = scorable(history, answer, questions)
                total, count = total + answers.forecast.log_likelihood(actual).sum(), count + len(actual)
        return float(total), count

    def example(self) -> pd.DataFrame:
        times = pd.date_range("2024-01-08", "2024-01-10", freq=f"{self.problem.step_s}s", tz=self.card.timezone)
        keys = dict.fromkeys(keys_of(self.problem.columns), "synthetic")
        return pd.DataFrame(
            {"time": times.map(pd.Timestamp.isoformat), **keys, **dict.fromkeys(self.problem.columns, 5)}
        )

    def _outlook(self, coverage: Coverage, as_of_s: int, known_ahead: pa.Table) -> Outlook:
        problem, notes, end_s = self.problem, [], int(coverage.steps.edges_s[-1])
        if as_of_s:
            coverage = coverage.until_instant(min(as_of_s, end_s + 2 * (problem.horizon + 1) * problem.step_s))
        elif coverage.end < len(coverage.known):
            since = self._spelled(coverage.steps.edges_s[coverage.end])
            notes.append(f"The data from {since} on seem to be still filling, so that step is the first one forecast.")
        coverage = coverage.since(coverage.steps.edges_s[coverage.end] - MEMORY_S)
        steps, origin = coverage.steps, coverage.end
        if (known := int(coverage.known.sum())) < steps.per_day:
            raise MobilityError(
                f"A forecast needs a day of history, and weeks to be good. There are {known} whole steps"
                f"{' before as_of' * bool(as_of_s)}, and a day has {steps.per_day}."
            )
        first = len(steps) if as_of_s else origin
        if first > origin:
            silence = f"Nothing is known from {self._spelled(steps.edges_s[origin])} on"
            if first - origin > problem.horizon:
                raise MobilityError(f"{silence}, which is more than the horizon before as_of. Give later data.")
            notes.append(f"{silence}, so the forecasts reach further ahead than they say.")
        coverage = coverage.until(first + problem.horizon + 1)
        ahead = KnownAhead.of(known_ahead, problem.covariates, coverage.steps)
        if lacking := ahead.lacking(np.arange(first, first + problem.horizon)):
            notes.append(f"{', '.join(lacking)}: not given for every step ahead, and taken as usual where missing.")
        return Outlook(coverage, origin, first, ahead, notes)

    def _forecasts(self, counts: Counts, outlook: Outlook) -> Iterator[pa.Table]:
        target = outlook.first + np.arange(self.problem.horizon)
        for part in counts.parts():
            answer = self.model.given(history := History(part, self.problem.calendar, outlook.known_ahead))
            for asked in in_batches(history, np.full(len(target), outlook.origin), target):
                answers = Answers(part, asked.flat(), answer(asked))
                yield pa.table({**answers.labels(outlook.first), **answers.values()})

    def _traffic(self, counts: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """The regions of some counts, and their trips."""
        columns = self.problem.columns
        ends = (counts.select([key, *columns]).rename_columns(["id", *columns]) for key in keys_of(columns))
        sums = pa.concat_tables(ends).group_by("id").aggregate([(name, "sum") for name in columns]).to_pandas()
        return sums.pop("id").to_numpy(object), sums.sum(axis=1).to_numpy()

    def _quiet_regions(self, counts: pa.Table, outlook: Outlook) -> pa.Table:
        """A row of zeros for each of the model's regions that may well have had no trip."""
        problem = self.problem
        is_quiet = (problem.trips_per_step * outlook.coverage.known.sum() < _UNLIKELY_SILENCE) & (not problem.of_pairs)
        ids = pa.array(problem.regions[is_quiet], pa.string())
        zeros = dict.fromkeys(problem.columns, np.zeros(len(ids), np.int64))
        return pa.table(
            {"time": pa.repeat(counts["time"][0], len(ids)), **dict.fromkeys(keys_of(problem.columns), ids), **zeros}
        )

    def _spelled(self, seconds: int) -> str:
        return f"{datetime.fromtimestamp(int(seconds), ZoneInfo(self.card.timezone)):%Y-%m-%d %H:%M}"
