import io
import json
from pathlib import Path

import pandas as pd
import pytest
from mlflow import MlflowClient
from mlflow.pyfunc import scoring_server

import mobility
from mobility import MobilityError
from mobility.core.telemetry import without_credentials
from mobility.export.files import to_csv

SMALL = ["model=remvl", "model.width=32", "model.feed_forward=32"]


def client_of(project):
    return MlflowClient(*[f"sqlite:///{project.workspace.root}/mlflow.db"] * 2)


def champion(project):
    return int(client_of(project).get_model_version_by_alias(project.config.name, "champion").version)


@pytest.fixture(scope="module")
def trained(copy_of_prepared):
    project = copy_of_prepared(*SMALL, "model.epochs=12")
    project.metrics = project.train()
    return project


@pytest.fixture(scope="module")
def model(trained):
    return trained.model()


@pytest.fixture(scope="module")
def visits(trained):
    stays = trained.table("stays").query("user_id == 'synthetic-000'")
    return stays[["user_id", "started_at", "finished_at", "lon", "lat"]][:10]


def test_remvl_learns_the_citys_habits(trained):
    assert trained.metrics["validation"]["remvl"]["acc@1"] > 0.4
    assert json.loads(trained.workspace.metrics.read_text()) == trained.metrics


def test_mlflow_has_the_config_table_versions_curves_and_metrics(trained):
    client = client_of(trained)
    run = client.get_run(client.get_model_version(trained.config.name, "1").run_id)
    assert run.info.status == "FINISHED"
    assert {
        "model.width": "32",
        "stays.max_gap": "1d",
        "table_versions.visits": "0",
    }.items() <= run.data.params.items()
    assert run.data.metrics["test.markov.acc_at_1"] == trained.metrics["models"]["markov"]["acc@1"]
    curve = client.get_metric_history(run.info.run_id, "validation_mrr")
    assert max(point.value for point in curve) == trained.metrics["validation"]["remvl"]["mrr"]


def test_a_model_of_this_release_runs_on_the_installed_package(model):
    """tests/formats shows that any other runs on its own copy."""
    assert type(model.get_raw_model()).__module__ == "mobility.tasks.next_location.predictor"


def test_the_artifact_has_no_pickle_and_requires_only_pinned_libraries(trained):
    folder = Path(client_of(trained).get_model_version(trained.config.name, "1").source.removeprefix("file://"))
    requirements = (folder / "requirements.txt").read_text().split()
    assert all("==" in line and not line.startswith(("mobility", "pyspark", "ray", "infomap")) for line in requirements)
    assert any(line.startswith("torch==") for line in requirements)
    assert not [path for path in folder.rglob("*") if path.suffix in (".pkl", ".pt", ".pth")]
    assert "synthetic" in (folder / "input_example.json").read_text()


def test_the_answer_does_not_depend_on_order_spelling_or_other_users(model, visits):
    answer = model.predict(visits)
    assert answer.columns.tolist() == ["user_id", "rank", "place_id", "lon", "lat", "probability"]
    assert answer["rank"].tolist() == [1, 2, 3, 4, 5]
    assert answer["probability"].is_monotonic_decreasing
    local = {
        name: visits[name].dt.tz_convert("Atlantic/Azores").dt.strftime("%Y-%m-%d %H:%M:%S")
        for name in ("started_at", "finished_at")
    }
    mixed = pd.concat([visits.assign(**local)[::-1], visits.assign(**local, user_id="zed", lon=10)])
    pd.testing.assert_frame_equal(model.predict(mixed.rename(columns=str.upper))[:5], answer, atol=1e-5)
    assert len(model.predict(visits, params={"top": 2})) == 2


def test_as_of_hides_what_came_later(model, visits):
    as_of = visits["started_at"].iloc[6] + pd.Timedelta("1h")
    pd.testing.assert_frame_equal(
        model.predict(visits.assign(as_of=as_of)), model.predict(visits[:7].assign(as_of=as_of))
    )


@pytest.mark.parametrize("door", ["frame", "json", "parquet"])
def test_ids_that_look_like_numbers_stay_as_they_are_spelled(model, visits, door):
    rows = pd.concat(visits.assign(user_id=user) for user in ("007", "07", "7"))
    if door == "frame":
        answer = model.predict(rows)
    else:
        records = rows.to_json(orient="records", date_format="iso")
        body = rows.to_parquet() if door == "parquet" else f'{{"dataframe_records": {records}}}'
        kind = {"parquet": scoring_server.CONTENT_TYPE_PARQUET, "json": "application/json"}[door]
        reply = scoring_server.invocations(body, kind, model, model.metadata.get_input_schema())
        answer = pd.DataFrame(json.loads(reply.response)["predictions"])
    assert answer["user_id"].unique().tolist() == ["007", "07", "7"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lat": 400}, "Row 0 .* impossible position"),
        ({"started_at": "soon"}, "unreadable time"),
        ({"as_of": "2001-01-01"}, "before their first visit"),
    ],
)
def test_a_bad_request_gets_a_clear_error(model, visits, change, message):
    with pytest.raises(MobilityError, match=message):
        model.predict(visits.assign(**change))


def test_the_alias_moves_only_to_a_model_that_is_fairly_shown_to_be_as_good(copy_of_prepared, city, capfd):
    first = copy_of_prepared()

    def run(*overrides):
        mobility.open(city, f"workspace={first.workspace.root}", "ray.workers=0", *SMALL, *overrides).run()
        return champion(first)

    assert run("model.epochs=1") == 1
    assert run("model.epochs=6") == 2
    assert run("model.epochs=2") == 2
    assert run("model.epochs=1", "split.validation=0.3") == 2
    assert "may have trained on the new validation rows" in capfd.readouterr().err
    assert run("model.epochs=1", "places.method=grid") == 2
    assert f"mobility promote {city} 5" in capfd.readouterr().err
    first.promote(5)
    assert champion(first) == 5
    with pytest.raises(MobilityError, match="no version 9"):
        first.promote(9)


def test_two_runs_cannot_share_a_workspace(copy_of_prepared, city):
    project = copy_of_prepared()
    with project.workspace.locked(), pytest.raises(MobilityError, match="Another run"):
        mobility.open(city, f"workspace={project.workspace.root}").prepare()


def test_text_stays_text_in_a_spreadsheet():
    text = to_csv(pd.DataFrame({"user_id": ["=1+1", "@a", "-5", "007"], "lon": -1.5}))
    assert pd.read_csv(io.StringIO(text), dtype=str)["user_id"].tolist() == ["'=1+1", "'@a", "-5", "007"]


def test_credentials_in_uris_are_blanked():
    text = '{"uri": "postgresql://me:p@ss@db/x", "fixes": "s3://b/k?secret_key=abc", "n": 1}'
    assert without_credentials(text) == '{"uri": "postgresql://***@db/x", "fixes": "s3://b/k?***", "n": 1}'
