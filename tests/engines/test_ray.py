"""When Ray is used, and how a private cluster is closed to others."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from mobility.core.telemetry import ray_daemon_home
from mobility.engines.ray.connection import needs_cluster
from mobility.engines.ray.placement import cpus_each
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


@pytest.mark.parametrize(
    ("nodes", "workers", "use_gpu", "cpus"),
    [
        ([(8, 0), (8, 0)], 3, False, 4),
        ([(8, 0), (8, 0)], 2, False, 8),
        ([(0, 0), (16, 0), (2, 0)], 2, False, 8),
        ([(64, 0), (8, 2)], 2, True, 4),
        ([(0, 0)], 2, False, 1),  # a head node, whose workers are yet to come
    ],
)
def test_workers_ask_for_no_more_cores_than_let_all_of_them_fit(nodes, workers, use_gpu, cpus):
    assert cpus_each([{"CPU": cores, "GPU": gpus} for cores, gpus in nodes], workers, use_gpu) == cpus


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

    from mobility.engines.ray.placement import takes_gpus, wait_for_room

    seen["gpus"] = [ray.cluster_resources()["GPU"], takes_gpus(RaySettings(), 2, is_private=True)]
    try:
        wait_for_room(RaySettings(wait_for_nodes="1s"), 2, {"CPU": os.cpu_count(), "GPU": False})
    except mobility.MobilityError as error:
        seen["too many"] = str(error)
pathlib.Path("seen.json").write_text(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def private(watch):
    """Ray lists two GPUs that torch cannot use, as it does Apple's."""
    variables = {"RAY_OVERRIDE_RESOURCES": '{"GPU": 2}', "CUDA_VISIBLE_DEVICES": "98,99"}
    done = watch("python", "-c", ASK_OUR_OWN_CLUSTER, **variables)
    assert (done.code, done.calls, done.left) == (0, "", []), done.output
    return json.loads((done.folder / "seen.json").read_text()) | {"output": done.output}


@pytest.mark.slow
def test_a_private_cluster_answers_only_to_its_owners_token(private):
    expected = {"mode": "0o600", "none": "UNAUTHENTICATED", "wrong": "UNAUTHENTICATED", "right": "OK"}
    assert {key: private[key] for key in expected} == expected


@pytest.mark.slow
def test_gpus_that_only_ray_sees_are_left_alone(private):
    assert private["gpus"] == [2, False]
    assert private["output"].count("Training on the CPU, since torch finds no GPU") == 1


@pytest.mark.slow
def test_workers_that_never_fit_are_not_waited_for_without_end(private):
    assert "has room for 1 of 2 workers" in private["too many"]
