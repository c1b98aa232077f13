"""For .ci/spark: prepares fixes and trips and scores both on each Spark, and compares with the embedded engine.

Takes the light install's Python, then TARGET=SPARK_HOME ... Under spark-submit there are two executors, and one is
killed while each input is read.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import mobility
from mobility.cli.demo import write_people, write_trips
from mobility.engines.spark.jars import DELTA, SEDONA, apache_build, jars
from mobility.engines.spark.java import java_home

LIGHT_PYTHON, *TARGETS = sys.argv[1:]
SCORING = {"people": {}, "trips": {"hours": ["2024-01-12 08:00"]}}
QUICK = {
    "spark.sql.shuffle.partitions": 2,
    "spark.databricks.delta.snapshotPartitions": 1,
    "spark.ui.enabled": "false",
    **{f"spark.{role}.extraJavaOptions": "-XX:+UseSerialGC -XX:TieredStopAtLevel=1" for role in ("driver", "executor")},
}


def submit(home, conf, *arguments):
    options = [word for key, value in (QUICK | conf).items() for word in ("--conf", f"{key}={value}")]
    return [f"{home}/bin/spark-submit", *options, *map(str, arguments)]


@contextmanager
def connect_server(home, environment, log):
    conf = {
        "spark.master": "local[2]",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.driver.extraClassPath": os.pathsep.join(map(str, jars(apache_build(), [DELTA, SEDONA]))),
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension,org.apache.sedona.sql.SedonaSqlExtensions",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    }
    command = submit(home, conf, "--class", "org.apache.spark.sql.connect.service.SparkConnectServer")
    with subprocess.Popen(command, env=environment, stdout=log, stderr=log) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", 15002)) == 0:
                        break
                time.sleep(0.5)
            yield "sc://127.0.0.1:15002"
        finally:
            server.terminate()


def run_on(target, home, steps):
    python = LIGHT_PYTHON if target == "3.5" else sys.executable
    environment = {
        **os.environ,
        **{"JAVA_HOME": str(java_home()), "SPARK_HOME": home, "SPARK_LOCAL_IP": "127.0.0.1"},
        **{"PYSPARK_PYTHON": python, "SPARK_SCALA_VERSION": "2.12" if target == "3.5" else "2.13"},
    }
    job = [Path(__file__).with_name("spark_job.py"), target, json.dumps(steps)]
    with Path(f"{target}.log").open("w") as log:
        if target == "connect":
            with connect_server(home, environment, log) as url:
                done = subprocess.run([sys.executable, *job], env={**os.environ, "SPARK_REMOTE": url}, stderr=log)
        else:
            conf = {"spark.master": "local-cluster[2,1,1024]", "spark.scheduler.minRegisteredResourcesRatio": 1}
            done = subprocess.run(submit(home, conf | {"spark.cores.max": 2}, *job), env=environment, stderr=log)
    shutil.rmtree(Path(home, "work"), ignore_errors=True)  # where a local cluster keeps its executors' jars
    if done.returncode:
        sys.exit(f"{Path(log.name).read_text()[-5000:]}\nSpark {target} failed.")
    assert target == "connect" or Path(log.name).read_text().count("Lost executor") >= len(steps)


def assert_same(ours, theirs):
    for name in sorted(ours.tables.names()):
        frames = [each.table(name).drop(columns="scored_at", errors="ignore") for each in (ours, theirs)]
        order = sorted((c for c in frames[0] if c != "vector"), key=lambda column: frames[0][column].dtype.kind == "f")
        is_exact = name not in ("region_pois", "next_places", "expected_trips")  # whose floats add up in any order
        left, right = (rows.sort_values(order, ignore_index=True) for rows in frames)
        pd.testing.assert_frame_equal(left, right, check_exact=is_exact, rtol=1e-5, obj=name)


def main(folder):
    configs = {"people": write_people(folder, count=8, days=14), "trips": write_trips(folder, days=12)}
    settings = {"people": ["model.epochs=1"], "trips": ["model=counts", "regions.count=50"]}
    embedded = {kind: mobility.open(config, *settings[kind]) for kind, config in configs.items()}
    for kind, project in embedded.items():
        project.prepare()
        project.train()
        project.score(**SCORING[kind])
    for target, home in (argument.split("=", 1) for argument in TARGETS):
        steps = []
        for kind, project in embedded.items():
            # Its own tables, and the embedded run's model.
            own = [f"workspace={folder / target / kind}", f"mlflow.uri=sqlite:///{project.workspace.root}/mlflow.db"]
            steps.append(([str(configs[kind]), *settings[kind], *own], SCORING[kind]))
        run_on(target, home, steps)
        for (opening, _), project in zip(steps, embedded.values(), strict=True):
            made = mobility.open(*opening)
            assert {"next_places", "expected_trips"} & set(made.tables.names())
            assert made.tables.digest() == project.tables.digest()
            assert_same(made, project)
            print(f"Spark {target}: the embedded engine's {', '.join(made.tables.names())}", flush=True)


with TemporaryDirectory() as scratch:
    os.chdir(scratch)
    main(Path(scratch))
