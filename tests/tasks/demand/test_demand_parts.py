"""Each calculation against a plain one."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from scipy import stats

from mobility.core.steps import Steps
from mobility.prepare.coverage import Coverage
from mobility.prepare.demand_settings import country_of
from mobility.prepare.demand_tables import KNOWN_AHEAD
from mobility.sources.known_ahead import by_value
from mobility.tasks.demand.calendar import Calendar
from mobility.tasks.demand.distribution import LEVELS, Forecast, coverage
from mobility.tasks.demand.evaluate import backtest_steps
from mobility.tasks.demand.forecaster import Problem
from mobility.tasks.demand.history import History, Questions
from mobility.tasks.demand.known_ahead import KnownAhead, covariates_of
from mobility.tasks.demand.models.pulse.features import Evidence, Features
from mobility.tasks.demand.models.pulse.model import OCTAVES, Pulse
from mobility.tasks.demand.models.pulse.training import Network
from mobility.tasks.demand.samples import Counts, Series
from mobility.tasks.demand.settings import PulseSettings

MONDAY = 1_704_067_200  # New Year's Day
STEPS = Steps.spanning(MONDAY, MONDAY + 40 * 86400, 21600, "UTC")
TIMES = pd.to_datetime(STEPS.starts_s, unit="s", utc=True)
IDS, CALENDAR = np.array(["a", "b"], object), Calendar.of("US", STEPS)


def history_of(trips, known):
    rows = pd.DataFrame({"time": TIMES.repeat(2), "origin_id": "a", "destination_id": ["a", "b"] * len(TIMES)})
    counts = Counts.of(pa.Table.from_pandas(rows.assign(trips=trips.ravel())), Coverage(STEPS, known), IDS)
    return History(counts, CALENDAR, KnownAhead.of(KNOWN_AHEAD.schema.empty_table(), [], STEPS))


def test_quantiles_and_likelihoods_are_scipys():
    random = np.random.default_rng(0)
    mean, shape = np.exp(random.uniform([-6, -2], [12, 8], (2000, 2))).T
    forecast, reference = Forecast(mean, shape), stats.nbinom(shape, shape / (shape + mean))
    ours, theirs = forecast.quantiles(forecast.positions()), reference.ppf(np.array(LEVELS)[:, None])
    assert np.array_equal(ours[:, mean < 60], theirs[:, mean < 60])
    np.testing.assert_allclose(ours, theirs, atol=1, rtol=1e-3)
    actual = reference.rvs(random_state=random)
    np.testing.assert_allclose(forecast.log_likelihood(actual), reference.logpmf(actual), atol=1e-6)


@pytest.mark.parametrize("mean", [0.05, 2, 30])
def test_coverage_is_the_randomised_pits(mean):
    random, size = np.random.default_rng(0), 40_000
    actual, assumed = random.poisson(1.3 * mean, size), stats.nbinom(5, 5 / (5 + mean))
    pit = assumed.cdf(actual - 1) + random.random(size) * assumed.pmf(actual)
    ours = coverage(actual, Forecast(np.full(size, mean), np.array(5.0)).positions())
    assert ours.mean() == pytest.approx(np.mean((pit > 0.1) & (pit < 0.9)), abs=0.006)


def test_usual_is_the_mean_of_two_decayed_averages_of_known_steps():
    random = np.random.default_rng(0)
    trips, known = 1 + random.poisson(20, (len(STEPS), 2)), random.random(len(STEPS)) > 0.1
    weekday = np.where(TIMES.strftime("%m-%d").isin(["01-01", "01-15"]), 6, TIMES.weekday)
    history = history_of(trips, known)
    for origin, target in random.integers(100, 120, (20, 1)) + random.integers(0, [1, 40], (20, 2)):
        averages = []
        for kind, decay in ((weekday, 0.8), (np.maximum(weekday, 4), 0.85)):
            alike = np.flatnonzero((kind == kind[target]) & (TIMES.hour == TIMES.hour[target]))
            alike = alike[alike < origin][::-1]
            averages.append(np.average(trips[alike, 1], weights=decay ** np.arange(len(alike)) * known[alike]))
        asked = Questions(*np.array([[origin], [target], [1]]))
        assert history.usual(asked) == pytest.approx(np.mean(averages), rel=1e-4)


@pytest.fixture
def problem():
    return Problem(21600, 8, ["trips"], [], None, CALENDAR, IDS, np.ones(2))


@pytest.mark.parametrize("origin", [5, 30, 100])
def test_no_feature_reads_the_origin_or_anything_later(problem, origin):
    random = np.random.default_rng(origin)
    trips, known = random.poisson([20, 0.05], (2, len(STEPS), 2)), random.random((2, len(STEPS))) > 0.1
    trips[1, :origin], known[1, :origin] = trips[0, :origin], known[0, :origin]
    asked = Questions(np.full((8, 1), origin), origin + np.arange(8)[:, None], np.arange(2))
    first, second = (Features(history_of(*both), problem, ())(asked) for both in zip(trips, known, strict=True))
    assert all(map(np.array_equal, first, second))


def test_numpy_answers_as_torch_does(problem):
    history = history_of(np.random.default_rng(0).poisson(20, (len(STEPS), 2)), np.ones(len(STEPS), bool))
    evidence = Features(history, problem, ())(Questions(np.array([[90]]), np.arange(90, 98)[:, None], np.arange(2)))
    network, served = Network(problem, settings := PulseSettings(name="pulse")).eval(), Pulse(problem, settings)
    for weight in network.requires_grad_(False).parameters():
        weight.normal_(0, 0.1)
    served.weights = {name: weight.numpy() for name, weight in network.state_dict().items()} | {
        "scales": np.ones(OCTAVES)
    }
    log_mean, log_shape = network(Evidence(*map(torch.from_numpy, evidence)))
    forecast = served.forecast(evidence)
    np.testing.assert_allclose([forecast.mean, forecast.shape], [log_mean.exp(), log_shape.exp()], rtol=1e-4)


def test_a_thinned_backtest_keeps_the_first_and_last_step_ahead_whole():
    counts = history_of(np.ones((len(STEPS), 2), int), np.ones(len(STEPS), bool)).counts
    origin, target = backtest_steps(counts, range(50, 150), horizon=8, most=200)
    assert np.bincount(target - origin).tolist() == [100, 33, 33, 33, 32, 32, 32, 93]
    assert set(target[target - origin == 1] % 28) == set(range(28))


def test_a_date_holds_all_day_and_a_regions_own_value_outweighs_the_citys():
    days = [TIMES[0], TIMES[4], TIMES[4]]
    rows = {
        "time": days,
        "region_id": [None, None, "b"],
        "column": ["crowd"] * 3,
        "number": [1, 1, 2],
        "text": ["1"] * 3,
    }
    covariates = covariates_of(rows := pa.table(rows, KNOWN_AHEAD.schema), STEPS)
    (values,) = KnownAhead.of(rows, covariates, STEPS).by_series(STEPS, Series(IDS, np.arange(2), np.full(2, -1)))
    np.testing.assert_allclose(values[:9] * covariates[0].scale, [[1, 1]] * 4 + [[1, 2]] * 4 + [[0, 0]], rtol=1e-6)


@pytest.mark.parametrize(
    ("zone", "country"), [("Asia/Tokyo", "JP"), ("US/Eastern", "US"), ("Europe/Oslo", "NO"), ("UTC", None)]
)
def test_the_country_follows_from_the_time_zone(zone, country):
    assert country_of(zone) == country


@pytest.mark.parametrize("rain, crowd", [("1.25", "12,500"), ("1,25", "12.500"), ("1.25", "12 500")])
def test_numbers_known_ahead_are_read_by_the_files_decimal_mark(rain, crowd):
    rows = {"time": TIMES[:1], "region_id": ["a"], "[rain]": [rain], "[crowd]": [crowd], "[strike]": ["Yes"]}
    assert by_value(pa.table(rows))["number"].to_pylist() == [1.25, 12500, 1]
