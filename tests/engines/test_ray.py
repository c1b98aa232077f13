"""When Ray is used, and how a private cluster is closed to others."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from mobility.core.telemetry import ray_daemon_home
from mobility.engines.ray.connection import needs_cluster
from mobility.engines.ray.settings import RaySettings


def test_one_worker_needs_ray_only_where_there_is_a_cluster(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    assert [needs_cluster(RaySettings(workers=count)) for count in (0, 1, 2)] == [False, False, True]
    assert [needs_cluster(RaySettings(workers=count, address="auto")) for count in (0, 1)] == [False, True]
    with monkeypatch.context() as job:
        job.setenv("RAY_ADDRESS", "auto")
        assert needs_cluster(RaySettings())
    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(is_initialized=lambda: True))
    assert needs_cluster(RaySettings())


def test_the_private_home_is_what_stops_rays_cloud_probes(tmp_path, monkeypatch):
    """This leans on Ray's internals. The probe itself is replaced, so no request is made."""
    from ray._common.usage import usage_lib
    from ray.dashboard.modules.usage_stats import usage_stats_head

    assert "~/ray_bootstrap_config.yaml" in Path(usage_stats_head.__file__).read_text()
    probes = []
    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", lambda: probes.append("asked") or "none")
    with ray_daemon_home(tmp_path):
        usage_lib.get_cluster_config_to_report(Path("~/ray_bootstrap_config.yaml").expanduser())
    assert probes == []
    usage_lib.get_cluster_config_to_report(tmp_path / "absent.yaml")
    assert probes == ["asked"]


ASK_OUR_OWN_CLUSTER = """
import json, os, pathlib, mobility
from mobility.core.workspace import Workspace, machine_cache
from mobility.engines.ray.connection import connected
from mobility.engines.ray.settings import RaySettings

with connected(RaySettings(), Workspace(os.getcwd())):
    import grpc, ray

    token = machine_cache() / "ray-home/.ray/auth_token"
    ask = grpc.insecure_channel(ray.get_runtime_context().gcs_address).unary_unary(
        "/ray.rpc.NodeInfoGcsService/GetClusterId"
    )
    seen = {"mode": oct(token.stat().st_mode & 0o777)}
    for name, given in {"none": None, "wrong": "0" * 64, "right": token.read_text()}.items():
        seen[name] = ask.future(b"", 20, given and [("authorization", f"Bearer {given}")]).code().name
pathlib.Path("seen.json").write_text(json.dumps(seen))
"""


@pytest.mark.slow
def test_a_private_cluster_answers_only_to_its_owners_token(watch):
    done = watch("python", "-c", ASK_OUR_OWN_CLUSTER)
    assert (done.code, done.calls, done.left) == (0, "", []), done.output
    seen = json.loads((done.folder / "seen.json").read_text())
    assert seen == {"mode": "0o600", "none": "UNAUTHENTICATED", "wrong": "UNAUTHENTICATED", "right": "OK"}
