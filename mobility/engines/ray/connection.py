"""A connection to Ray: the caller's, a cluster's by address, or a private local one."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...core.progress import output_to
from ...core.telemetry import LOOPBACK_RAY, ray_daemon_home, set_defaults, without_credentials
from ...core.workspace import Workspace, machine_cache
from ...errors import MobilityError
from .settings import RaySettings

_QUIET_AND_QUICK = {
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",  # a worker's report waits for the next check
}
# The watcher and the metrics serve only clusters. At their usual low priority, workers starve on a busy laptop.
_LOCAL = {
    **LOOPBACK_RAY,
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_worker_niceness": "0",
}


def needs_cluster(settings: RaySettings) -> bool:
    """One worker trains in this process, unless there is a cluster to send it to."""
    is_connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    has_cluster = bool(settings.address or os.environ.get("RAY_ADDRESS") or is_connected)
    return settings.workers > 1 or (settings.workers == 1 and has_cluster)


@contextmanager
def connected(settings: RaySettings, workspace: Workspace) -> Iterator[Path | None]:
    """Yields the user's home folder if the cluster is a private one, whose workers have to be given it back."""
    address = settings.address or os.environ.get("RAY_ADDRESS")
    set_defaults(_QUIET_AND_QUICK if address else {**_QUIET_AND_QUICK, **_LOCAL})
    import ray

    from .reaper import start_reaper

    if ray.is_initialized():
        yield None
        return
    had_auth_mode, folder, reaper = "RAY_AUTH_MODE" in os.environ, Path.cwd(), None
    try:
        if address:
            try:
                ray.init(address, logging_level=logging.WARNING, log_to_driver=False)
            except ConnectionError as error:
                raise MobilityError(f"No Ray cluster answers at {without_credentials(address)}: {error}") from error
        else:
            # Ray asks a new cluster's clients for a token, which it keeps in this home and remembers for the process.
            with output_to(workspace.log), ray_daemon_home(machine_cache() / "ray-home"):
                _start_local(max(settings.workers * (settings.cpus_per_worker or 1), os.cpu_count() or 1))
                reaper = start_reaper()
        yield None if address else Path.home()
    finally:
        # Nodes that share a host unpack a job's working folder anew, under its driver's feet.
        os.chdir(folder if folder.exists() else workspace.root)
        # A job stays connected to its end, so that Ray keeps that folder.
        if settings.address or not address:
            ray.shutdown()
        if reaper:
            reaper.communicate()
        if not (address or had_auth_mode):  # Ray sets it, and a later cluster of the caller's would find no token
            os.environ.pop("RAY_AUTH_MODE", None)


def _start_local(cpus: int, further_tries: int = 2) -> None:
    import ray

    try:
        quiet: dict[str, Any] = {"include_dashboard": False, "log_to_driver": False, "logging_level": logging.ERROR}
        ray.init("local", num_cpus=cpus, _node_ip_address="127.0.0.1", **quiet)
    except Exception as error:
        # On a busy machine its node now and then never reports. Ray has no class for that.
        if "timed out during startup" not in str(error) or not further_tries:
            raise
        ray.shutdown()
        _start_local(cpus, further_tries - 1)


def settle_worker(home: Path | None, threads: int) -> None:
    """Call first in a worker's process, with what `connected` yielded."""
    import torch

    if home:
        os.environ["HOME"] = str(home)
    torch.set_num_threads(threads)
