"""The alias when things go wrong, and the workspace's own store."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from mlflow import MlflowClient

import mobility
from mobility import MobilityError
from mobility.core.workspace import Workspace
from mobility.engines.mlflow import champion
from mobility.engines.mlflow.registry import Registry
from mobility.engines.mlflow.settings import MlflowSettings


@pytest.fixture(scope="module")
def two_versions(copy_of_prepared, city):
    """Version 2 is the champion."""
    project = copy_of_prepared("model=rnn", "model.epochs=1")
    project.train()
    mobility.open(project.config.model_dump(mode="json"), "seed=1").train()
    project.promote(2)
    return project


@pytest.fixture
def better(two_versions, tmp_path):
    """A copy whose next training would take the alias."""
    shutil.copytree(two_versions.workspace.root, tmp_path / "copy")
    return mobility.open(two_versions.config.model_dump(mode="json"), f"workspace={tmp_path}/copy", "model.epochs=5")


@pytest.mark.parametrize("damage", ["", "MLmodel", "code", "data/model/card.json", "data/model/arrays.safetensors"])
def test_a_champion_that_no_longer_loads_gives_way(better, damage, capfd):
    lost = better._registry.download(None) / damage
    if damage == "code":  # as if it needed a library that has gone
        model = lost.parent / "MLmodel"
        model.write_text(model.read_text().replace(".served", ".gone"))
    else:
        (shutil.rmtree if lost.is_dir() else type(lost).unlink)(lost)
    with pytest.raises(MobilityError, match="cannot be loaded"):
        better.model()
    mobility.open(better.config.model_dump(mode="json"), "model.epochs=1", "seed=2").train()
    assert "Version 3 is the new champion: version 2 no longer loads" in capfd.readouterr().err
    assert better.model().get_raw_model().card.model["epochs"] == 1


def test_one_failed_download_does_not_unseat_the_champion(better, monkeypatch, capfd):
    download, calls = Registry.download, []

    def fails_once(*arguments):
        calls.append(arguments)
        if len(calls) == 1:
            raise MobilityError("timed out")
        return download(*arguments)

    monkeypatch.setattr(Registry, "download", fails_once)
    better.train()
    assert "Version 3 is the new champion: validation score" in capfd.readouterr().err


@pytest.mark.parametrize("moment", [(champion, "load_served"), (MlflowClient, "set_registered_model_alias")])
def test_a_pin_that_is_set_during_a_run_holds(better, monkeypatch, moment):
    """While the two are scored, and after the run's last look at the pin."""
    original = getattr(*moment)

    def pin_first(*arguments):
        monkeypatch.undo()
        mobility.open(better.config.model_dump(mode="json")).promote(1, pin=True)
        return original(*arguments)

    monkeypatch.setattr(*moment, pin_first)
    better.train()
    assert (better._registry.champion(), better._registry.is_pinned()) == ("1", True)


@pytest.mark.parametrize("name", ["my run (2)", "é;x'y&z=1"])
def test_mlflow_keeps_its_store_and_models_inside_an_oddly_named_workspace(two_versions, tmp_path, name):
    registry = Registry("odd", MlflowSettings(), Workspace(str(tmp_path / name)))
    folder = two_versions._registry.download(None) / "data/model"
    with registry.run("run", {}, {}) as run_id:
        registry.set_champion(registry.register(run_id, folder, two_versions.task.predictor(folder), {}))
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert MlflowClient(registry.uri).get_run(run_id).info.status == "FINISHED"
    assert registry.load().get_raw_model().card.model["name"] == "rnn"


def test_a_store_whose_creation_was_cut_short_is_made_again(tmp_path):
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as connection:
        connection.executescript("CREATE TABLE experiments (name); CREATE TABLE _alembic_tmp_runs (name)")
    assert Registry("model", MlflowSettings(), Workspace(str(tmp_path))).experiment_id() == "1"


KILLED_WHILE_MIGRATING = """
import os, sys, mobility, sqlalchemy

@sqlalchemy.event.listens_for(sqlalchemy.Engine, "after_cursor_execute")
def die(connection, cursor, statement, *_):
    if "CREATE TABLE _alembic_tmp" in statement:
        os.kill(os.getpid(), 9)

mobility.open(sys.argv[1], f"workspace={sys.argv[2]}")._registry.experiment_id()
"""


@pytest.mark.slow
def test_a_kill_while_the_store_is_first_made_leaves_nothing_in_the_way(city, tmp_path, monkeypatch):
    monkeypatch.setenv("MOBILITY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_MIGRATING, city, tmp_path / "a"]).returncode == -9
    assert mobility.open(city, f"workspace={tmp_path / 'a'}")._registry.experiment_id() == "1"


def test_latest_is_looked_up_in_the_projects_own_registry(two_versions):
    name, registry = two_versions.config.name, two_versions._registry
    assert registry.download(f"models:/{name}/latest") == registry.download(f"models:/{name}/2")
    with pytest.raises(MobilityError, match="no such version"):
        registry.download("models:/another/latest")
