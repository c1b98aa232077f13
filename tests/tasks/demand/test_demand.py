"""The demand task through the Python API, on the synthetic bike system."""

import json

import numpy as np
import pandas as pd
import pytest

import mobility
from mobility import MobilityError

KEYS, VALUES = ["time", "steps_ahead", "region_id", "measure"], ["mean", "q10", "q50", "q90"]


def local(time):
    return pd.Timestamp(time, tz="America/New_York")


@pytest.fixture(scope="module")
def backtest(trained):
    return trained.table("predictions")


@pytest.fixture(scope="module")
def ask(trained, bikes):
    model = trained.model()

    def predict(counts, weather=bikes.weather, **params):
        return model.predict(pd.concat([counts, weather]), params=params)

    return predict


def test_pulse_leads_every_baseline_with_calibrated_intervals(trained, backtest):
    scores = json.loads(trained.workspace.metrics.read_text())["models"]
    pulse = scores.pop("pulse")
    assert set(scores) == {"usual", "last-week", "last-step"}
    assert all(pulse["rmse"] < 0.8 * other["rmse"] for other in scores.values())
    assert 0.72 < pulse["coverage@80"] < 0.88 and abs(pulse["bias"]) < 0.05
    own = backtest[backtest["model"] == "pulse"]
    assert pulse["mae"] == pytest.approx((own["actual"] - own["q50"]).abs().mean())
    assert pulse["rmse"] == pytest.approx(np.sqrt(((own["actual"] - own["mean"]) ** 2).mean()))
    assert "Forecast against actual" in trained.workspace.report.read_text()


def test_the_copying_baselines_copy(backtest, bikes):
    counts = bikes.counts.set_index(["time", "region_id"])["arrivals"]
    rows = backtest.query("measure == 'arrivals' and region_id == '005'").set_index("model")
    for model, back in (("last-week", lambda own: 168), ("last-step", lambda own: own["steps_ahead"])):
        own = rows.loc[model]
        copied = counts[[(time, "005") for time in own["time"] - pd.to_timedelta(back(own), "h")]]
        assert own["mean"].tolist() == own["q50"].tolist() == copied.tolist()


def test_a_gap_is_neither_scored_nor_taken_for_a_lull(backtest, bikes):
    assert not backtest["time"].between(local("2024-07-02 10:00"), local("2024-07-02 15:00")).any()
    after = backtest.query("model == 'pulse' and steps_ahead == 1 and measure == 'departures'")
    after = after[after["time"] == local("2024-07-02 17:00")]
    assert after["mean"][:11].sum() == pytest.approx(bikes.rates.loc[local("2024-07-02 17:00")][:11].sum(), rel=0.3)


def test_no_forecast_sees_what_came_after_its_origin(bikes, trained, backtest):
    cut, counts = local("2024-07-05 09:00"), bikes.counts.copy()
    counts.loc[counts["time"] >= cut, ["departures", "arrivals"]] *= 3
    other = bikes.project("other", counts)
    other.prepare()
    other.train()
    ours, theirs = (rows.set_index(["model", *KEYS])[VALUES] for rows in (backtest, other.table("predictions")))
    origin = ours.index.get_level_values("time") - pd.to_timedelta(ours.index.get_level_values("steps_ahead") - 1, "h")
    pd.testing.assert_frame_equal(ours[origin <= cut], theirs[origin <= cut])
    assert not np.allclose(ours[origin > cut], theirs[origin > cut])


def test_predict_and_score_give_the_backtests_forecasts(trained, bikes, backtest):
    rows = backtest[backtest["time"] - pd.to_timedelta(backtest["steps_ahead"] - 1, "h") == local("2024-07-06 07:00")]
    expected = rows[rows["model"] == "pulse"].set_index(KEYS)["mean"]
    asked = trained.predict(bikes.folder / "trained.parquet", as_of="2024-07-06 07:20")
    scored = trained.table(trained.score(as_of="2024-07-06 07:00"))
    assert list(asked) == [*KEYS, *VALUES] and len(asked) == len(scored) == 24 * 12 * 2
    for answer in (asked, scored):
        np.testing.assert_allclose(answer.set_index(KEYS)["mean"][expected.index], expected, rtol=1e-3)
    assert trained.table(trained.score())["time"].min() == local("2024-07-09")


def test_a_region_that_opened_last_week_is_forecast(ask, bikes):
    new = ask(bikes.counts).query("region_id == '011' and measure == 'departures'")
    assert new["mean"].sum() == pytest.approx(bikes.rates.loc["2024-07-09", "011"].sum(), rel=0.2)


def test_a_holiday_has_no_rush_hour(ask, bikes):
    forecast = ask(bikes.counts, as_of="2024-07-04 00:00").query("steps_ahead == 9 and measure == 'departures'")
    assert forecast["mean"].sum() < 0.3 * bikes.rates.loc[local("2024-07-03 08:00")].sum()


def test_rain_that_is_known_ahead_lowers_the_forecast(ask, bikes):
    def total(rain):
        weather = bikes.weather.copy()
        weather.loc[weather["time"] >= local("2024-07-09"), "Rain (mm)"] = rain
        return ask(bikes.counts, weather)

    assert total(3)["mean"].sum() / total(0)["mean"].sum() == pytest.approx(0.4, abs=0.15)
    assert ask(bikes.counts, pd.concat([bikes.weather.assign(**{"Rain (mm)": 9}), bikes.weather])).equals(
        ask(bikes.counts)
    )
    assert "Rain (mm): not given" in total(np.nan).attrs["notes"][0]


def test_little_history_widens_the_intervals_and_too_little_is_refused(ask, bikes):
    def width(since):
        rows = ask(bikes.counts[bikes.counts["time"] >= local(since)])
        return (rows["q90"] - rows["q10"]).sum() / rows["mean"].sum()

    assert width("2024-07-07 20:00") > 1.1 * width("2024-05-01")
    with pytest.raises(MobilityError, match="needs a day of history"):
        width("2024-07-08 12:00")


def test_a_step_that_is_still_filling_is_forecast_and_not_read(ask, bikes):
    counts = bikes.counts[bikes.counts["time"] <= local("2024-07-08 18:00")].copy()
    last = counts["time"] == counts["time"].max()
    counts.loc[last, ["departures", "arrivals"]] //= 20
    filling = ask(counts)
    assert "still filling" in filling.attrs["notes"][0]
    assert filling.equals(ask(counts[~last], as_of="2024-07-08 18:00"))


def test_trips_give_the_forecast_that_their_counts_do(ask, bikes):
    counts = bikes.counts[(bikes.counts["time"] >= local("2024-07-05 08:00")) & (bikes.counts["region_id"] < "004")]
    trips = counts.loc[counts.index.repeat(counts["departures"])]
    started = trips["time"] + pd.to_timedelta(1 + np.arange(len(trips)) * 997 % 3500, "s")
    ends = dict.fromkeys(("origin_zone", "destination_zone"), trips["region_id"])
    trips = pd.DataFrame({"started_at": started, "finished_at": started + pd.Timedelta("90s"), **ends})
    counts = counts.assign(arrivals=counts["departures"])
    expected = ask(counts, as_of="2024-07-08 19:00")
    for sent in (trips, pd.concat([trips, trips[-300:]])):
        pd.testing.assert_frame_equal(ask(sent, as_of="2024-07-08 19:00"), expected)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: rows.drop(columns="arrivals"), "needs trips, or counts with time, region_id, departures, arr"),
        (lambda rows: rows.drop(columns="region_id"), "no column for region_id"),
        (lambda rows: pd.concat([rows, rows[-1:].assign(arrivals=999)]), "different counts for '011'"),
        (lambda rows: rows.assign(region_id=rows["region_id"].astype(int)), "text such as 007"),
        (lambda rows: rows[:0], "has no counts"),
    ],
)
def test_a_bad_request_is_explained(ask, bikes, spoil, message):
    with pytest.raises(MobilityError, match=message):
        ask(spoil(bikes.counts), None)


def test_a_stale_feed_is_refused(ask, bikes):
    with pytest.raises(MobilityError, match="Nothing is known from 2024-07-09 00:00"):
        ask(bikes.counts, as_of="2031-01-01")


def test_a_baseline_does_not_take_the_champions_place(trained):
    config = trained.config.model_dump(mode="json", by_alias=True)
    (usual := mobility.open({**config, "model": "usual"})).train()
    assert usual.outcome()["promotion"] == "lost"
