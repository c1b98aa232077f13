"""One engine and one small synthetic city for all tests."""

import ipaddress
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import settings

import mobility
from mobility.cli.demo import write_people, write_trips
from mobility.core.workspace import Workspace
from mobility.engines.spark.engine import open_engine
from mobility.engines.spark.settings import SparkSettings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]
_IN_NAMESPACE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "--"]


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    """The embedded engine, which every project of this process then shares. tests/engines has the JVM's tests."""
    workspace = Workspace(str(tmp_path_factory.mktemp("engine")))
    with workspace.locked(), open_engine(SparkSettings(engine="embedded"), workspace) as engine:
        # A zone far from every study area, so that any use of the session's zone shows.
        engine.spark.conf.set("spark.sql.session.timeZone", "Pacific/Auckland")
        yield engine


@pytest.fixture(scope="session")
def spark(engine):
    return engine.spark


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
def taxis(spark, tmp_path_factory):
    """Fewer regions than the city has cells, so that some trips end elsewhere."""
    config = write_trips(tmp_path_factory.mktemp("taxis"), days=21)
    project = mobility.open(config, "regions.count=250", "ray.workers=0")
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
    works = shutil.which("unshare") and not subprocess.run([*_IN_NAMESPACE, "true"], capture_output=True).returncode
    return _IN_NAMESPACE if works else []


@pytest.fixture(scope="session")
def user_environment():
    """As in a user's shell: without our settings, or the signs of a test that silence MLflow's telemetry."""
    ours = (
        "RAY_",
        "MLFLOW_",
        "SPARK_LOCAL",
        "SPARK_CONNECT",
        "PYSPARK",
        "PYTEST",
        "CI",
        "GITHUB_",
        "DO_NOT_TRACK",
        "SCARF",
        "GLOO",
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    return {**environment, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """A folder for PYTHONPATH, into which the package was installed from its wheel."""
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    shutil.copytree(ROOT / "mobility", source / "mobility", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True, capture_output=True)
    return site


def listeners(process):
    """Read from the process's own network namespace, which psutil does not enter."""
    sockets = {link.readlink().name for link in Path(f"/proc/{process.pid}/fd").iterdir()}
    for table in ("tcp", "tcp6"):
        for line in Path(f"/proc/{process.pid}/net/{table}").read_text().splitlines()[1:]:
            fields = line.split()
            if fields[3] == "0A" and f"socket:[{fields[9]}]" in sockets:
                raw = bytes.fromhex(fields[1].split(":")[0])
                address = ipaddress.ip_address(b"".join(raw[i : i + 4][::-1] for i in range(0, len(raw), 4)))
                yield process.name(), getattr(address, "ipv4_mapped", None) or address


@pytest.fixture(scope="session")
def watch(loopback_only, user_environment, tmp_path_factory):
    """Runs a command to its end, and notes whom it called, where it listened and what it left running."""

    def run(*command, site=None, **variables):
        folder = tmp_path_factory.mktemp("watch")
        shutil.copy(ROOT / "tests" / "watchdog.py", folder / "sitecustomize.py")
        (folder / "calls").touch()
        environment = {
            **user_environment,
            "PYTHONPATH": os.pathsep.join(map(str, filter(None, [folder, site]))),
            "WATCHDOG_LOG": str(folder / "calls"),
            **variables,
        }
        listening, children = set(), set()
        with (folder / "output").open("w") as output:
            process = psutil.Popen(
                [*loopback_only, *map(str, command)],
                env=environment,
                cwd=folder,
                stdout=output,
                stderr=output,
            )
            while process.poll() is None:
                with suppress(psutil.Error):
                    children.update(process.children(recursive=True))
                for child in [process, *children]:
                    with suppress(psutil.Error, OSError):
                        listening.update(listeners(child))
                time.sleep(0.5)
        _, left = psutil.wait_procs(children, timeout=10)
        return SimpleNamespace(
            folder=folder,
            code=process.returncode,
            output=(folder / "output").read_text(),
            calls=(folder / "calls").read_text(),
            listening=listening,
            left=[child for child in left if child.status() != psutil.STATUS_ZOMBIE],
        )

    return run
