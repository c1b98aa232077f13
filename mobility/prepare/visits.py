"""Stays or ready-made visits to the tables that next-location models train on."""

from pyspark.sql import DataFrame, Window, WindowSpec
from pyspark.sql import functions as F

from ..core.progress import say
from ..core.schemas import FIX_DAYS, INPUT_VISITS, PLACES, STAYS, TRANSITIONS, USERS, VISITS
from ..core.splits import HISTORY, TEST, TRAIN, describe_cuts
from .areas import scheme_facts, scheme_for
from .fallbacks import FALLBACK, fallback_points
from .frames import shard_of
from .periods import outside_window, period_facts, period_of, time_cuts
from .places import describe_places
from .runner import Findings, StageRunner
from .semantics import home_and_work
from .settings import Preparation
from .spatial import assign_places
from .users import judge_users

# With fewer of the users in the last period than this, they were not tracked at the same time.
_SHARED_CALENDAR = 1 / 3


def _in_order() -> WindowSpec:
    # Not a constant: a window cannot be made before the session has started.
    return Window.partitionBy("user_id").orderBy("position")


def build(run: StageRunner) -> Findings:
    engine, settings, from_fixes = run.engine, run.settings, STAYS in run.stage.reads
    read = {} if from_fixes else run.tables.facts(INPUT_VISITS.name)
    given = read.get("given", [])  # with `split` or `is_target` among these, no visit is filtered or moved
    scheme = scheme_for(run, read.get("own_ids", False))

    rows = run.read(STAYS).withColumn("category", F.lit(None).cast("string")) if from_fixes else run.read(INPUT_VISITS)
    if scheme.method != "given":
        rows = assign_places(engine, rows, scheme, {"place_id": ""})
    rows = engine.saved(in_sequence(rows, given))
    rows, how = (rows, "as given") if "split" in given else _with_periods(rows, settings)
    quality, training = {}, F.col("split") == TRAIN
    fallbacks = fallback_points(rows.where(training)) if from_fixes and settings.stays.method == "robust" else []
    if fallbacks:
        read_stays, points = rows.count(), engine.spark.createDataFrame(fallbacks, "lon double, lat double")
        rows = engine.saved(in_sequence(rows.join(points, ["lon", "lat"], "left_anti"), given))
        quality["stays"] = {None: (left := rows.count()), FALLBACK: read_stays - left}
    users = engine.saved(judge_users(rows, _fix_days(run) if from_fixes else None, settings, bool(given)))
    visits = engine.saved(of_kept_users(rows, users))
    places = describe_places(visits, scheme)
    anchors = engine.saved(home_and_work(visits.where(training), settings.timezone, settings.stays.method))

    run.write(VISITS, labelled(visits, anchors).sortWithinPartitions("shard", "user_id", "position"))
    run.write(USERS, users.join(anchors, "user_id", "left"))
    run.write(PLACES, places)
    run.write(TRANSITIONS, _transitions(visits))
    everyone, kept = users.agg(F.count("*"), F.count(F.when(F.col("kept"), 1))).collect()[0]
    say(f"  users: {kept:,} of {everyone:,} kept; split {how}")
    periods = period_facts(visits, F.col("ended_s"), "user_id", "started_at")
    return Findings(quality, {**scheme_facts(scheme), "split": how, "fallbacks": list(map(list, fallbacks)), **periods})


def _fix_days(run: StageRunner) -> DataFrame:
    """Kept fixes per user and day, and a row without a day for each user's rejected ones."""
    days = """
        SELECT user_id, CASE WHEN reason IS NULL THEN day END AS day,
               sum(CASE WHEN reason IS NULL THEN rows ELSE 0 END) AS fixes,
               sum(CASE WHEN reason IS NULL THEN 0 ELSE rows END) AS rejected
        FROM fix_counts WHERE user_id IS NOT NULL GROUP BY 1, 2"""
    run.write(FIX_DAYS, run.tables.query(days))
    return run.read_latest(FIX_DAYS)


def in_sequence(rows: DataFrame, given: list[str]) -> DataFrame:
    """Add `position`, `is_target`, and `ended_s`: when this visit and all before it had ended."""
    ties = ["row"] if given else ["finished_at", "place_id", "lon", "lat"]
    order = Window.partitionBy("user_id").orderBy("started_at", *ties)
    position = F.row_number().over(order) - 1
    end = F.unix_seconds(F.coalesce("finished_at", "last_seen_at", "started_at"))
    rows = rows.withColumns(
        {"position": position, "ended_s": F.max(end).over(order.rowsBetween(Window.unboundedPreceding, 0))}
    )
    return rows.withColumn(
        "is_target", (F.col("position") > 0) & (F.col("is_target") if "is_target" in given else F.lit(True))
    )


def of_kept_users(rows: DataFrame, users: DataFrame) -> DataFrame:
    """The training rows of someone who is not learned from become history."""
    period = F.when((F.col("split") == TRAIN) & ~F.col("trains"), HISTORY).otherwise(F.col("split"))
    return (
        rows.join(users.where("kept").select("user_id", "trains"), "user_id", "inner")
        .withColumn("split", period)
        .withColumn("is_target", F.col("is_target") & (F.col("split") != HISTORY))
    )


def labelled(visits: DataFrame, anchors: DataFrame) -> DataFrame:
    place = F.col("place_id")
    activity = F.when(place == F.col("home_place_id"), "home").when(place == F.col("work_place_id"), "work")
    return visits.join(anchors, "user_id", "left").withColumns(
        {"activity": activity.otherwise("other"), "shard": shard_of("user_id")}
    )


def _with_periods(rows: DataFrame, settings: Preparation) -> tuple[DataFrame, str]:
    """A visit belongs to the period in which it ends, so that no training row depends on later fixes."""
    split, why = settings.split, ""
    if split.by != "user":
        cuts = time_cuts(rows, F.col("ended_s"), split, settings.timezone)
        outside = outside_window(F.col("ended_s"), cuts, split)
        by_time = rows.withColumn("split", F.when(outside, HISTORY).otherwise(period_of(F.col("ended_s"), *cuts)))
        if split.by == "time" or split.validation_from or split.train_days:
            return by_time, describe_cuts(cuts, settings.timezone, split.train_days)
        last = F.col("ended_s") >= cuts[1 if split.test else 0]
        users, reaching = rows.agg(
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
