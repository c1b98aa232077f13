"""Batch scoring on Spark: a registered model's predictions for everyone, or for whole hours, into Delta."""

import shutil
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import pandas as pd
import pyarrow as pa
from pyspark import SparkFiles
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema

from ..core.clock import INSTANT
from ..core.progress import say, step
from ..core.tables import Stamp
from ..engines.mlflow.registry import Registry, load_folder
from ..errors import MobilityError
from ..prepare.frames import shard_of, write_delta
from ..prepare.stage import SHORT_ROWS, StageRunner

_TYPES = {"string": pa.string(), "long": pa.int64(), "double": pa.float64()}
_EXPECTED_TRIPS = pa.schema(
    {"hour": INSTANT, "origin_id": pa.string(), "destination_id": pa.string(), "trips": pa.float64()}
)
_VISITS_PER_GROUP = 200_000


@cache
def _predictor(archive: str) -> Any:
    """Loaded once per executor process, which has one core to itself."""
    import torch

    torch.set_num_threads(1)
    return load_folder(Path(SparkFiles.get(archive))).get_raw_model()


def score(run: StageRunner, registry: Registry, uri: str | None, top: int, hours: Sequence[str]) -> str:
    """Returns the name of the table that it wrote."""
    is_destination = run.settings.task == "destination"
    if bool(hours) != is_destination:
        raise MobilityError("Give --hour, such as '2024-01-31 08:00', for a destination model, and for no other.")
    name = "expected_trips" if is_destination else "next_places"
    # Stays cover everyone, also those with too little history to train on.
    table = "stays" if run.settings.input.fixes else "visits"
    visits = 0 if is_destination else run.tables.count(table)
    run.is_short = visits < SHORT_ROWS
    with TemporaryDirectory() as scratch, step("Scoring"):
        folder = registry.download(uri, Path(scratch, "model"))
        model = load_folder(folder)
        if model.get_raw_model().card.task != run.settings.task:
            raise MobilityError(f"{uri} is not a {run.settings.task} model.")
        if is_destination:  # a misspelt hour is refused before Spark starts
            model.get_raw_model().expected_trips(list(hours), min_trips=float("inf"))
        # The model travels with the job, so executors need no access to MLflow.
        archive = Path(shutil.make_archive(str(Path(scratch, uuid4().hex)), "zip", folder))
        run.spark.sparkContext.addArchive(str(archive))
        if is_destination:
            rows, schema = _expected_trips(run, archive.name, hours), _EXPECTED_TRIPS
        else:
            schema = pa.schema({column.name: _TYPES[column.type.name] for column in model.metadata.get_output_schema()})
            rows = _next_places(run, table, visits, archive.name, top, schema)
        write_delta(rows, schema, run.tables.path(name), Stamp(uuid4().hex, {"model": uri or registry.champion_uri}))
    say(f"  {run.tables.count(name):,} rows in {run.tables.path(name)}")
    return name


def _next_places(run: StageRunner, table: str, count: int, archive: str, top: int, schema: pa.Schema) -> DataFrame:
    run.tables.facts(table)
    groups = max(run.spark.sparkContext.defaultParallelism, count // _VISITS_PER_GROUP)

    def predict(visits: pa.Table) -> pa.Table:
        answer = _predictor(archive).predict(visits.to_pandas(), top)
        return pa.Table.from_pandas(answer, schema, preserve_index=False)

    visits = run.read(table).withColumn("group", shard_of("user_id") % groups)
    return visits.repartition(groups, "group").groupBy("group").applyInArrow(predict, from_arrow_schema(schema))


def _expected_trips(run: StageRunner, archive: str, hours: Sequence[str]) -> DataFrame:
    def expect(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for hour in (hour for batch in batches for hour in batch["hour"].to_pylist()):
            trips = _predictor(archive).expected_trips([hour])
            yield pa.RecordBatch.from_pandas(trips, _EXPECTED_TRIPS, preserve_index=False)

    asked = run.spark.createDataFrame(pd.DataFrame({"hour": list(hours)})).repartition(len(hours))
    rows = asked.mapInArrow(expect, from_arrow_schema(_EXPECTED_TRIPS))  # type: ignore[arg-type]
    return rows.dropDuplicates(["hour", "origin_id", "destination_id"])  # two times may lie in one hour
