"""Java, fetched once per machine."""

import asyncio
import os
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock

from ...core.progress import step
from ...core.workspace import machine_cache
from ...errors import MobilityError

SUPPORTED_JAVA = ("17", "21")


def java_home() -> Path:
    """JAVA_HOME or the `java` on PATH if Spark supports it, else a private OpenJDK 17."""
    if sys.platform == "win32":
        raise MobilityError("mobility runs on Linux and macOS. On Windows, install it inside WSL2.")
    on_path = shutil.which("java")
    homes = [os.environ.get("JAVA_HOME"), on_path and Path(on_path).resolve().parents[1]]
    for home in homes:
        if home and _major_version(Path(home)) in SUPPORTED_JAVA:
            return Path(home)
    try:
        return install_from_conda_forge("openjdk 17.*", machine_cache() / "java") / "lib" / "jvm"
    except Exception as error:
        raise MobilityError(
            f"Java 17 is missing and could not be downloaded ({error}). Install it and set JAVA_HOME."
        ) from error


def _major_version(home: Path) -> str | None:
    release = home / "release"
    found = release.is_file() and re.search(r'JAVA_VERSION="(\d+)', release.read_text())
    return found[1] if found else None


def install_from_conda_forge(package: str, prefix: Path) -> Path:
    async def install() -> None:
        import rattler

        found = await rattler.solve(["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(found, prefix, cache_dir=prefix.with_name("packages"), show_progress=False)

    prefix.mkdir(parents=True, exist_ok=True)
    with FileLock(prefix.with_suffix(".lock")):
        if not (prefix / "installed").exists():
            # A thread of its own, since notebooks already run an event loop.
            with step(f"Installing {package} (once)"), ThreadPoolExecutor(1) as thread:
                thread.submit(asyncio.run, install()).result()
            (prefix / "installed").touch()
    return prefix
