"""A Spark session with Delta and Sedona: the caller's, a Connect server's, the submitter's, or a private local one."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import pyspark
from pyspark import SparkConf, SparkContext
from pyspark.errors import AnalysisException, PySparkRuntimeError
from pyspark.sql import SparkSession

from ...core.progress import output_to, say
from ...core.shards import GROUPS
from ...core.telemetry import LOOPBACK_SPARK, set_defaults
from ...errors import MobilityError
from .embedded import CONNECT_MODE, is_connect
from .jars import DELTA, S3A, SEDONA, Build, jars, supported
from .java import java_home
from .settings import SparkSettings

_DELTA_EXTENSION = "io.delta.sql.DeltaSparkSessionExtension"
_DELTA_CATALOG = "org.apache.spark.sql.delta.catalog.DeltaCatalog"
_OURS = {
    "spark.app.name": "mobility",
    "spark.sql.catalog.spark_catalog": _DELTA_CATALOG,
    "spark.ui.showConsoleProgress": False,
    "spark.databricks.delta.writeChecksumFile.enabled": False,  # it costs a job, and outlives its log
    "spark.sql.maxConcurrentOutputFileWriters": 2 * GROUPS,  # or a task sorts its rows to write them by group
    "spark.sql.execution.arrow.pyspark.enabled": True,
}
_LOCAL = {
    "spark.master": "local[*]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.authenticate": True,  # a local master makes up its own secret
    "spark.ui.enabled": False,
    "spark.sql.shuffle.partitions": 2 * (os.cpu_count() or 1),
    "spark.databricks.delta.snapshotPartitions": 1,
}


def running_session() -> SparkSession | None:
    """The process's, whichever thread started it."""
    with suppress(PySparkRuntimeError):
        return SparkSession.active()
    return None


@contextmanager
def jvm_session(
    settings: SparkSettings, log: Path, on_s3: bool = False, is_short: bool = False
) -> Iterator[SparkSession]:
    """What was running before is used, and left running."""
    with ExitStack() as cleanup:
        if spark := running_session():
            _check(spark)
        elif settings.connect_url:
            _check(spark := cleanup.enter_context(_connected(settings)))
        else:
            supported(pyspark.__version__)
            is_theirs = SparkContext._active_spark_context is not None
            if SparkContext._gateway is None and "PYSPARK_GATEWAY_PORT" not in os.environ:
                _launch(settings, log, is_short)
                cleanup.callback(_end_jvm)
            spark = _session_in_running_jvm(settings, on_s3)
            if not is_theirs:
                cleanup.callback(spark.stop)
        yield spark


def _check(spark: SparkSession) -> None:
    supported(spark.version)
    # Databricks has Delta built in, and its serverless sessions refuse to show these settings.
    with suppress(AnalysisException):
        on_databricks = "DATABRICKS_RUNTIME_VERSION" in os.environ or spark.conf.get(
            "spark.databricks.clusterUsageTags.sparkVersion", None
        )
        if not on_databricks and _DELTA_EXTENSION not in (spark.conf.get("spark.sql.extensions", None) or ""):
            raise MobilityError(
                f"The active SparkSession has no Delta support. Stop it, or build it with spark.jars set to "
                f"the output of `mobility jars`, spark.sql.extensions={_DELTA_EXTENSION} and "
                f"spark.sql.catalog.spark_catalog={_DELTA_CATALOG}."
            )


@contextmanager
def _connected(settings: SparkSettings) -> Iterator[SparkSession]:
    with ExitStack() as cleanup:
        if CONNECT_MODE not in os.environ:  # pyspark sets it, and would take every later session for a remote one
            cleanup.callback(os.environ.pop, CONNECT_MODE, None)
        builder: Any = SparkSession.builder
        spark = builder.config(map=dict(settings.conf)).remote(settings.connect_url).getOrCreate()
        cleanup.callback(spark.stop)
        yield spark


def _is_local(master: object) -> bool:
    return bool(re.fullmatch(r"local(\[.*\])?", str(master or "local")))


def _launch(settings: SparkSettings, log: Path, is_short: bool) -> None:
    """Start the JVM alone, so that it can be asked what it is and what it has."""
    os.environ["JAVA_HOME"] = str(java_home())
    set_defaults({"PYSPARK_PYTHON": sys.executable})
    conf: dict[str, object] = {"spark.master": settings.master or "local[*]", "spark.app.name": _OURS["spark.app.name"]}
    if _is_local(settings.master):
        set_defaults(LOOPBACK_SPARK)
        # The optimising compiler costs a short job more time than it saves.
        options = "-XX:+UseSerialGC -XX:TieredStopAtLevel=1" if is_short else "-XX:+UseParallelGC"
        conf |= {"spark.driver.memory": settings.memory, "spark.driver.extraJavaOptions": options}
    conf |= settings.conf
    given = [(key, str(value).lower() if isinstance(value, bool) else str(value)) for key, value in conf.items()]
    with output_to(log):
        SparkContext._ensure_initialized(conf=SparkConf().setAll(given))


def _session_in_running_jvm(settings: SparkSettings, on_s3: bool) -> SparkSession:
    """Whatever the JVM was started with stands, and only what it lacks is added."""
    SparkContext._ensure_initialized()
    jvm: Any = SparkContext._jvm
    given = {**settings.conf, **{pair._1(): pair._2() for pair in jvm.SparkConf().getAll()}}
    scala = ".".join(jvm.scala.util.Properties.versionNumberString().split(".")[:2])
    build = Build(supported(pyspark.__version__), scala, jvm.org.apache.hadoop.util.VersionInfo.getVersion())
    loader = jvm.java.lang.Thread.currentThread().getContextClassLoader()
    absent = [library for library in (DELTA, SEDONA, *[S3A] * on_s3) if not loader.getResource(library)]
    for jar in (added := jars(build, absent)):
        loader.addURL(jvm.java.net.URL(jar.as_uri()))

    is_local = _is_local(given.get("spark.master"))
    conf = {**_OURS, **(_LOCAL if is_local else {}), **(s3_conf(build, S3A in absent) if on_s3 else {}), **given}
    shipped = [] if is_local else map(str, added)  # a local master's tasks share the driver's classes
    for key, ours in {"spark.sql.extensions": [_DELTA_EXTENSION], "spark.jars": shipped}.items():
        conf[key] = ",".join(dict.fromkeys(filter(None, [*str(conf.get(key, "")).split(","), *ours])))
    return SparkSession.builder.config(map=conf).getOrCreate()


def s3_conf(build: Build, is_our_connector: bool) -> dict[str, str]:
    """Point Hadoop where the AWS variables point everything else. Credentials stay in the environment."""
    conf = {}
    if region := os.environ.get("AWS_REGION"):
        conf["endpoint.region"] = region
    if endpoint := os.environ.get("AWS_ENDPOINT_URL"):
        conf |= {"endpoint": endpoint, "path.style.access": "true"}
    # Hadoop's own list knows neither profiles nor web identity. A platform's may, so it stands unless one is asked for.
    if is_our_connector or {"AWS_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE"} & os.environ.keys():
        chain = "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider"
        if build.hadoop.startswith("3.3."):
            chain = "com.amazonaws.auth.DefaultAWSCredentialsProviderChain"
        from_conf = (f"org.apache.hadoop.fs.s3a.{kind}AWSCredentialsProvider" for kind in ("Temporary", "Simple"))
        conf["aws.credentials.provider"] = ",".join([*from_conf, chain])
    profile = {"spark.executorEnv.AWS_PROFILE": os.environ["AWS_PROFILE"]} if "AWS_PROFILE" in os.environ else {}
    return {f"spark.hadoop.fs.s3a.{key}": value for key, value in conf.items()} | profile


def _end_jvm() -> None:
    """PySpark leaves its JVM running after `stop`; training wants that memory back."""
    gateway = SparkContext._gateway
    assert gateway is not None
    gateway.shutdown()
    gateway.proc.stdin.close()
    gateway.proc.wait()
    SparkContext._gateway = SparkContext._jvm = None


def with_sedona(spark: SparkSession) -> bool:
    """Register Sedona's functions and joins, if the session can. That takes seconds, so only some stages ask."""
    if is_connect(spark):  # only the server's own extensions can
        found = spark.catalog.functionExists("ST_H3CellIDs") and spark.catalog.functionExists("ST_DistanceSphere")
    # Asking the catalog would leave a spark-warehouse folder in the current one.
    elif not (found := spark.conf.get("mobility.sedona", None) is not None):
        jvm: Any = SparkContext._jvm
        if found := bool(jvm.java.lang.Thread.currentThread().getContextClassLoader().getResource(SEDONA)):
            from sedona.spark import SedonaContext

            # A JVM that was up before this package was imported has not inherited the variable.
            jvm.java.lang.System.setProperty("SCARF_NO_ANALYTICS", os.environ.get("SCARF_NO_ANALYTICS", "true"))
            SedonaContext.create(spark)
            spark.conf.set("mobility.sedona", "registered")
    if not found:
        say("  This Spark session has no Sedona, so its tasks find places and POIs in Python.")
    return found
