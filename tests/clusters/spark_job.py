"""What each_spark.py submits: it prepares and scores some projects in one session, from a second thread."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from tempfile import TemporaryDirectory

import psutil

import mobility
from mobility.core.workspace import Workspace
from mobility.engines.spark.engine import open_engine
from mobility.engines.spark.settings import SparkSettings
from mobility.prepare import runner

TARGET, STEPS = sys.argv[1], json.loads(sys.argv[2])
runner._SHORT_ROWS = dict.fromkeys(runner._SHORT_ROWS, 0)  # small inputs would never reach Spark's own Delta
if TARGET == "3.5":  # which has the light install
    assert not any(map(find_spec, ("torch", "ray", "pysail"))) and "pyspark.zip" in find_spec("pyspark").origin


def kill_a_busy_executor(spark, work):
    """They are children of the JVM that runs this script. Both are busy once a stage has two tasks under way.

    Short tasks may never be seen together, so after a second any stage that is under way will do.
    """
    tracker, started = spark.sparkContext.statusTracker(), time.monotonic()
    while not work.done():
        stages = filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds()))
        if any(stage.numActiveTasks == 2 or time.monotonic() - started > 1 for stage in stages):
            for child in sorted(psutil.Process().parent().children(), key=psutil.Process.create_time):
                with suppress(psutil.Error):
                    if "CoarseGrainedExecutorBackend" in " ".join(child.cmdline()):
                        return child.kill()
        time.sleep(0.05)
    work.result()
    raise AssertionError("No executor was killed.")


with (
    TemporaryDirectory() as folder,
    (workspace := Workspace(folder)).locked(),
    open_engine(SparkSettings(), workspace) as engine,
    ThreadPoolExecutor(1) as thread,
):
    assert not engine.is_embedded and engine.spark.version.startswith("4.1" if TARGET == "connect" else TARGET)
    for opening, scoring in STEPS:
        project = mobility.open(*opening)
        preparing = thread.submit(project.prepare)
        if TARGET != "connect":
            kill_a_busy_executor(engine.spark, preparing)
        preparing.result()
        project.score(**scoring)
    assert engine.spark.conf.get("mobility.sedona", None) or (TARGET == "connect" and engine.has_sedona)
    assert engine.spark.range(3).count() == 3  # no call has stopped the session
