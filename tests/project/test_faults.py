"""Runs that are killed, interrupted or out of disk."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress

import pandas as pd
import psutil
import pytest

import mobility

TABLES = ("stays", "visits", "users", "predictions")
QUICK = ["model=rnn", "model.epochs=2", "ray.workers=0"]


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
    """Starts `mobility run`, signals it and all its processes once `ready` holds, and returns what outlives it."""

    def run(project, settings, ready, how):
        output, workspace = tmp_path / "output", f"workspace={project.workspace.root}"
        command = [*loopback_only, "mobility", "run", project.config.file, workspace, *settings]
        with output.open("w") as file:
            process = psutil.Popen(command, env=user_environment, stderr=file, start_new_session=True)
        while not ready(output.read_text(), process):
            assert process.poll() is None, output.read_text()
            time.sleep(0.02)
        family = process.children(recursive=True)
        if how == signal.SIGINT:
            os.killpg(process.pid, how)  # as a terminal sends Ctrl-C
        else:
            for member in [process, *family]:
                with suppress(psutil.Error):
                    member.kill()
        assert process.wait(60) != 0
        return [left for left in psutil.wait_procs(family, timeout=20)[1] if left.status() != psutil.STATUS_ZOMBIE]

    return run


def assert_whole(project, finished):
    for name in TABLES:
        pd.testing.assert_frame_equal(project.table(name), finished.table(name))
    assert project.model().metadata.model_uuid == finished.model().metadata.model_uuid


def spark_is_working(output, process):
    with suppress(psutil.Error):
        return any("pyspark.daemon" in child.cmdline() for child in process.children(recursive=True))


def test_ctrl_c_while_preparing_leaves_no_jvm_and_whole_tables(project, finished, interrupt):
    assert interrupt(project, [*QUICK, "stays.radius_m=150"], spark_is_working, signal.SIGINT) == []
    assert_whole(project, finished)


def test_ctrl_c_while_training_leaves_no_ray_process(project, finished, interrupt):
    settings = [*QUICK, "ray.workers=1", "model.epochs=500", "model.patience=500"]
    assert interrupt(project, settings, lambda output, _: "epoch 1," in output, signal.SIGINT) == []
    assert_whole(project, finished)


@pytest.mark.parametrize("moment", ["epoch 1,", "Registering ..."])
def test_a_killed_run_leaves_the_champion_whole_and_the_same_command_carries_on(project, finished, interrupt, moment):
    interrupt(project, [*QUICK, "model.epochs=8"], lambda output, _: moment in output, signal.SIGKILL)
    assert_whole(project, finished)
    metrics = mobility.open(project.config.model_dump(mode="json"), "model.epochs=8").run()
    assert metrics["test_samples"] == len(finished.table("predictions")) / 3
    assert project.model().metadata.model_uuid != finished.model().metadata.model_uuid


def test_a_run_that_is_killed_in_every_other_stage_in_turn_ends_as_an_unbroken_one(project, finished, interrupt):
    """Settings that give the same tables make each stage run again, as the first of its process to use Spark."""
    settings = [*QUICK, "stays.max_gap=23h", "places.min_block_m2=9999"]
    commit = project.workspace.tables / "visits/_delta_log/00000000000000000001.json"
    moments = (
        spark_is_working,
        lambda output, _: "Road blocks ..." in output,
        lambda output, _: commit.exists(),  # the first of the stage's four tables
        lambda output, _: "Report ..." in output,
    )
    for ready in moments:
        interrupt(project, settings, ready, signal.SIGKILL)
        for name in TABLES:
            pd.testing.assert_frame_equal(project.table(name), finished.table(name))
        project.model()
    again = mobility.open(project.config.file, f"workspace={project.workspace.root}", *settings)
    assert again.run() == finished.run()
    assert again.workspace.report.stat().st_mtime > commit.stat().st_mtime


@pytest.mark.parametrize("change", ["model.epochs=3", "stays.max_gap=23h"])
def test_a_full_disk_is_reported_plainly_and_loses_nothing(
    project, finished, loopback_only, user_environment, city, change
):
    if not loopback_only:
        pytest.skip("mounting a small file system needs unshare")
    root, small = project.workspace.root, project.workspace.root.with_name("small")
    small.mkdir()
    script = """from=$1 to=$2; shift 2
        mount -t tmpfs -o size=40m none "$to" && cp -a "$from"/. "$to" || exit 99
        cat /dev/zero > "$to/filler" 2>/dev/null
        "$@" "workspace=$to"; code=$?
        rm "$to/filler"; cp -a "$to"/. "$from"; exit $code"""
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "-", root, small]
    run = ["mobility", "run", city, *QUICK, change]
    done = subprocess.run([*command, *run], env=user_environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert "is full" in done.stderr
    assert_whole(project, finished)
    assert mobility.open(project.config.model_dump(mode="json"), change).run()["test_samples"] > 0
