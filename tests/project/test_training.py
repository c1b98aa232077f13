"""The training stage with the default model: what it skips, keeps, retries and logs."""

import shutil
import subprocess
import sys

import pytest
from mlflow import MlflowClient

import mobility
from mobility import MobilityError
from mobility.core import storage

QUICK = ["model.epochs=3", "ray.workers=1", "ray.checkpoint_every=0s"]
OWN_FILES = ("checkpoints/mine.pt", "cache/trained/mine.txt", "cache/trials/mine.json")


def again(project, *overrides):
    return mobility.open(project.config.model_dump(mode="json"), *overrides)


def runs_of(project):
    client = MlflowClient(project._registry.uri)
    return client, client.search_runs([project._registry.experiment_id()])


@pytest.fixture(scope="module")
def finished(copy_of_prepared):
    project = copy_of_prepared(*QUICK)
    for name in OWN_FILES:
        (project.workspace.root / name).parent.mkdir(parents=True, exist_ok=True)
        (project.workspace.root / name).write_text("mine")
    project.metrics = project.run()
    return project


@pytest.fixture
def copy(finished, tmp_path):
    shutil.copytree(finished.workspace.root, tmp_path / "copy")
    return again(finished, f"workspace={tmp_path / 'copy'}")


def test_a_run_with_nothing_to_do_loads_no_engine(finished, city):
    script = "import sys, mobility; mobility.open(*sys.argv[1:]).run(); print(*sys.modules)"
    command = [sys.executable, "-c", script, city, f"workspace={finished.workspace.root}", *QUICK]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Training: up to date" in done.stderr
    assert "Report: up to date" in done.stderr
    assert "models:/synthetic-people@champion" in done.stderr
    heavy = {"torch", "mlflow", "sqlalchemy", "bokeh", "pandas", "numba", "ray", "pyspark"}
    assert heavy & set(done.stdout.split()) == set()


@pytest.mark.parametrize("deleted", ["store", "run"])
def test_a_deleted_store_or_run_is_noticed(copy, deleted):
    client, (first,) = runs_of(copy)
    if deleted == "store":
        (copy.workspace.root / "mlflow.db").unlink()
    else:
        client.delete_run(first.info.run_id)
    again(copy).run()
    (second,) = runs_of(copy)[1]
    assert second.info.run_id != first.info.run_id
    assert second.info.status == "FINISHED"


def test_the_users_own_folders_outlast_training_and_forgetting(copy):
    copy.forget("synthetic-005")
    assert [(copy.workspace.root / name).read_text() for name in OWN_FILES] == ["mine"] * 3


@pytest.mark.parametrize("failures", [1, 0])
def test_after_a_storage_error_training_carries_on_from_its_checkpoint(
    finished, copy_of_prepared, monkeypatch, capfd, failures
):
    """At once if it may try again, and otherwise at the next command."""
    project, copy, kept = copy_of_prepared(*QUICK, f"ray.max_failures={failures}"), storage.copy, []

    def third_fails(source, destination):
        kept.append(destination)
        with storage.reaching(destination):
            if len(kept) == 3:
                raise OSError("Please reduce your request rate")
        copy(source, destination)

    monkeypatch.setattr(storage, "copy", third_fails)
    if not failures:
        with pytest.raises(MobilityError, match="request rate"):
            project.train()
    assert project.train()["models"] == finished.metrics["models"]
    output = capfd.readouterr().err
    assert [output.count(f"epoch {epoch},") for epoch in (1, 2, 3)] == [1, 1, 2]
    assert not storage.exists(project.workspace.checkpoints)


def test_no_value_of_spark_conf_is_stored(copy, capfd):
    conf = "spark.conf={spark.hadoop.fs.s3a.secret.key: hunter2, spark.executorEnv.PIN: hunter3}"
    again(copy, conf, "model.epochs=1").train()
    assert runs_of(copy)[1][0].data.params["spark.conf.spark.executorEnv.PIN"] == "***"
    files = [path for path in copy.workspace.root.rglob("*") if path.is_file()]
    assert [path for path in files if b"hunter" in path.read_bytes()] == []
    assert "hunter" not in "".join(capfd.readouterr())


def test_training_and_the_report_use_and_log_the_settings_that_the_tables_were_prepared_with(
    finished, copy_of_prepared
):
    project = copy_of_prepared(*QUICK, "timezone=Asia/Tokyo", "stays.radius_m=75")
    assert project.train()["models"] == finished.metrics["models"]
    logged = runs_of(project)[1][0].data.params
    assert (logged["timezone"], float(logged["stays.radius_m"])) == ("Atlantic/Azores", 200)
    assert project.model().get_raw_model().card.timezone == "Atlantic/Azores"
    assert "Times are in Atlantic/Azores" in project.report().read_text()


def test_a_gpu_that_is_asked_for_and_absent_is_named(copy, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(MobilityError, match="no GPU"):
        again(copy, "ray.use_gpu=true", "model.epochs=1").train()
