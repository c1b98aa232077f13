"""Settings that keep Spark, Ray and MLflow from calling out or listening beyond loopback."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

NO_TELEMETRY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "DO_NOT_TRACK": "true",
    "SCARF_NO_ANALYTICS": "true",
    "PROJ_NETWORK": "OFF",
}
LOOPBACK_SPARK = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
_LOOPBACK_DEVICE = "lo0" if sys.platform == "darwin" else "lo"
LOOPBACK_RAY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": _LOOPBACK_DEVICE,
    "NCCL_SOCKET_IFNAME": _LOOPBACK_DEVICE,
}


def set_defaults(variables: Mapping[str, str]) -> None:
    """Set environment variables, except those that the machine's owner has set."""
    for name, value in variables.items():
        os.environ.setdefault(name, value)


def keep_private() -> None:
    """Turn telemetry off. The libraries read these on import, so the package calls this first."""
    set_defaults(NO_TELEMETRY)


@contextmanager
def ray_daemon_home(folder: Path) -> Iterator[None]:
    """Start Ray inside this block: without ~/ray_bootstrap_config.yaml it asks cloud metadata addresses."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    home = str(Path.home())
    os.environ["HOME"] = str(folder)
    try:
        yield
    finally:
        os.environ["HOME"] = home


def without_credentials(text: str) -> str:
    """Blank the user information and query of every URI in `text`."""
    text = re.sub(r"(?<=://)[^/\s]*@", "***@", text)
    text = re.sub(r"(?<=;token=)[^;\s'\"]+", "***", text)  # of Spark Connect
    return re.sub(r"(\w://[^\s?'\"]*)\?[^\s'\"]+", r"\1?***", text)
