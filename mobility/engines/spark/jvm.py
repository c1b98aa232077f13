"""A Spark session with Delta and Sedona: the caller's, the submitter's, or a private local one."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyspark import SparkContext
from pyspark.sql import SparkSession

from ...core.progress import output_to
from ...core.shards import GROUPS
from ...core.telemetry import LOOPBACK_SPARK, set_defaults
from ...errors import MobilityError
from .java import JARS, S3_JARS, jars, java_home
from .settings import SparkSettings

_DELTA_EXTENSION = "io.delta.sql.DeltaSparkSessionExtension"
_DELTA_CATALOG = "org.apache.spark.sql.delta.catalog.DeltaCatalog"


def _local_conf(settings: SparkSettings, is_short: bool = False) -> dict[str, object]:
    return {
        "spark.master": settings.master or "local[*]",
        "spark.driver.memory": settings.memory,
        # The optimising compiler costs a short job more time than it saves.
        "spark.driver.extraJavaOptions": "-XX:+UseSerialGC -XX:TieredStopAtLevel=1"
        if is_short
        else "-XX:+UseParallelGC",
        "spark.driver.host": "127.0.0.1",
        "spark.authenticate": True,  # a local master makes up its own secret
        "spark.ui.enabled": False,
        "spark.sql.shuffle.partitions": 2 * (os.cpu_count() or 1),
        "spark.databricks.delta.snapshotPartitions": 1,
    }


def _s3_conf() -> dict[str, str]:
    """Point Hadoop where the AWS variables point everything else. Credentials stay in the environment."""
    conf = {}
    if region := os.environ.get("AWS_REGION"):
        conf["endpoint.region"] = region
    if endpoint := os.environ.get("AWS_ENDPOINT_URL"):
        conf |= {"endpoint": endpoint, "path.style.access": "true"}
    return {f"spark.hadoop.fs.s3a.{key}": value for key, value in conf.items()}


@contextmanager
def jvm_session(
    settings: SparkSettings, log: Path, on_s3: bool = False, is_short: bool = False
) -> Iterator[SparkSession]:
    """An active session is reused and left running."""
    active = SparkSession.getActiveSession()
    if active is not None:
        if _DELTA_EXTENSION not in (active.conf.get("spark.sql.extensions", "") or ""):
            raise MobilityError(
                f"The active SparkSession has no Delta support. Stop it, or build it with spark.jars set to "
                f"the output of `mobility jars`, spark.sql.extensions={_DELTA_EXTENSION} and "
                f"spark.sql.catalog.spark_catalog={_DELTA_CATALOG}."
            )
        yield active
        return
    owns_jvm = SparkContext._gateway is None and "PYSPARK_GATEWAY_PORT" not in os.environ
    if on_s3:
        settings = settings.model_copy(update={"conf": {**_s3_conf(), **settings.conf}})
    spark = _launch(settings, log, on_s3, is_short) if owns_jvm else _join_running_jvm(settings, on_s3)
    try:
        yield spark
    finally:
        spark.stop()
        if owns_jvm:
            _end_jvm()


def _build(conf: dict[str, object], settings: SparkSettings) -> SparkSession:
    needed = {
        "spark.app.name": "mobility",
        "spark.sql.extensions": _DELTA_EXTENSION,
        "spark.sql.catalog.spark_catalog": _DELTA_CATALOG,
        "spark.ui.showConsoleProgress": False,
        "spark.databricks.delta.writeChecksumFile.enabled": False,  # it costs a job, and outlives its log
        "spark.sql.maxConcurrentOutputFileWriters": 2 * GROUPS,  # or a task sorts its rows to write them by group
        "spark.sql.execution.arrow.pyspark.enabled": True,
    }
    return SparkSession.builder.config(map={**needed, **conf, **settings.conf}).getOrCreate()  # type: ignore[dict-item]


def _launch(settings: SparkSettings, log: Path, on_s3: bool, is_short: bool) -> SparkSession:
    os.environ["JAVA_HOME"] = str(java_home())
    set_defaults({"PYSPARK_PYTHON": sys.executable})
    paths = [str(jar) for jar in jars(JARS | S3_JARS if on_s3 else JARS)]
    if (settings.master or "local").startswith("local"):
        set_defaults(LOOPBACK_SPARK)
        conf = {**_local_conf(settings, is_short), "spark.driver.extraClassPath": os.pathsep.join(paths)}
    else:
        conf = {"spark.master": settings.master, "spark.jars": ",".join(paths)}
    with output_to(log):
        return _build(conf, settings)


def _join_running_jvm(settings: SparkSettings, on_s3: bool) -> SparkSession:
    """Under spark-submit the JVM is up, and whatever the submitter has set stands."""
    SparkContext._ensure_initialized()
    jvm = SparkContext._jvm
    assert jvm is not None
    submitted = {pair._1(): pair._2() for pair in jvm.SparkConf().getAll()}
    conf: dict[str, object] = {}
    if submitted.get("spark.master", "local").startswith("local"):
        conf = {**_local_conf(settings), "spark.driver.bindAddress": "127.0.0.1"}
        del conf["spark.driver.memory"]
    conf.update(submitted)
    extensions = [*submitted.get("spark.sql.extensions", "").split(","), _DELTA_EXTENSION]
    conf["spark.sql.extensions"] = ",".join(dict.fromkeys(filter(None, extensions)))
    loader = jvm.java.lang.Thread.currentThread().getContextClassLoader()
    marks = {
        "org/apache/sedona/spark/SedonaContext": JARS,
        **({"org/apache/hadoop/fs/s3a/S3AFileSystem": S3_JARS} if on_s3 else {}),
    }
    absent = [jar for mark, wanted in marks.items() if not loader.getResource(f"{mark}.class") for jar in jars(wanted)]
    for jar in absent:
        loader.addURL(jvm.java.net.URL(jar.as_uri()))
    if absent:
        conf["spark.jars"] = ",".join(filter(None, [submitted.get("spark.jars"), *map(str, absent)]))
    unset = {key: value for key, value in settings.conf.items() if key not in submitted}
    return _build(conf, SparkSettings(conf=unset))


def _end_jvm() -> None:
    """PySpark leaves its JVM running after `stop`; training wants that memory back."""
    gateway = SparkContext._gateway
    assert gateway is not None
    gateway.shutdown()
    gateway.proc.stdin.close()
    gateway.proc.wait()
    SparkContext._gateway = SparkContext._jvm = None


def with_sedona(spark: SparkSession) -> SparkSession:
    """Register Sedona's functions and joins. That takes seconds, so only stages that need them ask."""
    # Asking the catalog would leave a spark-warehouse folder in the current one.
    if spark.conf.get("mobility.sedona", None) is None:
        from sedona.spark import SedonaContext

        SedonaContext.create(spark)
        spark.conf.set("mobility.sedona", "registered")
    return spark
