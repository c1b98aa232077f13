"""Runs of the default models that are killed, interrupted, out of disk or on a read-only copy."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest
from mlflow import MlflowClient

import mobility

pytestmark = pytest.mark.slow
TABLES = ("stays", "visits", "users", "predictions")
QUICK = ["model.epochs=3", "ray.workers=1", "ray.checkpoint_every=0s"]
DRAFT, MANIFEST = r"/_manifest\.draft\.json", r"/_manifest\.json"


@pytest.fixture(scope="module")
def finished(copy_of_prepared):
    project = copy_of_prepared(*QUICK)
    project.run()
    return project


@pytest.fixture
def project(finished, city, tmp_path):
    shutil.copytree(finished.workspace.root, tmp_path / "workspace")
    return mobility.open(city, f"workspace={tmp_path / 'workspace'}", *QUICK)


@pytest.fixture
def interrupt(loopback_only, user_environment, tmp_path):
    """Starts `mobility run`, signals it once it has paused at a moment, and checks that nothing outlives it."""

    def run(project, settings, moment, count=1, how=signal.SIGKILL):
        script, output = Path(__file__).with_name("pausing.py"), tmp_path / "output"
        arguments = [moment, str(count), "run", project.config.file, f"workspace={project.workspace.root}", *settings]
        with output.open("w") as file:
            process = psutil.Popen(
                [*loopback_only, sys.executable, script, *arguments],
                env=user_environment,
                stdout=subprocess.PIPE,
                stderr=file,
                start_new_session=True,
            )
        assert b"paused\n" in process.stdout, output.read_text()
        family = process.children(recursive=True)
        (os.killpg if how == signal.SIGINT else os.kill)(process.pid, how)  # a terminal sends Ctrl-C to the group
        assert process.wait(120) != 0
        left = psutil.wait_procs(family, timeout=30)[1]
        assert [member.name() for member in left if member.status() != psutil.STATUS_ZOMBIE] == []
        return family

    return run


@pytest.fixture
def mounted(project, loopback_only, user_environment):
    """Runs a shell script that may mount; $1 is the workspace, $2 an empty folder, and $3 the config."""
    if not loopback_only:
        pytest.skip("mounting needs unshare")
    (spare := project.workspace.root.with_name("spare")).mkdir()

    def run(script):
        shell = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "-"]
        command = [*loopback_only, *shell, project.workspace.root, spare, project.config.file]
        done = subprocess.run(command, env=user_environment, capture_output=True, text=True)
        assert "Traceback" not in done.stderr
        return done

    return run


def assert_whole(project, finished):
    for name in TABLES:
        pd.testing.assert_frame_equal(project.table(name), finished.table(name))
    assert project.model().metadata.model_uuid == finished.model().metadata.model_uuid


def statuses(project):
    runs = MlflowClient(project._registry.uri).search_runs([project._registry.experiment_id()])
    return sorted(run.info.status for run in runs)


@pytest.mark.parametrize("setting", ["spark.engine=embedded", "spark.conf={spark.hadoop.fs.s3a.secret.key: hunter2}"])
def test_ctrl_c_while_preparing_leaves_no_engine_no_secret_and_whole_tables(
    project, finished, interrupt, setting, tmp_path
):
    """`spark.conf` asks for the JVM."""
    assert interrupt(project, [*QUICK, "stays.radius_m=150", setting], DRAFT, how=signal.SIGINT)
    assert_whole(project, finished)
    assert [path for path in tmp_path.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()] == []


def test_ctrl_c_while_training_leaves_the_champion_whole(project, finished, interrupt):
    interrupt(project, [*QUICK, "seed=1"], "epoch 1,", how=signal.SIGINT)
    assert_whole(project, finished)
    assert statuses(project) == ["FAILED", "FINISHED"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_run_that_is_ended_on_ray_leaves_no_process_and_no_running_run(project, finished, interrupt, how):
    endless = [*QUICK, "ray.workers=2", "model.epochs=5000", "model.patience=5000"]
    assert len(interrupt(project, endless, "epoch 2,", how=how)) > 5
    assert_whole(project, finished)
    mobility.open(project.config.model_dump(mode="json"), "model.epochs=1").train()
    assert statuses(project) == sorted(["FINISHED", "FINISHED", "KILLED" if how == signal.SIGKILL else "FAILED"])


def test_a_killed_training_leaves_the_champion_whole_and_carries_on_from_its_checkpoint(
    project, finished, interrupt, capfd
):
    interrupt(project, [*QUICK, "model.epochs=8"], "epoch 6,")
    assert_whole(project, finished)
    mobility.open(project.config.model_dump(mode="json"), "model.epochs=8").run()
    output = capfd.readouterr().err
    assert [epoch for epoch in range(1, 9) if f"epoch {epoch}," in output] == [6, 7, 8]
    assert project.model("latest").metadata.model_uuid != finished.model().metadata.model_uuid
    assert statuses(project) == ["FINISHED", "FINISHED", "KILLED"]


@pytest.mark.parametrize("of", ["prepared", "taxis"])
def test_a_run_that_is_killed_in_each_stage_in_turn_ends_as_an_unbroken_one(request, of, interrupt, tmp_path):
    """Each kill comes when the stage has written its tables or files, and not yet recorded them."""
    config = request.getfixturevalue(of).config.file
    broken, unbroken = (mobility.open(config, f"workspace={tmp_path / name}", *QUICK) for name in ("a", "b"))
    later_stages = [(DRAFT, 2)] * (len(broken.task.stages(broken.config)) - 1)
    training = [("epoch 2,", 1), ("Registering: done", 1), (MANIFEST, 1), (r"/report\.html", 1)]
    for moment, count in [(DRAFT, 1), *later_stages, (MANIFEST, 1), *training]:
        interrupt(broken, QUICK, moment, count)
    assert broken.run()["models"] == unbroken.run()["models"]
    assert broken.tables.names() == unbroken.tables.names()
    for name in unbroken.tables.names():
        ours, theirs = broken.table(name), unbroken.table(name)
        order = [column for column in ours.select_dtypes(exclude="float") if column != "vector"]
        pd.testing.assert_frame_equal(*(rows.sort_values(order, ignore_index=True) for rows in (ours, theirs)))
    assert set(statuses(broken)) == {"FINISHED", "KILLED"}
    assert broken.workspace.report.exists()
    assert broken.model().get_raw_model().card == unbroken.model().get_raw_model().card


@pytest.mark.parametrize("change", ["model.epochs=2", "stays.max_gap=23h"])
def test_a_full_disk_is_reported_plainly_and_loses_nothing(project, finished, mounted, change):
    done = mounted(f"""
        mount -t tmpfs -o size=40m none "$2" && cp -a "$1"/. "$2" || exit 99
        cat /dev/zero > "$2/filler" 2>/dev/null
        mobility run "$3" {" ".join(QUICK)} {change} "workspace=$2"; code=$?
        rm "$2/filler"; cp -a "$2"/. "$1"; exit $code""")
    assert done.returncode == 1
    assert "is full" in done.stderr or "No space left" in done.stderr
    assert_whole(project, finished)
    assert mobility.open(project.config.model_dump(mode="json"), change).run()["test_samples"] > 0


def test_an_export_to_a_full_disk_is_refused_and_keeps_the_earlier_file(mounted):
    done = mounted("""
        mount -t tmpfs -o size=4k none "$2" || exit 99
        for name in a.csv a.parquet a.geojson a.gpkg; do
            echo earlier > "$2/$name"
            mobility export "$3" quality --out "$2/$name" "workspace=$1"
            ls -A "$2"; cat "$2/$name"; rm "$2/$name"
        done""")
    assert done.stderr.count("No space left on device") == 4
    assert done.stdout.split() == [
        "a.csv",
        "earlier",
        "a.parquet",
        "earlier",
        "a.geojson",
        "earlier",
        "a.gpkg",
        "earlier",
    ]


def test_a_read_only_copy_is_read_and_refuses_at_once_what_would_write(project, mounted, tmp_path):
    project.table("stays")[:9].to_csv(tmp_path / "asked.csv")
    done = mounted(f"""
        mount --bind "$1" "$2" && mount -o remount,bind,ro "$2" || exit 99
        mobility predict "$3" {tmp_path}/asked.csv "workspace=$2" || exit 1
        mobility export "$3" visits --out {tmp_path}/visits.csv "workspace=$2" || exit 2
        python -c "import mobility; mobility.open('$3', 'workspace=$2').model()" || exit 3
        mobility run "$3" "workspace=$2"; mobility report "$3" "workspace=$2"; mobility promote "$3" 1 "workspace=$2"
        """)
    assert done.stdout.startswith("user_id,")
    assert len(pd.read_csv(tmp_path / "visits.csv")) == len(project.table("visits"))
    exported, *refusals = done.stderr.splitlines()
    assert "personal data" in exported and ["is read-only" in line for line in refusals] == [True] * 3
