"""A synthetic bike system that grows, stays at home in the rain, and keeps US holidays as Sundays."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import mobility

ZONE, HOLIDAYS = "America/New_York", ["2024-05-27", "2024-06-19", "2024-07-04"]


@pytest.fixture(scope="session")
def bikes(tmp_path_factory):
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("bikes")
    time = pd.date_range("2024-05-06", "2024-07-09 23:00", freq="h", tz=ZONE)
    hour, is_free = time.hour.to_numpy(), (time.weekday >= 5) | time.strftime("%F").isin(HOLIDAYS)
    rush = np.exp(-((hour - 8) ** 2) / 3) + np.exp(-((hour - 18) ** 2) / 3)
    rain = np.repeat(random.random(len(time) // 4) < 0.15, 4)
    city = (0.1 + np.where(is_free, 0.4 * np.exp(-((hour - 14) ** 2) / 20), rush)) * np.geomspace(1, 2, len(time))
    rates = np.outer(city * np.where(rain, 0.4, 1), np.geomspace(3, 60, 12))
    ids = [f"{number:03}" for number in range(12)]
    counts = pd.MultiIndex.from_product([time, ids], names=["time", "region_id"]).to_frame(index=False)
    counts["departures"], counts["arrivals"] = random.poisson(rates.ravel(), (2, rates.size))
    weather = pd.DataFrame({"time": time, "Rain (mm)": 3.0 * rain})
    weather.to_csv(folder / "weather.csv", index=False)

    def project(name, rows, *overrides):
        rows.to_parquet(folder / f"{name}.parquet")
        inputs = {"counts": str(folder / f"{name}.parquet"), "known_ahead": str(folder / "weather.csv")}
        config = {
            **{"name": name, "timezone": ZONE, "workspace": str(folder / name), "input": {**inputs, "synthetic": True}},
            **{"split": {"validation_from": "2024-06-24", "test_from": "2024-07-01"}, "model": {"examples": 60_000}},
        }
        return mobility.open(config, *overrides)

    # The last day is kept back, the busiest region opens in the test period, and the feed once fails for six hours.
    in_gap = counts["time"].between("2024-07-02 10:00-04:00", "2024-07-02 15:00-04:00")
    is_shut = (counts["region_id"] == ids[-1]) & (counts["time"] < "2024-07-01 12:00-04:00")
    counts = counts[~in_gap & ~is_shut & (counts["time"] < "2024-07-09 00:00-04:00")]
    rates = pd.DataFrame(rates, time, ids)
    return SimpleNamespace(counts=counts, weather=weather, rates=rates, project=project, folder=folder)


@pytest.fixture(scope="session")
def trained(spark, bikes):
    (project := bikes.project("trained", bikes.counts)).run()
    return project
