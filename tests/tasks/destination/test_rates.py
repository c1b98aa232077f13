import math

import numpy as np
import pandas as pd
import pytest

import mobility
from mobility.learning.choices import Choices
from mobility.learning.job import Worker
from mobility.tasks.destination.flows import Totals
from mobility.tasks.destination.rates import RateErrors, fit_rates, median_wait_s, slot_average, wait_log_loss
from mobility.tasks.destination.samples import Trips


def period(departures, observed_hours):
    return Totals(departures, departures, observed_hours, departures, departures, np.zeros((1, 1)))


def test_shared_rhythms_come_closer_to_the_true_rates_than_averages_of_thin_counts():
    random = np.random.default_rng(0)
    true = random.gamma(1, 0.5, (100, 2)) @ random.gamma(1, 1, (2, 168))
    train, held_out = (period(random.poisson(true * 2).astype(float), np.full(168, 2.0)) for _ in range(2))
    ours, average = fit_rates(train, held_out, 0, Choices()), slot_average(train, held_out, "hour-of-week")
    assert np.abs(ours - true).mean() < np.abs(average - true).mean() / 2


def test_an_hour_never_watched_takes_the_rate_of_that_time_on_other_days():
    tuesday = (np.arange(168) // 24 == 1).astype(float)
    day = period(100.0 * (1 + np.arange(168) % 24)[None] * tuesday, tuesday)
    assert fit_rates(day, day, 0, Choices())[0, 5 * 24 + 2] == pytest.approx(300, rel=0.01)


def test_the_loss_is_that_of_exponential_waits():
    # Four trips in two hours at 3 an hour: the density is 3^4 exp(-6).
    counts, hours = np.eye(1, 168) * 4, np.eye(1, 168)[0] * 2
    assert wait_log_loss(np.full((1, 168), 3.0), period(counts, hours)) == pytest.approx((6 - 4 * math.log(3)) / 4)


def test_a_wait_follows_the_rate_into_later_hours_and_past_the_end_of_the_week():
    rates = np.full((2, 168), 1e-9)
    rates[0], rates[1, 1] = 6, 6
    waits = median_wait_s(rates, np.array([0, 1]), np.array([10, 167]), np.array([0, 1800]))
    assert waits == pytest.approx([600 * math.log(2), 5400 + 600 * math.log(2)])


def test_waits_are_scored_up_to_the_end_of_their_hour():
    zeros, started = np.zeros(2, int), np.array([3000, 3500])
    tally = RateErrors(np.full((1, 168), math.log(2) * 3600 / 200))  # a median wait of 200 s
    tally.add(Trips(zeros, zeros == 0, zeros, zeros, started, started, zeros, zeros), "UTC")
    counts = period(np.eye(1, 168), np.ones(168))
    assert tally.metrics(counts, Worker())["wait_error_s"] == pytest.approx((300 + 0) / 2)


def test_the_city_rates_beat_both_averages(trained):
    loss = {name: scores["wait_log_loss"] for name, scores in trained("flow").metrics["departures"].items()}
    assert sorted(loss, key=loss.get)[2:] == ["paper average", "hour-of-week average"]
    assert loss["recent level"] == pytest.approx(loss["low-rank"], abs=0.01)  # this city does not grow


def test_rates_follow_a_growing_system_and_a_station_that_opened_late(spark, tmp_path):
    """Synthetic: 2% more trips every day, and a fifth station from the last days of training on."""
    random, days = np.random.default_rng(0), np.arange(70)
    per_day = np.outer(40 * 1.02**days, np.ones(5)) * np.c_[np.ones((70, 4)), days >= 52]
    day, station = np.divmod(np.repeat(np.arange(63 * 5), random.poisson(per_day[:63].ravel())), 5)
    started = pd.Timestamp("2024-01-01") + pd.to_timedelta(day + random.random(len(day)), "D")
    ends = {"start_station_id": station, "end_station_id": random.integers(4, size=len(day))}
    pd.DataFrame({"started_at": started, **ends}).to_parquet(tmp_path / "trips.parquet")
    inputs = {"trips": str(tmp_path / "trips.parquet"), "synthetic": True}
    split = {"validation_from": "2024-02-26", "test_from": "2024-02-29"}
    config = {"timezone": "UTC", "workspace": str(tmp_path / "runs"), "input": inputs, "split": split}
    (project := mobility.open({**config, "model": "counts"})).prepare()
    project.train()
    model = project.model().get_raw_model()
    week = model.expected_trips(pd.date_range("2024-03-04 00:00", periods=7 * 8, freq="3h"))
    np.testing.assert_allclose(3 * week.groupby("origin_id")["trips"].sum(), per_day[63:].sum(axis=0), rtol=0.25)
    asked = pd.DataFrame({"origin_zone": "0", "started_at": ["2024-01-29 08:00", "2024-03-04 08:00"]})
    before, after = model.predict(asked, top=1)[["trips_per_hour", "next_trip_s"]].to_numpy()
    assert after[0] > 1.4 * before[0] and after[1] < before[1] / 1.4
