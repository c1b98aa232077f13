"""The paper's user filters, and each person's fate."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from ..core.clock import DAY_S
from ..core.splits import TEST, TRAIN, VALIDATION
from .frames import local_seconds
from .settings import Preparation


def judge_users(visits: DataFrame, fix_days: DataFrame | None, settings: Preparation, as_given: bool) -> DataFrame:
    """One row per user, with `kept`, `reason`, and `trains`: whether their training rows are learned from.

    That is judged on the training period alone, so that later rows cannot change a model.
    """
    rules, training = settings.users, F.col("split") == TRAIN
    started = F.unix_seconds("started_at")
    earliest = F.lag(started, rules.min_samples - 1).over(Window.partitionBy("user_id").orderBy("position"))
    fills_window = (F.col("position") >= rules.min_samples) & (started - earliest <= rules.window.total_seconds())
    users = (
        visits.withColumn("fills_window", fills_window | F.lit(as_given))
        .groupBy("user_id")
        .agg(
            F.count("*").alias("visits"),
            F.bool_or("fills_window").alias("has_window"),
            F.bool_or(F.col("fills_window") & training).alias("trains"),
            F.max(F.when(training, F.floor(local_seconds("finished_at", settings.timezone) / DAY_S))).alias("last_day"),
            *(
                F.count_if(F.col("is_target") & (F.col("split") == period)).alias(f"{period}_targets")
                for period in (TRAIN, VALIDATION, TEST)
            ),
        )
    )
    if fix_days is None:
        users = users.withColumns(dict.fromkeys(("fixes", "rejected_fixes", "active_days"), F.lit(None).cast("long")))
        sparse = F.lit(False)
    else:
        in_training = F.unix_date("day") < F.col("last_day")
        density = (
            fix_days.join(users.select("user_id", "last_day"), "user_id", "left")
            .groupBy("user_id")
            .agg(
                F.sum("fixes").alias("fixes"),
                F.sum("rejected").alias("rejected_fixes"),
                F.count("day").alias("active_days"),
                F.avg(F.when(in_training, F.col("fixes"))).alias("train_fixes_per_day"),
            )
        )
        dense_in_training = F.coalesce("train_fixes_per_day", F.lit(0)) >= rules.min_fixes_per_day
        users = density.join(users, "user_id", "left").withColumn("trains", F.col("trains") & dense_in_training)
        sparse = F.col("fixes") < F.col("active_days") * rules.min_fixes_per_day
    users = users.fillna(False, ["trains", "has_window"]).fillna(0, ["visits"])

    too_few_samples = f"fewer than {rules.min_samples} samples in any {rules.model_dump()['window']}"
    reason = (
        F.when(F.col("trains"), None)
        .when(F.col("fixes") == 0, "every fix was rejected")
        .when(sparse, f"fewer than {rules.min_fixes_per_day:g} fixes per active day")
        .when(F.col("visits") == 0, "no stay")
        .when(~F.col("has_window"), too_few_samples)
    )
    users = users.withColumn("reason", reason)
    if rules.sample_users:
        users = users.withColumn("reason", _unless_drawn(rules.sample_users, settings.seed))
    kept = F.col("reason").isNull()
    trains = kept & F.col("trains")
    targets = {f"{period}_targets": trains if period == TRAIN else kept for period in (TRAIN, VALIDATION, TEST)}
    used = {name: F.when(counts, F.col(name)).otherwise(0) for name, counts in targets.items()}
    return users.withColumns({"kept": kept, "trains": trains, **used})


def _unless_drawn(count: int, seed: int) -> Column:
    """Those who can train are drawn first, so that later rows do not change who is learned from."""
    draw = Window.partitionBy(F.col("reason").isNull()).orderBy(
        F.desc("trains"), F.xxhash64("user_id", F.lit(seed)), "user_id"
    )
    return F.coalesce("reason", F.when(F.row_number().over(draw) > count, "not in the sample"))
