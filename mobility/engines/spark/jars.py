"""The jars that suit a build of Spark, fetched once per machine and checked by their hashes."""

import hashlib
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from ...core.progress import step
from ...core.workspace import machine_cache
from ...errors import MobilityError

# The Scala and Hadoop of each Spark as Apache builds it.
SUPPORTED_SPARK = {"3.5": ("2.12", "3.3.4"), "4.0": ("2.13", "3.4.1"), "4.1": ("2.13", "3.4.2")}
# Each library, by a class that shows a platform to have it already.
DELTA = "org/apache/spark/sql/delta/DeltaLog.class"
SEDONA = "org/apache/sedona/spark/SedonaContext.class"
S3A = "org/apache/hadoop/fs/s3a/S3AFileSystem.class"

# Maven coordinates. The jars' other dependencies duplicate Spark's own, so they are not fetched.
_BY_SPARK_AND_SCALA = {
    ("3.5", "2.12"): {
        DELTA: ["io.delta:delta-spark_2.12:3.3.2", "io.delta:delta-storage:3.3.2"],
        SEDONA: ["org.apache.sedona:sedona-spark-shaded-3.5_2.12:1.8.1"],
    },
    ("3.5", "2.13"): {
        DELTA: ["io.delta:delta-spark_2.13:3.3.2", "io.delta:delta-storage:3.3.2"],
        SEDONA: ["org.apache.sedona:sedona-spark-shaded-3.5_2.13:1.7.2"],
    },
    ("4.0", "2.13"): {
        DELTA: ["io.delta:delta-spark_4.0_2.13:4.4.1", "io.delta:delta-storage:4.4.1"],
        SEDONA: ["org.apache.sedona:sedona-spark-shaded-4.0_2.13:1.8.0"],
    },
    ("4.1", "2.13"): {
        DELTA: ["io.delta:delta-spark_4.1_2.13:4.4.1", "io.delta:delta-storage:4.4.1"],
        SEDONA: ["org.apache.sedona:sedona-spark-shaded-4.1_2.13:1.9.1"],
    },
}
_S3A_BY_HADOOP = {
    "3.3.4": ["org.apache.hadoop:hadoop-aws:3.3.4", "com.amazonaws:aws-java-sdk-bundle:1.12.262"],
    "3.4.1": ["org.apache.hadoop:hadoop-aws:3.4.1", "software.amazon.awssdk:bundle:2.24.6"],
    "3.4.2": [
        "org.apache.hadoop:hadoop-aws:3.4.2",
        "software.amazon.awssdk:bundle:2.29.52",
        "software.amazon.s3.analyticsaccelerator:analyticsaccelerator-s3:1.2.1",
    ],
}
_SHA256 = {
    "analyticsaccelerator-s3-1.2.1": "11029552e37408e41e689b20150f4b372e0b4f232de321ccafd0fcf443cdfb5a",
    "aws-java-sdk-bundle-1.12.262": "873fe7cf495126619997bec21c44de5d992544aea7e632fdc77adb1a0915bae5",
    "bundle-2.24.6": "890bf9f2a80488f7a8aa8277d64d13a9ea3a3cdff8607ef3b63a878d8b467b41",
    "bundle-2.29.52": "62638f33045690c6bc5e496b54b0b2e89a9ad38cbedacdf6e017fea6bc85f55c",
    "delta-spark_2.12-3.3.2": "4e92085d5d794cf949c50bb665b91384857cad58680c2d0bfc9c7ad353e98e85",
    "delta-spark_2.13-3.3.2": "435bd201b5ea6b406efaa10e815d2744e4b438128aa83c10e4b8b553f4f0ff3e",
    "delta-spark_4.0_2.13-4.4.1": "d0766b4b0ace348dca7a5851418767e1eea170c7303c4771cda2934f49627ce8",
    "delta-spark_4.1_2.13-4.4.1": "ef0e152d6f43a22a4fed7b65a1b7508cee1e20a70f7d301fb53c6a9225e1b979",
    "delta-storage-3.3.2": "c096975a2ca97ccc9b4005aa5cce16c9ac3903139d340da6665b66ace67d7c36",
    "delta-storage-4.4.1": "f585818d646cb3625b305270ec24f3e6f0b6ea63ed9bac1ae8f340f8faaeae8f",
    "hadoop-aws-3.3.4": "53f9ae03c681a30a50aa17524bd9790ab596b28481858e54efd989a826ed3a4a",
    "hadoop-aws-3.4.1": "01334a07e179cae2b7e251f24857f11e3759108c9d6a79dcbe362a4295227da2",
    "hadoop-aws-3.4.2": "d2d24e6b715b5656b9d238bf13b6682a07e2004dd36aad74a73aeb854319f4d9",
    "sedona-spark-shaded-3.5_2.12-1.8.1": "a83cf61d778b3a6908e2948d2aec216caabd02c474a4d9653b049903fec965d7",
    "sedona-spark-shaded-3.5_2.13-1.7.2": "2ee1323146f4603ca5d4773888b8003475326c45f61dfacb5a3273b2390843a4",
    "sedona-spark-shaded-4.0_2.13-1.8.0": "c847cec67cd06b43c7a2f67086fa56fd6044564a539128e598cf68262fe53a2f",
    "sedona-spark-shaded-4.1_2.13-1.9.1": "dcbb4484a51af2a1eaf30848e58991df13202e62507a6e8eedd31309fb1bba40",
}


class Build(NamedTuple):
    spark: str  # such as 3.5
    scala: str
    hadoop: str

    def coordinates(self, library: str) -> list[str]:
        if library != S3A:
            return _BY_SPARK_AND_SCALA[self.spark, self.scala][library]
        if self.hadoop not in _S3A_BY_HADOOP:
            raise MobilityError(
                f"This Spark has no S3 connector, and one must match its Hadoop exactly. Add "
                f"org.apache.hadoop:hadoop-aws:{self.hadoop} to spark.jars.packages."
            )
        return _S3A_BY_HADOOP[self.hadoop]


def supported(spark_version: str) -> str:
    """Its first two numbers."""
    if (series := ".".join(spark_version.split(".")[:2])) not in SUPPORTED_SPARK:
        raise MobilityError(f"This is Spark {spark_version}. Use one of Spark {', '.join(SUPPORTED_SPARK)}.")
    return series


def apache_build(spark_version: str | None = None) -> Build:
    """By default, that of the installed pyspark."""
    import pyspark

    series = supported(spark_version or pyspark.__version__)
    return Build(series, *SUPPORTED_SPARK[series])


def jars(build: Build, libraries: Sequence[str]) -> list[Path]:
    folder, wanted = machine_cache() / "jars", [name for library in libraries for name in build.coordinates(library)]
    paths = {name: folder / "{1}-{2}.jar".format(*name.split(":")) for name in wanted}
    if not all(path.exists() for path in paths.values()):
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"), step("Fetching jars for Spark (once)"):
            for coordinates, path in paths.items():
                if not path.exists():
                    _fetch(coordinates, path, wanted)
    for path in paths.values():
        _check(path)
    return list(paths.values())


def _is_intact(path: Path) -> bool:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == _SHA256[path.stem]


def _check(path: Path) -> None:
    """One that was copied there is checked too. A note spares later runs the hashing, until the file changes."""
    note, found = path.with_suffix(".checked"), path.stat()
    seen = f"{_SHA256[path.stem]} {found.st_size} {found.st_ctime_ns}"
    if note.exists() and note.read_text() == seen:
        return
    if not _is_intact(path):
        raise MobilityError(f"{path} is not the jar that it should be: its SHA-256 differs. Delete it, and run again.")
    with suppress(OSError):  # the cache may be read-only
        note.write_text(seen)


def _fetch(coordinates: str, path: Path, wanted: Sequence[str]) -> None:
    from jgo.maven import MavenContext

    group, name, version = coordinates.split(":")
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        try:
            maven = MavenContext(repo_cache=Path(scratch), timeout=60)
            fetched = maven.project(group, name).at_version(version).artifact().resolve()
            if not _is_intact(fetched):
                raise OSError("its checksum differs")
        except (OSError, RuntimeError) as error:
            raise MobilityError(
                f"Could not download {coordinates} intact from Maven Central. To work offline, "
                f"put the jars of {', '.join(wanted)} in {path.parent}."
            ) from error
        fetched.replace(path)
