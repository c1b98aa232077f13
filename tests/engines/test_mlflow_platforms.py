"""Which MLflow a config means, and the registry on Databricks."""

import runpy
from pathlib import Path
from threading import Thread

import pytest

import mobility
from mobility import MobilityError

NAME = "main.city.places"


def uris(city, *overrides):
    registry = mobility.open(city, *overrides)._registry
    return registry.uri, registry.registry_uri


@pytest.mark.parametrize("profile", ["", "://work"])
def test_databricks_means_unity_catalog(city, profile):
    found = uris(city, f"mlflow={{uri: 'databricks{profile}', experiment: /Shared/city, model: {NAME}}}")
    assert found == (f"databricks{profile}", f"databricks-uc{profile}")


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ("{uri: databricks}", "mlflow.experiment to /Users/YOU/.*mlflow.model to CATALOG.SCHEMA.NAME"),
        ("{uri: databricks, registry_uri: databricks}", "has no aliases"),
    ],
)
def test_what_databricks_would_refuse_is_refused_at_once(city, settings, advice):
    with pytest.raises(MobilityError, match=advice):
        uris(city, f"mlflow={settings}")


def test_mlflows_variables_fill_in_what_the_config_leaves_out(city, prepared, monkeypatch, tmp_path):
    runs, models, given = (f"sqlite:///{tmp_path}/{name}.db" for name in ("runs", "models", "given"))
    own = uris(city, workspace := f"workspace={tmp_path}")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", runs)
    assert uris(city) == uris(city, "mlflow.model=other") == (runs, runs)
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", models)
    assert uris(city, f"mlflow.uri={given}") == (given, models)
    assert uris(city, workspace, "mlflow.uri=null") == own
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{prepared.workspace.root}/mlflow.db")
    assert uris(city, workspace) == own


@pytest.fixture
def catalog(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with runpy.run_path(Path(__file__).with_name("unity_catalog.py"))["Catalog"]() as server:
        variables = {"DATABRICKS_HOST": server.url, "DATABRICKS_TOKEN": "test", "MLFLOW_ENABLE_DB_SDK": "false"}
        for name, value in {**variables, "DATABRICKS_CONFIG_FILE": str(tmp_path / "none")}.items():
            monkeypatch.setenv(name, value)
        Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_unity_catalog_registers_compares_lists_and_serves(catalog, copy_of_prepared, capfd):
    project = copy_of_prepared("model=rnn", "model.epochs=1", f"mlflow={{registry_uri: databricks-uc, model: {NAME}}}")
    project.train()
    mobility.open(project.config.model_dump(mode="json"), "model.epochs=4").train()
    assert "Version 2 is the new champion: validation score" in capfd.readouterr().err
    project.promote(1, pin=True)
    catalog.versions["3"] = catalog.versions["2"] | {"version": "3", "status": "PENDING_REGISTRATION"}
    tags = [version.tags.get("holds_user_data") for version in project._registry.versions()]
    assert tags == ["true", "true", None]
    epochs = [project.model(uri).get_raw_model().card.model["epochs"] for uri in (None, f"models:/{NAME}/latest")]
    assert epochs == [1, 4]
