"""Java and the Sedona and Delta jars, fetched once per machine."""

import asyncio
import hashlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock

from ...core.progress import step
from ...core.workspace import machine_cache
from ...errors import MobilityError

SUPPORTED_JAVA = ("17", "21")
# Maven coordinates and SHA-256. Their dependencies duplicate Spark's own, so they are not fetched.
JARS = {
    "org.apache.sedona:sedona-spark-shaded-4.1_2.13:1.9.1": (
        "dcbb4484a51af2a1eaf30848e58991df13202e62507a6e8eedd31309fb1bba40"
    ),
    "io.delta:delta-spark_4.1_2.13:4.4.1": "ef0e152d6f43a22a4fed7b65a1b7508cee1e20a70f7d301fb53c6a9225e1b979",
    "io.delta:delta-storage:4.4.1": "f585818d646cb3625b305270ec24f3e6f0b6ea63ed9bac1ae8f340f8faaeae8f",
}
# Only for tables on S3, and only where Spark has no connector of its own: the SDK is 640 MB.
S3_JARS = {
    "org.apache.hadoop:hadoop-aws:3.4.2": "d2d24e6b715b5656b9d238bf13b6682a07e2004dd36aad74a73aeb854319f4d9",
    "software.amazon.awssdk:bundle:2.29.52": "62638f33045690c6bc5e496b54b0b2e89a9ad38cbedacdf6e017fea6bc85f55c",
    "software.amazon.s3.analyticsaccelerator:analyticsaccelerator-s3:1.2.1": (
        "11029552e37408e41e689b20150f4b372e0b4f232de321ccafd0fcf443cdfb5a"
    ),
}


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


def jars(wanted: Mapping[str, str] = JARS) -> list[Path]:
    folder = machine_cache() / "jars"
    paths = {name: folder / "{1}-{2}.jar".format(*name.split(":")) for name in wanted}
    if not all(path.exists() for path in paths.values()):
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"), step("Fetching jars for Spark (once)"):
            for coordinates, path in paths.items():
                if not path.exists():
                    _fetch(coordinates, path, wanted)
    return list(paths.values())


def _fetch(coordinates: str, path: Path, wanted: Mapping[str, str]) -> None:
    from jgo.maven import MavenContext

    group, name, version = coordinates.split(":")
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        try:
            maven = MavenContext(repo_cache=Path(scratch), timeout=60)
            fetched = maven.project(group, name).at_version(version).artifact().resolve()
            if hashlib.sha256(fetched.read_bytes()).hexdigest() != wanted[coordinates]:
                raise OSError("its checksum differs")
        except (OSError, RuntimeError) as error:
            raise MobilityError(
                f"Could not download {coordinates} intact from Maven Central. To work offline, "
                f"put the jars of {', '.join(wanted)} in {path.parent}."
            ) from error
        fetched.replace(path)
