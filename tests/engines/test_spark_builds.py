"""Which jars a Spark gets, and which sessions are taken. .ci/spark runs each version for real."""

from types import SimpleNamespace

import pytest

from mobility import MobilityError
from mobility.core.telemetry import without_credentials
from mobility.engines.spark import jars, jvm
from mobility.engines.spark.settings import SparkSettings


@pytest.mark.parametrize(("spark", "scala"), [("3.5", "2.12"), ("3.5", "2.13"), ("4.0", "2.13"), ("4.1", "2.13")])
def test_every_build_has_jars_of_its_own_scala_and_hadoop_and_their_hashes(spark, scala):
    build = jars.apache_build(f"{spark}.1-amzn-0")._replace(scala=scala)
    delta, sedona, s3a = map(build.coordinates, (jars.DELTA, jars.SEDONA, jars.S3A))
    assert f"_{scala}:" in delta[0] and f"-{spark}_{scala}:" in sedona[0] and s3a[0].endswith(build.hadoop)
    assert {"-".join(name.split(":")[1:]) for name in delta + sedona + s3a} <= jars._SHA256.keys()


def test_a_jar_that_was_put_in_the_cache_is_checked_too(tmp_path, monkeypatch):
    monkeypatch.setenv("MOBILITY_CACHE", str(tmp_path))
    (tmp_path / "jars").mkdir()
    (tmp_path / "jars/sedona-spark-shaded-3.5_2.12-1.8.1.jar").write_text("cut short")
    with pytest.raises(MobilityError, match="SHA-256 differs"):
        jars.jars(jars.apache_build("3.5"), [jars.SEDONA])


def taken(monkeypatch, version, conf):
    """The stand-in has no `stop`, so it must be left running."""
    monkeypatch.setattr(jvm, "running_session", lambda: SimpleNamespace(version=version, conf=conf))
    with jvm.jvm_session(SparkSettings(), None) as spark:
        return spark


@pytest.mark.parametrize("version", ["3.4.4", "4.2.0", "4.10.0"])
def test_another_spark_is_refused_before_a_jvm_starts(version, monkeypatch):
    monkeypatch.setattr(jvm, "running_session", lambda: None)
    monkeypatch.setattr("pyspark.__version__", version)
    with pytest.raises(MobilityError, match=f"This is Spark {version}"), jvm.jvm_session(SparkSettings(), None):
        pass
    with pytest.raises(MobilityError, match=f"This is Spark {version}"):
        taken(monkeypatch, version, {})


def test_a_session_needs_deltas_extension_unless_it_is_databricks(monkeypatch):
    with pytest.raises(MobilityError, match="no Delta support"):
        taken(monkeypatch, "3.5.2", {})
    assert taken(monkeypatch, "3.5.2", {"spark.databricks.clusterUsageTags.sparkVersion": "16.4.x-scala2.12"})


@pytest.mark.parametrize("variable", ["AWS_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE"])
@pytest.mark.parametrize(("spark", "sdk"), [("3.5", "com.amazonaws."), ("4.1", "software.amazon.")])
def test_a_platforms_s3_credentials_stand_unless_others_are_asked_for(spark, sdk, variable, monkeypatch):
    monkeypatch.setattr("os.environ", {})
    key, build = "spark.hadoop.fs.s3a.aws.credentials.provider", jars.apache_build(spark)
    assert key not in jvm.s3_conf(build, is_our_connector=False)
    monkeypatch.setattr("os.environ", {variable: "city"})
    assert jvm.s3_conf(build, is_our_connector=False)[key].split(",")[-1].startswith(sdk)


def test_a_connect_servers_token_is_never_shown():
    assert without_credentials("sc://host:443/;token=secret;use_ssl=true") == "sc://host:443/;token=***;use_ssl=true"
