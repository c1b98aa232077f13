"""The customer's three doors in one chain, with everything on S3. Runs where there is only loopback.

Writes what it saw to seen.json, for test_clusters.py to judge.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.request import Request, urlopen

import psutil
import pyspark
from pyarrow import fs

import mobility
from mobility.core import storage
from mobility.core.telemetry import LOOPBACK_RAY

FOLDER, CITY, WEED = Path.cwd(), Path(sys.argv[1]), sys.argv[2]
CONFIG, SPARK, MLFLOW = "s3a://mobility/city/people.yaml", "spark://127.0.0.1:7077", "http://127.0.0.1:5000"
MODEL = "{name: rnn, epochs: 12, patience: 12}"
seen = {"package": mobility.__file__, "seconds": {}}


def without(*modules):
    """A PYTHONPATH on which these cannot be imported."""
    folder = FOLDER / f"without-{modules[0]}"
    folder.mkdir(exist_ok=True)
    for module in modules:
        (folder / f"{module}.py").write_text(f"raise ImportError('this door has no {module}')")
    return f"{folder}{os.pathsep}{os.environ['PYTHONPATH']}"


def end(process):
    family = [process, *process.children(recursive=True)] if process.is_running() else []
    for member in family:
        with suppress(psutil.Error):
            member.kill()
    psutil.wait_procs(family, timeout=10)


def start(cleanup, name, *command, port=None, **variables):
    with (FOLDER / f"{name}.log").open("w") as log:
        process = psutil.Popen(list(map(str, command)), env={**os.environ, **variables}, stdout=log, stderr=log)
    cleanup.callback(end, process)
    if port:
        wait_until(lambda: listens(port), name, process)
    return process


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(ready, name, process):
    for _ in range(3000):
        if ready():
            return
        if process.poll() is not None:
            break
        time.sleep(0.1)
    raise RuntimeError(f"{name} is not ready:\n{(FOLDER / f'{name}.log').read_text()[-4000:]}")


def run(name, *command, **variables):
    started = time.perf_counter()
    done = subprocess.run(list(map(str, command)), env={**os.environ, **variables}, capture_output=True, text=True)
    seen[name] = {"code": done.returncode, "output": done.stdout + done.stderr}
    seen["seconds"][name] = round(time.perf_counter() - started, 1)


def start_s3(cleanup):
    keys = {
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "not-a-real-secret",
        "AWS_REGION": "us-east-1",
    }
    os.environ.update(keys, AWS_ENDPOINT_URL="http://127.0.0.1:8333", AWS_EC2_METADATA_DISABLED="true")
    (FOLDER / "s3").mkdir()
    options = [
        "-dir=s3",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.volumeSizeLimitMB=64",
        "-volume.port=8380",
    ]
    start(cleanup, "s3", WEED, "server", *options, "-master.telemetry=false", "-s3", port=8333)
    fs.S3FileSystem(
        endpoint_override=os.environ["AWS_ENDPOINT_URL"], region="us-east-1", allow_bucket_creation=True
    ).create_dir("mobility")
    storage.copy(CITY.parent / "data", "s3://mobility/city/data")
    (FOLDER / "people.yaml").write_text(f"{CITY.read_text()}model: {MODEL}\nmlflow: {{uri: '{MLFLOW}'}}\n")
    storage.copy(FOLDER / "people.yaml", CONFIG)


def start_spark(cleanup):
    home = Path(pyspark.__file__).parent
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_HOME=str(home), PYSPARK_PYTHON=sys.executable)
    daemon, quick = [home / "bin/spark-class"], {"SPARK_DAEMON_JAVA_OPTS": "-XX:TieredStopAtLevel=1"}
    start(
        cleanup,
        "master",
        *daemon,
        "org.apache.spark.deploy.master.Master",
        "--host",
        "127.0.0.1",
        port=7077,
        **quick,
    )
    for number in (1, 2):
        options = ["--cores", 1, "--memory", "1g", "--work-dir", FOLDER / f"executors-{number}", SPARK]
        start(cleanup, f"worker-{number}", *daemon, "org.apache.spark.deploy.worker.Worker", *options, **quick)


def submit(name, script, *arguments, path=None):
    conf = {
        "spark.sql.shuffle.partitions": 2,
        "spark.databricks.delta.snapshotPartitions": 1,
        "spark.scheduler.minRegisteredResourcesRatio": 1,
        "spark.cores.max": 2,
        "spark.executorEnv.PYTHONPATH": path or os.environ["PYTHONPATH"],
        **{f"spark.{role}.extraJavaOptions": "-XX:TieredStopAtLevel=1" for role in ("driver", "executor")},
    }
    options = [word for key, value in conf.items() for word in ("--conf", f"{key}={value}")]
    command = ["spark-submit", "--master", SPARK, "--name", name, *options, f"jobs/{script}", *arguments]
    run(name, *command, PYTHONPATH=conf["spark.executorEnv.PYTHONPATH"])


def train_on_ray(cleanup):
    (FOLDER / "ray-home").mkdir()
    (FOLDER / "ray-home/ray_bootstrap_config.yaml").write_text("{}")
    variables = {
        "HOME": str(FOLDER / "ray-home"),
        "PYTHONPATH": without("pyspark", "py4j"),
        "PATH": str(Path(sys.executable).parent) + ":/usr/bin:/bin",
        **LOOPBACK_RAY,
        "RAY_worker_niceness": "0",
        "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    }
    node = ["ray", "start", "--block", "--node-ip-address=127.0.0.1", "--num-cpus=1", "--disable-usage-stats"]
    node += ["--object-store-memory=200000000"]
    head = start(cleanup, "ray-head", *node, "--head", "--dashboard-host=127.0.0.1", port=8265, **variables)
    variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"  # or Ray refuses to join; the address is given
    other = start(
        cleanup, "ray-node", *node, "--address=127.0.0.1:6379", "--dashboard-agent-listen-port=0", **variables
    )
    for name, process in {"ray-head": head, "ray-node": other}.items():
        wait_until(lambda name=name: "will now block" in (FOLDER / f"{name}.log").read_text(), name, process)

    command = [
        "ray",
        "job",
        "submit",
        "--address=http://127.0.0.1:8265",
        "--working-dir=ray_train",
        "--",
        "python",
        "train.py",
    ]
    started = time.perf_counter()
    job = start(cleanup, "ray-job", *command, CONFIG, "ray.workers=2", "ray.checkpoint_every=0s", **variables)
    wait_until(lambda: "epoch 3," in (FOLDER / "ray-job.log").read_text(), "ray-job", job)
    workers = [
        [p for p in daemon.children(recursive=True) if "RayTrainWorker" in " ".join(p.cmdline())]
        for daemon in (head, other)
    ]
    seen["workers_per_node"] = [len(found) for found in workers]
    workers[1][0].kill()
    seen["ray-job"] = {"code": job.wait(600), "output": (FOLDER / "ray-job.log").read_text()}
    seen["seconds"]["ray-job"] = round(time.perf_counter() - started, 1)
    run("diverging", *command, CONFIG, "model.learning_rate=1.0e+30", "ray.max_failures=0", **variables)


def serve(cleanup, project):
    command = [
        "mlflow",
        "models",
        "serve",
        "-m",
        f"models:/{project.config.name}/1",
        "--env-manager=local",
        "-p",
        5001,
    ]
    start(
        cleanup,
        "serve",
        *command,
        port=5001,
        MLFLOW_TRACKING_URI=MLFLOW,
        PYTHONPATH=without("mobility", "pyspark"),
    )
    # The server reads a CSV column as text only if some value in it is no number.
    visits = project.table("stays")[:9].assign(user_id=["007", "07", "a7"] * 3)
    bodies = {
        "text/csv": visits.to_csv(index=False),
        "application/json": f'{{"dataframe_split": {visits.to_json(orient="split", date_format="iso")}}}',
    }
    seen["served"] = {"python": project.model().predict(visits).to_dict("records")}
    for kind, body in bodies.items():
        request = Request("http://127.0.0.1:5001/invocations", body.encode(), {"Content-Type": kind})
        seen["served"][kind] = json.load(urlopen(request, timeout=120))["predictions"]


def main():
    with ExitStack() as cleanup:
        start_s3(cleanup)
        start_spark(cleanup)
        submit("prepare", "prepare.py", CONFIG, path=without("torch", "ray", "mlflow"))
        submit("failing", "prepare.py", CONFIG, "input.fixes=s3://mobility/nothing")
        run("no-server", "mobility", "run", CONFIG)
        store = [
            "--backend-store-uri",
            "sqlite:///server.db",
            "--artifacts-destination",
            FOLDER / "artifacts",
        ]
        start(
            cleanup,
            "mlflow",
            "mlflow",
            "server",
            "--host",
            "127.0.0.1",
            "--workers",
            1,
            *store,
            port=5000,
            MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
        )
        with ExitStack() as ray_cluster:
            train_on_ray(ray_cluster)
        project = mobility.open(CONFIG.replace("s3a:", "s3:"))
        submit("score", "score.py", CONFIG, "--model", f"models:/{project.config.name}@champion", "--top", 2)
        serve(cleanup, project)
        seen["metrics"] = json.loads(storage.read_bytes("s3://mobility/city/people/metrics.json"))
        seen["executors"] = [len(list(FOLDER.glob(f"executors-{number}/app-*"))) for number in (1, 2)]
        for name in ("visits", "next_places"):
            project.table(name).to_parquet(FOLDER / f"{name}.parquet")
        project.model().predict(project.table("stays"), {"top": 2}).to_parquet(FOLDER / "expected.parquet")


if __name__ == "__main__":
    try:
        main()
    finally:
        (FOLDER / "seen.json").write_text(json.dumps(seen))
        for folder in FOLDER.glob("executors-*"):
            shutil.rmtree(folder, ignore_errors=True)  # each holds a copy of the jars
