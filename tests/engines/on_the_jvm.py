"""Run in a process of its own: prepares and scores the given configs in one JVM session, as a notebook would."""

import json
import sys
import tempfile

import mobility
from mobility.core.workspace import Workspace
from mobility.engines.spark.engine import open_engine
from mobility.engines.spark.settings import SparkSettings
from mobility.prepare import runner

SHORT_ROWS = runner._SHORT_ROWS
# A zone far from the study area, so that any use of the session's zone shows.
settings = SparkSettings(conf={"spark.sql.session.timeZone": "Pacific/Auckland", "spark.sql.shuffle.partitions": 2})
with (
    tempfile.TemporaryDirectory() as folder,
    (workspace := Workspace(folder)).locked(),
    open_engine(settings, workspace) as engine,
):
    engine.is_short = True
    assert engine.spark.conf.get("spark.authenticate") == "true"
    for step in json.loads(sys.argv[1]):
        if isinstance(step, str):
            engine.spark.sql(step).collect()
        else:
            config, method, arguments = step
            # Small inputs would never reach Spark's own Delta reader and writer.
            runner._SHORT_ROWS = dict.fromkeys(SHORT_ROWS, 0) if config.get("name", "").endswith("-h3") else SHORT_ROWS
            getattr(mobility.open(config), method)(**arguments)
    assert engine.spark.conf.get("mobility.sedona", None)
