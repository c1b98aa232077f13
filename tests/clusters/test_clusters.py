"""spark-submit, a Ray job and an MLflow server, on S3, with the package installed from its wheel."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from mobility.core.workspace import machine_cache
from mobility.engines.spark.jars import S3A, apache_build, jars
from mobility.engines.spark.java import install_from_conda_forge

ROOT = Path(__file__).parents[2]
pytestmark = [pytest.mark.cluster, pytest.mark.slow]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("clusters")


@pytest.fixture(scope="module")
def weed(loopback_only):
    if not loopback_only:
        pytest.skip("`ray start` and S3 clients call out, so this needs a network namespace (unshare and ip)")
    return install_from_conda_forge("seaweedfs 4.18.*", machine_cache() / "seaweedfs") / "bin" / "weed"


@pytest.fixture(scope="module")
def seen(folder, city, weed, installed, loopback_only, user_environment):
    jars(apache_build(), [S3A])
    for name in ("jobs", "ray_train"):
        shutil.copytree(ROOT / name, folder / name)
    command = [*loopback_only, sys.executable, Path(__file__).with_name("scenario.py"), city, weed]
    environment = {**user_environment, "PYTHONPATH": str(installed), "PYTHONUNBUFFERED": "1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    results = json.loads((folder / "seen.json").read_text())
    failed = [step["output"][-2500:] for step in results.values() if isinstance(step, dict) and step.get("code")]
    if done.returncode:
        pytest.fail("\n".join([*failed, done.stderr[-3000:]]), pytrace=False)
    return results


def test_the_package_ran_from_outside_the_checkout(seen, installed):
    assert Path(seen["package"]).is_relative_to(installed)


def test_two_spark_workers_prepare_the_local_tables_without_torch_or_ray(seen, folder, prepared):
    assert seen["prepare"]["code"] == 0
    assert seen["executors"] == [2, 2]  # each took part in preparing and in scoring
    assert "Registering app prepare" in (folder / "master.log").read_text()
    pd.testing.assert_frame_equal(pd.read_parquet(folder / "visits.parquet"), prepared.table("visits"))


def test_a_job_that_fails_exits_non_zero(seen):
    assert seen["failing"]["code"] != 0
    assert "s3://mobility/nothing does not exist" in seen["failing"]["output"]


def test_a_server_that_is_down_is_reported_before_any_work(seen):
    assert seen["no-server"]["code"] == 1
    assert re.fullmatch(r"Error: MLflow at http://127.0.0.1:5000 does not answer.*\n", seen["no-server"]["output"])


def test_a_killed_worker_resumes_from_its_checkpoint_and_reaches_one_workers_accuracy(seen, copy_of_prepared):
    assert (seen["ray-job"]["code"], seen["workers_per_node"]) == (0, [1, 1])
    epochs = [int(epoch) for epoch in re.findall(r"epoch (\d+),", seen["ray-job"]["output"])]
    assert (epochs.count(1), sorted(set(epochs))) == (1, list(range(1, 13)))
    alone = copy_of_prepared("model={name: rnn, epochs: 12, patience: 12}").train()
    assert seen["metrics"]["test_samples"] == alone["test_samples"]
    assert seen["metrics"]["models"]["rnn"]["mrr"] == pytest.approx(alone["models"]["rnn"]["mrr"], abs=0.05)


def test_one_worker_in_a_ray_job_reports_its_error_plainly(seen):
    assert seen["diverging"]["code"] != 0
    assert re.search("^Error: The loss of rnn is not a number", seen["diverging"]["output"], re.MULTILINE)


def test_the_scoring_job_writes_what_the_model_predicts(seen, folder):
    assert seen["score"]["code"] == 0
    scored, expected = (pd.read_parquet(folder / f"{name}.parquet") for name in ("next_places", "expected"))
    pd.testing.assert_frame_equal(scored.drop(columns=["model_version", "scored_at"]), expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["text/csv", "application/json"])
def test_the_model_server_answers_as_python_does(seen, kind):
    answer = pd.DataFrame(seen["served"][kind])
    pd.testing.assert_frame_equal(answer, pd.DataFrame(seen["served"]["python"]), atol=1e-5)
    assert answer["user_id"].unique().tolist() == ["007", "07", "a7"]


def test_machines_share_a_workspace_on_s3_with_a_profile_and_a_database(
    city, weed, loopback_only, user_environment, tmp_path
):
    command = [*loopback_only, sys.executable, Path(__file__).with_name("sharing_s3.py"), city, weed]
    done = subprocess.run(command, cwd=tmp_path, env=user_environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]


def test_no_output_holds_the_secret_key(seen):
    assert "not-a-real-secret" not in json.dumps(seen)
