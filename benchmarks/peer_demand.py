"""LightGBM on mlforecast's features, one model for each number of steps ahead. It imports nothing of ours.

python benchmarks/peer_demand.py IN.parquet OUT.parquet STEPS_PER_DAY AHEAD...

IN has every series at every step: unique_id, ds (the step's number), y, split, and the calendar. The settings are
chosen on validation, for the first of AHEAD. It prints the seconds that the chosen ones took.
"""

import json
import sys
import time

import lightgbm as lgb
import numpy as np
import pandas as pd
from mlforecast import MLForecast
from mlforecast.lag_transforms import ExponentiallyWeightedMean, RollingMean, SeasonalRollingMean

TUNING_ROWS, TRAINING_ROWS = 400_000, 2_000_000  # the latest, of those that are drawn from
GRID = [
    {"num_leaves": leaves, "min_data_in_leaf": least, "feature_fraction": 0.7, "learning_rate": 0.07, "cat_smooth": 50}
    for leaves, least in ((15, 200), (63, 200), (63, 2000), (255, 500))
]


def features(rows: pd.DataFrame, per_day: int, ahead: int) -> pd.DataFrame:
    """None is from less than `ahead` steps before its row."""
    day, week = (-(-ahead // period) * period for period in (per_day, 7 * per_day))
    transforms = {ahead: [], day: [], week: []}
    transforms[ahead] += [RollingMean(size, 1) for size in {3, max(per_day, 7), 28 * per_day}]
    transforms[ahead] += [ExponentiallyWeightedMean(alpha) for alpha in (0.3, 0.1, 0.03)]
    transforms[day] += [SeasonalRollingMean(per_day, size, 1) for size in (4, 14, 56)]
    transforms[week] += [SeasonalRollingMean(7 * per_day, size, 1) for size in (3, 8)]
    lags = sorted({ahead, ahead + 1, ahead + 2, day, day + 1, day + per_day, week, week + 1, week + 7 * per_day})
    maker = MLForecast([], freq=1, lags=lags, lag_transforms=transforms)
    table = maker.preprocess(rows.drop(columns="split"), static_features=[], dropna=False)
    # How the series and the whole city stood beside the weeks before, when last seen.
    own = table[f"seasonal_rolling_mean_lag{week}_season_length{7 * per_day}_window_size8_min_samples1"]
    city = pd.DataFrame({"y": table["y"], "usual": own}).groupby(table["ds"]).sum()
    for span in (1, 3, 24):
        ratio = (city["y"].ewm(span=span).mean() + 1) / (city["usual"].ewm(span=span).mean() + 1)
        table[f"city_{span}"] = ratio.shift(ahead).reindex(table["ds"]).to_numpy(np.float32)
    table["usual_then"] = own.groupby(table["unique_id"]).shift(ahead)
    table["expected"] = own * table["city_3"]
    return table.assign(split=rows["split"], series=table["unique_id"].astype("category"))


def fitted(table: pd.DataFrame, settings: dict, most_rows: int) -> tuple[lgb.Booster, list[str]]:
    names = [name for name in table if name not in ("unique_id", "ds", "y", "split")]
    train, validation = (table[(table["split"] == period) & table["known"]] for period in ("train", "validation"))
    train = train.nlargest(2 * most_rows, "ds").sample(min(most_rows, len(train)), random_state=0)
    validation = validation.sample(min(most_rows // 4, len(validation)), random_state=0)
    data = lgb.Dataset(train[names], train["y"])
    held_out = [data.create_valid(validation[names], validation["y"])]
    settings = {**settings, "metric": "l2", "verbose": -1}
    return lgb.train(settings, data, 1000, held_out, callbacks=[lgb.early_stopping(20, verbose=False)]), names


def main(source: str, out: str, per_day: int, *aheads: int) -> None:
    rows, is_daily = pd.read_parquet(source), per_day == 1
    # Daily pairs span six orders of magnitude, and are scored on logs.
    rows["y"] = np.log1p(rows["y"]) if is_daily else rows["y"]
    table = features(rows, per_day, aheads[0])
    candidates = [{**settings, "objective": "l2" if is_daily else "poisson"} for settings in GRID]
    errors = [fitted(table, settings, TUNING_ROWS)[0].best_score["valid_0"]["l2"] for settings in candidates]
    chosen, parts = candidates[int(np.argmin(errors))], []
    started = time.perf_counter(), time.process_time()
    for ahead in aheads:
        model, names = fitted(table := features(rows, per_day, ahead), chosen, TRAINING_ROWS)
        test = table[table["split"] == "test"]
        mean = model.predict(test[names])
        parts.append(test[["unique_id", "ds"]].assign(steps_ahead=ahead, mean=np.expm1(mean) if is_daily else mean))
    spent = {"seconds": time.perf_counter() - started[0], "cpu_seconds": time.process_time() - started[1]}
    pd.concat(parts).to_parquet(out)
    print(json.dumps({**spent, "settings": chosen, "validation_errors": errors}))


if __name__ == "__main__":
    main(*sys.argv[1:3], *map(int, sys.argv[3:]))
