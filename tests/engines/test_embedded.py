"""The embedded engine: who can reach it, its memory, and what it leaves behind."""

import os
import socket
import stat
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from mobility import MobilityError
from mobility.core.workspace import Workspace
from mobility.engines.spark import embedded
from mobility.engines.spark.embedded import Server
from mobility.engines.spark.engine import open_engine
from mobility.engines.spark.settings import SparkSettings

START = """
import sys, mobility
from mobility.core.workspace import Workspace
from mobility.engines.spark.embedded import Server
from mobility.engines.spark.engine import open_engine
from mobility.engines.spark.settings import SparkSettings
workspace = Workspace(sys.argv[1])
with workspace.locked(), open_engine(SparkSettings(engine="embedded", memory="200m"), workspace) as engine:
"""


def script(body, folder, environment, **options):
    text = START + "".join(f"    {line}\n" for line in body)
    return subprocess.Popen([sys.executable, "-c", text, folder], env=environment, text=True, **options)


def test_its_port_is_in_a_network_of_its_own_and_its_socket_in_a_private_folder(spark, loopback_only):
    if not loopback_only:
        pytest.skip("this system allows no network namespace")
    spark.range(1).count()
    process = Path(f"/proc/{Server.running.process.pid}")
    assert (process / "ns/net").readlink() != Path("/proc/self/ns/net").readlink()
    sockets = [line.split() for line in (process / "net/tcp").read_text().splitlines()[1:]]
    (port,) = (int(fields[1].split(":")[1], 16) for fields in sockets if fields[3] == "0A")
    with socket.create_server(("127.0.0.1", port)):  # so nothing listens there in this network
        pass
    assert stat.S_IMODE(Server.running.address.parent.stat().st_mode) == 0o700


@pytest.fixture
def without_namespaces(monkeypatch, tmp_path):
    """As on macOS. Takes the owners of the machine's processes, and gives the engine that is then chosen."""
    monkeypatch.setattr(Server, "running", None)
    monkeypatch.setattr(embedded, "sys", SimpleNamespace(platform="darwin", path=sys.path, executable=sys.executable))
    monkeypatch.setattr("mobility.engines.spark.engine._is_meant_for_jvm", lambda settings: False)

    def is_embedded(owners, engine):
        processes = [SimpleNamespace(info={"uids": SimpleNamespace(real=owner)}) for owner in owners]
        monkeypatch.setattr(psutil, "process_iter", lambda names: processes)
        with (
            (workspace := Workspace(str(tmp_path))).locked(),
            open_engine(SparkSettings(engine=engine), workspace) as e,
        ):
            return e.is_embedded

    return is_embedded


def test_without_a_namespace_it_runs_only_where_no_other_person_does(without_namespaces, capsys):
    assert without_namespaces([0, 33, 65534, os.getuid()], "auto")
    assert not without_namespaces([0, os.getuid() + 1234], "auto")
    assert "other people use this machine" in capsys.readouterr().err
    with pytest.raises(MobilityError, match=r"other people.*spark\.engine: jvm"):
        without_namespaces([0, os.getuid() + 1234], "embedded")


@pytest.mark.parametrize("settings", [{"master": "local[1]"}, {"conf": {"spark.app.name": "x"}}, {"engine": "jvm"}])
def test_settings_for_the_jvm_choose_it(settings, tmp_path):
    with open_engine(SparkSettings(**settings), Workspace(str(tmp_path))) as engine:
        assert not engine.is_embedded


@pytest.mark.slow
def test_a_sort_several_times_its_memory_spills_to_disk(tmp_path, user_environment):
    body = [
        "columns = ['xxhash64(id) AS a', *(f'CAST({n} AS BIGINT) * (id % 2) AS c{n}' for n in range(11))]",
        "rows = engine.spark.range(0, 8_000_000, 1, 2).selectExpr(*columns)",
        "print(engine.saved(rows.sortWithinPartitions('a')).count())",
        "print(open(f'/proc/{Server.running.process.pid}/status').read().split('VmHWM:')[1].split()[0])",
    ]
    count, peak_kb = script(body, tmp_path, user_environment, stdout=subprocess.PIPE).communicate()[0].split()
    assert int(count) == 8_000_000
    assert int(peak_kb) * 1000 < 8_000_000 * 96


@pytest.mark.slow
def test_a_kill_ends_the_server_and_the_next_command_removes_its_private_scratch(tmp_path, user_environment):
    body = ["engine.saved(engine.spark.range(9))", "print(Server.running.process.pid, flush=True)", "input()"]
    with script(body, tmp_path, user_environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        server = psutil.Process(int(process.stdout.readline()))
        process.kill()
    psutil.wait_procs([server], timeout=10)
    assert not server.is_running() or server.status() == psutil.STATUS_ZOMBIE
    workspace = Workspace(str(tmp_path))
    assert list(workspace.local_scratch.rglob("*.parquet"))
    assert stat.S_IMODE(workspace.local_scratch.stat().st_mode) == 0o700
    with workspace.locked():
        assert not list(workspace.local_scratch.iterdir())


@pytest.mark.slow
def test_a_server_that_dies_is_reported_at_once(tmp_path, user_environment):
    body = ["engine.spark.range(1).count()", "Server.running.process.kill()", "engine.spark.range(2).collect()"]
    errors = script(body, tmp_path, user_environment, stderr=subprocess.PIPE).communicate(timeout=60)[1]
    assert "MobilityError: The embedded engine ended" in errors
