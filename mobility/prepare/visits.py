"""Stays or ready-made visits to the tables that next-location models train on."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession, Window, WindowSpec
from pyspark.sql import functions as F

from ..core.geometry import PlaceScheme
from ..core.splits import HISTORY, TEST, TRAIN, describe_cuts
from ..sources.rows import REASON, row_schema
from ..sources.source import Source
from .frames import read_source, shard_of
from .periods import outside_window, period_facts, period_of, time_cuts
from .places import assign_places, describe_places
from .quality import DUPLICATE
from .semantics import home_and_work
from .settings import Preparation
from .stage import Output
from .users import judge_users

# With fewer of the users in the last period than this, they were not tracked at the same time.
_SHARED_CALENDAR = 1 / 3


def _in_order() -> WindowSpec:
    # Not a constant: a window cannot be made before the session has started.
    return Window.partitionBy("user_id").orderBy("position")


def read_visits(spark: SparkSession, source: Source, scheme: PlaceScheme, as_given: bool) -> DataFrame:
    """Typed rows with `reject_reason`, and `row`, their place in the files."""

    def numbered(tables: Iterator[tuple[int, pa.Table]]) -> Iterator[pa.Table]:
        before = 0
        for piece, rows in tables:
            yield rows.append_column("row", [(piece << 40) + before + np.arange(len(rows))])
            before += len(rows)

    rows = read_source(spark, source, row_schema(source.layout).append(pa.field("row", pa.int64())), numbered)
    if scheme.method == "given":
        unplaced = F.when(F.col("place_id").isNull(), "missing place")
    else:
        unplaced = F.when(F.col("lon").isNull() | F.col("lat").isNull(), "missing coordinates")
    rows = rows.withColumn(REASON, F.coalesce(REASON, unplaced))
    if not as_given:
        same = Window.partitionBy(REASON, "user_id", "started_at", "place_id", "lon", "lat")
        repeated = F.row_number().over(same.orderBy(F.desc("finished_at"), F.desc("last_seen_at"), "category")) > 1
        rows = rows.withColumn(REASON, F.coalesce(REASON, F.when(repeated, DUPLICATE)))
    return rows.localCheckpoint()


def visit_tables(
    rows: DataFrame, fix_days: DataFrame | None, scheme: PlaceScheme, settings: Preparation, given: set[str]
) -> Output:
    """`given` names which of `split` and `is_target` the rows bring; with either, none is filtered or moved."""
    if scheme.method != "given":
        rows = assign_places(rows, scheme)
    ties = ["row"] if given else ["finished_at", "place_id", "lon", "lat"]
    position = F.row_number().over(Window.partitionBy("user_id").orderBy("started_at", *ties)) - 1
    is_target = (F.col("position") > 0) & (F.col("is_target") if "is_target" in given else F.lit(True))
    rows = rows.withColumn("position", position).withColumn("is_target", is_target).localCheckpoint()
    rows, how = (rows, "as given") if "split" in given else _with_periods(rows, settings)

    judged = judge_users(rows, fix_days, settings, bool(given)).localCheckpoint()
    period = F.when((F.col("split") == TRAIN) & ~F.col("trains"), HISTORY).otherwise(F.col("split"))
    visits = (
        rows.join(judged.where("kept").select("user_id", "trains"), "user_id", "inner")
        .withColumn("split", period)
        .withColumn("is_target", F.col("is_target") & (F.col("split") != HISTORY))
        .localCheckpoint()
    )
    anchors = home_and_work(visits, settings.timezone).localCheckpoint()
    place = F.col("place_id")
    activity = F.when(place == F.col("home_place_id"), "home").when(place == F.col("work_place_id"), "work")
    labelled = visits.join(anchors, "user_id", "left").withColumns(
        {"activity": activity.otherwise("other"), "shard": shard_of("user_id")}
    )
    tables = {
        "visits": labelled.sortWithinPartitions("shard", "user_id", "position"),
        "users": judged.join(anchors, "user_id", "left"),
        "places": describe_places(visits, scheme),
        "transitions": _transitions(visits),
    }
    return Output(tables, facts={"split": how, **period_facts(visits, "user_id", "started_at")})


def _with_periods(rows: DataFrame, settings: Preparation) -> tuple[DataFrame, str]:
    """A visit belongs to the period in which it ends, so that no training row depends on later fixes."""
    split, why = settings.split, ""
    if split.by != "user":
        end = F.unix_seconds(F.coalesce("finished_at", "last_seen_at", "started_at"))
        ended = rows.withColumn("ended_s", F.max(end).over(_in_order().rowsBetween(Window.unboundedPreceding, 0)))
        cuts = time_cuts(ended, F.col("ended_s"), split, settings.timezone)
        outside = outside_window(F.col("ended_s"), cuts, split)
        by_time = ended.withColumn("split", F.when(outside, HISTORY).otherwise(period_of(F.col("ended_s"), *cuts)))
        if split.by == "time" or split.validation_from or split.train_days:
            return by_time, describe_cuts(cuts, settings.timezone, split.train_days)
        last = F.col("ended_s") >= cuts[1 if split.test else 0]
        users, reaching = ended.agg(
            F.count_distinct("user_id"), F.count_distinct(F.when(last, F.col("user_id")))
        ).collect()[0]
        if reaching >= users * _SHARED_CALENDAR:
            return by_time, describe_cuts(cuts, settings.timezone)
        why = f", because only {reaching} of {users} users would reach the {TEST} period of a split by time"
    count = F.count("*").over(Window.partitionBy("user_id"))
    starts = (F.floor(count * share + 1e-6) for share in split.quantiles)
    return rows.withColumn("split", period_of(F.col("position"), *starts)), f"per user{why}"


def _transitions(visits: DataFrame) -> DataFrame:
    training_place = F.when(F.col("split") == TRAIN, F.col("place_id"))
    moves = visits.select(
        "user_id",
        F.lag(training_place).over(_in_order()).alias("from_place_id"),
        training_place.alias("to_place_id"),
    )
    counts = F.count("*").alias("transitions"), F.count_distinct("user_id").alias("users")
    return moves.dropna().groupBy("from_place_id", "to_place_id").agg(*counts)
