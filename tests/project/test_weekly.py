"""Running it every week: rolling splits, pinning, batch scoring and forgetting."""

import shutil
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

import mobility
from mobility import MobilityError

QUICK = ["model=rnn", "model.epochs=2"]
GONE = "synthetic-005"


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


def mentions(folder, text):
    """The files that hold the text, as they are or once Parquet's compression is undone."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return [
        path
        for path in files
        if text.encode() in path.read_bytes()
        or (path.suffix == ".parquet" and text in repr(pq.read_table(path).to_pydict()))
    ]


def test_a_forgotten_person_is_nowhere_but_in_the_listed_model_versions(copy_of_prepared, monkeypatch):
    monkeypatch.setattr("mobility.tasks.next_location.report._EXAMPLES", 6)
    project = copy_of_prepared(*QUICK)
    project.run()
    project.score()
    root, others = project.workspace.root, project.table("stays").query("user_id != @GONE")
    visits = project.table("visits")
    private = set(visits.query("user_id == @GONE")["place_id"]) - set(visits.query("user_id != @GONE")["place_id"])
    assert private
    assert {"stays", "predictions", "next_places"} <= {part for path in mentions(root, GONE) for part in path.parts}
    assert [path.name for path in mentions(root, GONE)].count("report.html") == 2

    assert project.forget(GONE) == ["1"]
    assert [path.name for path in mentions(root, GONE)] == ["texts.json"]
    assert not private & set(project.table("places")["place_id"])
    assert DeltaTable(project.tables.path("predictions")).count() > 0
    pd.testing.assert_frame_equal(project.table("stays"), others.reset_index(drop=True))

    project.run()
    assert [path.name for path in mentions(root, GONE)] == ["texts.json"]
    assert "forgotten" in set(project.table("quality")["reason"])
