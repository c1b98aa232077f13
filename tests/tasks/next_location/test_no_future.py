"""From raw fixes: nothing after the moment a sample is asked reaches its prediction."""

import pandas as pd
import pytest

import mobility

MODELS = [("model=habit",), ("model=mhsa", "model.epochs=2")]


@pytest.fixture(scope="module")
def moments(city_visits):
    """Each user's first long stay of the test period that has a visit after it."""
    followed = city_visits.duplicated("user_id", keep="last")
    long = city_visits["last_seen_at"] - city_visits["started_at"] > pd.Timedelta("1h")
    return city_visits[followed & long & (city_visits["split"] == "test")].groupby("user_id").head(1)


@pytest.fixture(scope="module")
def other_future(spark, city, moments, tmp_path_factory):
    """The city, but after their moment everyone is somewhere else, three hours later."""
    folder, fixes = (
        tmp_path_factory.mktemp("future"),
        pd.read_parquet(city.parent / "data/synthetic_fixes.parquet"),
    )
    later = fixes["time"] > fixes["user_id"].map(moments.set_index("user_id")["last_seen_at"])
    fixes.loc[later, "time"] += pd.Timedelta("3h")
    fixes.loc[later & (fixes["lat"] != 0), "lat"] += 0.06
    fixes.to_parquet(folder / "fixes.parquet")
    project = mobility.open(city, f"workspace={folder}", f"input.fixes={folder / 'fixes.parquet'}", "split.test=0.2")
    project.prepare()
    return project


@pytest.fixture(scope="module")
def keys(moments):
    assert len(moments) >= 20
    return pd.MultiIndex.from_frame(moments[["user_id", "position"]])


@pytest.mark.parametrize("model", MODELS)
def test_changing_later_fixes_leaves_a_prediction_unchanged(
    model, city_model, prepared, other_future, keys, as_evaluated
):
    before, after = (as_evaluated(city_model(*model), project.tables, keys) for project in (prepared, other_future))
    pd.testing.assert_series_equal(before, after, rtol=1e-5, atol=1e-9)


def test_the_other_future_changes_the_stays_end_and_a_model_that_is_told_the_arrival(
    city_model, prepared, other_future, moments, keys, as_evaluated
):
    changed = other_future.table("visits").set_index(["user_id", "position"]).loc[keys]
    assert (changed["finished_at"].to_numpy() > moments["finished_at"].to_numpy()).all()
    told = city_model("model.arrival_time=true")
    before, after = (as_evaluated(told, project.tables, keys) for project in (prepared, other_future))
    assert (before - after).abs().max() > 0.01


@pytest.mark.parametrize("model", ["habit", "mhsa"])
def test_the_test_periods_rows_change_no_byte_of_the_model(model, engine, city, train_on, tmp_path):
    """Their number and their users change too, which shifts the index of every later user's rows."""
    fixes = pd.read_parquet(city.parent / "data/synthetic_fixes.parquet").query("user_id < 'synthetic-010'")
    later = fixes["time"] >= pd.Timestamp("2024-01-25", tz="UTC")
    moved = fixes[later].assign(lon=lambda rows: rows["lon"] + 0.01, user_id=lambda rows: "a" + rows["user_id"])
    stored = []
    for number, rows in enumerate([fixes, pd.concat([fixes[~later], moved])[::-1]]):
        rows.to_parquet(file := tmp_path / f"{number}.parquet")
        project = mobility.open(
            *(city, f"workspace={tmp_path / str(number)}", f"input.fixes={file}", f"model={model}", "model.epochs=1"),
            *("split.validation_from=2024-01-20", "split.test_from=2024-01-23"),
        )
        project.prepare()
        predictor = train_on(project)
        stored.append((predictor.metrics, {file.name: file.read_bytes() for file in predictor.folder.iterdir()}))
    assert stored[0][0]["test_samples"] != stored[1][0]["test_samples"]
    assert [name for name, content in stored[0][1].items() if content != stored[1][1][name]] == []
