"""One Spark session and one small synthetic city for all tests."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

import mobility
from mobility.demo import write_people
from mobility.spark.java import jars
from mobility.spark.session import spark_session
from mobility.spark.settings import SparkSettings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]
_IN_NAMESPACE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "--"]


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    # A zone far from every study area, so that any use of the session's zone shows.
    conf = {
        "spark.sql.session.timeZone": "Pacific/Auckland",
        "spark.sql.shuffle.partitions": 2,
        "spark.driver.extraJavaOptions": "-XX:+UseSerialGC -XX:TieredStopAtLevel=1",
    }
    with spark_session(SparkSettings(conf=conf), tmp_path_factory.mktemp("spark") / "spark.log") as session:
        yield session


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def city(tmp_path_factory):
    """The config of 24 synthetic people over three weeks; their files are in `city.parent / "data"`."""
    return write_people(tmp_path_factory.mktemp("city"), count=24, days=21)


@pytest.fixture(scope="session")
def prepared(spark, city):
    """The city's project with its tables made. Tests that write use `copy_of_prepared`."""
    project = mobility.open(city, "ray.workers=0")
    project.prepare()
    return project


@pytest.fixture(scope="session")
def copy_of_prepared(prepared, city, tmp_path_factory):
    """Opens the city's project, with overrides, in a new workspace that has the tables already."""

    def open_copy(*overrides):
        workspace = tmp_path_factory.mktemp("workspace")
        shutil.copytree(prepared.workspace.tables, workspace / "tables")
        return mobility.open(city, f"workspace={workspace}", "ray.workers=0", *overrides)

    return open_copy


@pytest.fixture(scope="session")
def loopback_only():
    """The start of a command line that runs the rest with no network but loopback, where the system allows."""
    jars()
    works = shutil.which("unshare") and not subprocess.run([*_IN_NAMESPACE, "true"], capture_output=True).returncode
    return _IN_NAMESPACE if works else []


@pytest.fixture(scope="session")
def user_environment():
    """As in a user's shell: without our settings, or the signs of a test that silence MLflow's telemetry."""
    ours = ("RAY_", "MLFLOW_", "SPARK_LOCAL", "PYSPARK", "PYTEST", "CI", "GITHUB_", "DO_NOT_TRACK", "SCARF", "GLOO")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    return {**environment, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
