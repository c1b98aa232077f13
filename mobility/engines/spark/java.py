"""Java and the Sedona and Delta jars, fetched once per machine."""

import asyncio
import hashlib
import importlib.util
import os
import re
import shutil
import ssl
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies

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
_CENTRAL_ONLY = """<ivysettings><settings defaultResolver="central"/>
<resolvers><ibiblio name="central" m2compatible="true"/></resolvers></ivysettings>"""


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


def _network_options(scratch: Path) -> list[str]:
    """Java ignores the machine's proxy and certificates, without which many offices reach nothing."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

    options = []
    if (proxy := urlsplit(getproxies().get("https", ""))).hostname:
        options += [f"-Dhttps.proxyHost={proxy.hostname}", f"-Dhttps.proxyPort={proxy.port or 80}"]
    if trusted := ssl.create_default_context().get_ca_certs(binary_form=True):
        with warnings.catch_warnings(action="ignore"):  # some old roots have irregular serial numbers
            roots = [pkcs12.PKCS12Certificate(x509.load_der_x509_certificate(der), None) for der in trusted]
        (scratch / "roots.p12").write_bytes(pkcs12.serialize_java_truststore(roots, NoEncryption()))
        options.append("-Djavax.net.ssl.trustStore=roots.p12")
    return options


def _fetch(coordinates: str, path: Path, wanted: Mapping[str, str]) -> None:
    pyspark = importlib.util.find_spec("pyspark")
    assert pyspark and pyspark.origin
    spark_home = Path(os.environ.get("SPARK_HOME") or Path(pyspark.origin).parent)
    ivy = next((spark_home / "jars").glob("ivy-*.jar"))
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        Path(scratch, "ivy.xml").write_text(_CENTRAL_ONLY)
        command = [str(java_home() / "bin" / "java"), *_network_options(Path(scratch))]
        command += ["-jar", str(ivy), "-settings", "ivy.xml", "-cache", "ivy"]
        command += ["-dependency", *coordinates.split(":"), "-confs", "master", "-notransitive"]
        subprocess.run([*command, "-retrieve", "[artifact]-[revision].[ext]"], cwd=scratch, capture_output=True)
        fetched = Path(scratch, path.name)
        if not fetched.exists() or hashlib.sha256(fetched.read_bytes()).hexdigest() != wanted[coordinates]:
            raise MobilityError(
                f"Could not download {coordinates} intact from Maven Central. To work offline, "
                f"put the jars of {', '.join(wanted)} in {path.parent}."
            )
        fetched.replace(path)
