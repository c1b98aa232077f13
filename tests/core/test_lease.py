"""One writer to a workspace that machines share. tests/clusters has the same on S3."""

import subprocess
import sys
from pathlib import Path

import pytest

from mobility import MobilityError
from mobility.core import conditional, lease, storage
from mobility.core.manifest import Manifest
from mobility.core.tables import Tables
from mobility.core.workspace import Workspace
from mobility.sources.files import File

HOLD = """
import sys
from mobility.core import lease, workspace
lease.RENEW_EVERY_S = 0.05
with workspace.Workspace(sys.argv[1]).locked():
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    """The lease as another machine asks for it, on a mount whose file locks do not reach it."""
    monkeypatch.setattr(lease, "RENEW_EVERY_S", 0.05)
    monkeypatch.setattr(lease, "EXPIRES_AFTER_S", 0.2)
    return lease.Lease(f"{tmp_path}/.mobility/lease.json", f"{tmp_path}/tables/_manifest.json", "another machine")


@pytest.fixture
def holder(tmp_path):
    with subprocess.Popen([sys.executable, "-c", HOLD, tmp_path], stdin=-1, stdout=-1) as process:
        assert process.stdout.readline()
        yield process


def test_a_second_machine_is_refused_until_the_first_has_ended(holder, elsewhere, monkeypatch):
    monkeypatch.setattr(lease, "EXPIRES_AFTER_S", 600)
    with pytest.raises(MobilityError, match=rf"Another run \(process {holder.pid} on"), elsewhere.held():
        pass
    holder.communicate()
    with elsewhere.held():
        assert elsewhere.is_ours()


def test_a_killed_runs_lease_expires(holder, elsewhere):
    holder.kill()
    holder.wait()
    with elsewhere.held():
        assert elsewhere.is_ours()


def test_the_same_machine_need_not_wait_for_that(holder, tmp_path, monkeypatch):
    holder.kill()
    holder.wait()
    monkeypatch.setattr(lease.Lease, "_once_given_up", lambda *_: pytest.fail("it waited"))
    with Workspace(str(tmp_path)).locked():
        pass
    assert not (tmp_path / ".mobility/lease.json").exists()


def test_a_run_that_was_taken_over_writes_and_deletes_nothing_more(tmp_path):
    workspace, theirs = Workspace(str(tmp_path)), tmp_path / ".mobility/lease.json"
    with workspace.locked():
        Manifest(state="first").save(workspace.tables)
        theirs.write_text('{"id": "another"}')
        Path(workspace.scratch, "theirs").touch()
        for write in (Tables.at(workspace.tables).before_writing, lambda: Manifest().save(workspace.tables)):
            with pytest.raises(MobilityError, match="taken over"):
                write()
    assert Manifest.load(workspace.tables).state == "first"
    assert theirs.exists() and Path(workspace.scratch, "theirs").exists()


@pytest.mark.parametrize("exists", [False, True])
def test_a_manifest_that_changed_meanwhile_is_not_overwritten(tmp_path, exists):
    workspace = Workspace(str(tmp_path))
    with workspace.locked():
        if exists:
            Manifest(state="ours").save(workspace.tables)
        location = str(workspace.tables / "_manifest.json")
        conditional.replace(location, conditional.read(location), Manifest(state="theirs").model_dump_json().encode())
        with pytest.raises(MobilityError, match="Something else has changed"):
            Manifest(state="ours again").save(workspace.tables)
    assert Manifest.load(workspace.tables).state == "theirs"


@pytest.mark.parametrize(
    ("uri", "path_in_arrow"),
    [
        ("gs://bucket/city/a.csv", "bucket/city/a.csv"),
        ("abfss://box@account.dfs.core.windows.net/city/a.csv", "box/city/a.csv"),
        ("hdfs://names:8020/city/a.csv", "/city/a.csv"),
    ],
)
def test_other_stores_hold_no_workspace_and_their_files_keep_their_uris(uri, path_in_arrow):
    with pytest.raises(MobilityError, match=f"cannot be on {uri.partition(':')[0]}://"):
        Workspace(uri)
    assert File(None, path_in_arrow, "a.csv", 0, 0, ".csv", store=storage.store_of(uri)).uri == uri
