"""Running it every week: rolling splits, pinning and batch scoring."""

import shutil

import pandas as pd
import pytest

import mobility
from mobility import MobilityError

QUICK = ["model=rnn", "model.epochs=2"]


def again(project, *overrides):
    return mobility.open(project.config.model_dump(mode="json"), *overrides)


def champion(project):
    return project.model().metadata.model_uuid


@pytest.fixture(scope="module")
def rolling(copy_of_prepared):
    project = copy_of_prepared(*QUICK, "split.train_days=10", "split.validation_days=3")
    project.metrics = project.run()
    return project


def test_a_rolling_split_trains_on_recent_days_and_has_no_test_period(rolling):
    ends = rolling.table("visits").groupby("split")["finished_at"].agg(["min", "max"])
    days_back = (ends["max"].max() - ends) / pd.Timedelta("1D")
    assert set(ends.index) == {"history", "train", "validation"}
    assert days_back.loc["validation", "min"] < 3 <= days_back.loc["train", "max"]
    assert 12.5 < days_back.loc["train", "min"] < 13 <= days_back.loc["history", "max"]
    assert (rolling.metrics["test_samples"], rolling.metrics["models"]) == (0, {})
    assert rolling.metrics["validation"]["rnn"]["mrr"] > 0.3


def test_a_pinned_champion_outlasts_a_better_model_until_the_next_promotion(rolling):
    first = champion(rolling)
    rolling.promote(1, pin=True)
    again(rolling, "model.epochs=6").train()
    assert champion(rolling) == first
    rolling.promote(1)
    again(rolling, "model.epochs=7").train()
    assert champion(rolling) != first
    rolling.promote(1)
    assert champion(rolling) == first


def test_batch_scoring_gives_what_the_served_model_does(rolling):
    uri = f"models:/{rolling.config.name}/1"
    scored = rolling.table(rolling.score(uri, top=3)).drop(columns="scored_at")
    assert set(scored.pop("model_version")) == {"1"}
    pd.testing.assert_frame_equal(scored, rolling.model(uri).predict(rolling.table("stays"), {"top": 3}), atol=1e-5)
    with pytest.raises(MobilityError, match="cannot be loaded"):
        rolling.score(f"models:/{rolling.config.name}/99")


def test_batch_scoring_gives_the_expected_trips_of_given_hours(taxis, tmp_path):
    shutil.copytree(taxis.workspace.tables, tmp_path / "tables")
    project, hours = (
        again(taxis, f"workspace={tmp_path}", "model=counts"),
        ["2024-03-04 08:00", "2024-03-04 08:30", "2024-03-09 01:00"],
    )
    project.train()
    expected = project.model().get_raw_model().expected_trips(hours).groupby("hour")["trips"].sum()
    assert project.table(project.score(hours=hours)).groupby("hour")["trips"].sum().tolist() == pytest.approx(
        expected.tolist()
    )
    with pytest.raises(MobilityError, match="--hour"):
        project.score()
