"""pulse beside its baselines and LightGBM, by each data set's protocol.

python benchmarks/demand.py PEER_PYTHON [nyc-bike | japan-od | nyc-green]... [KEY=VALUE]...

PEER_PYTHON has mlforecast 1.1.0, lightgbm 4.7.0 and pyarrow. `-` leaves the peer out.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import mobility
from mobility.core.clock import DAY_S, weekday
from mobility.learning.job import Worker
from mobility.project import Project
from mobility.project.training import job_of
from mobility.tasks.demand.dataset import Dataset
from mobility.tasks.demand.distribution import coverage
from mobility.tasks.demand.evaluate import backtest_steps, in_batches, scorable

HERE = Path(__file__).parent
AHEADS = {"nyc-bike": [1], "japan-od": [1, 2, 3, 4, 5, 6, 7], "nyc-green": [1, 24]}


def backtests(project: Project, dataset: Dataset, aheads: list[int]) -> pd.DataFrame:
    """The champion's forecasts, with what `predictions` leaves out: the PIT and, for days, the mean log."""
    model, plan, parts, first = project.model().get_raw_model().model, dataset.plan, [], 0
    origin, target = backtest_steps(dataset.blocks[0], plan.periods["test"], plan.problem.horizon, np.inf)
    wanted = np.isin(target - origin + 1, aheads)
    for history in map(dataset.history, dataset.parts):
        answer = model.given(history)
        for asked in in_batches(history, origin[wanted], target[wanted]):
            answers, actual = scorable(history, answer, asked)
            columns = {name: values.to_pandas() for name, values in answers.labels().items()}
            rows = pd.DataFrame({**columns, "unique_id": first + answers.asked.series, "ds": answers.asked.target})
            rows["covered"] = coverage(actual, answers.positions)
            if plan.problem.step_s == DAY_S:
                rows["mean_log"] = mean_log(answers.forecast.mean.astype(float), answers.forecast.shape.astype(float))
            parts.append(rows)
        first += len(history.counts.series)
    return pd.concat(parts, ignore_index=True)


def mean_log(mean: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """E log(1 + Y), by Frullani's integral of the negative binomial's Laplace transform."""
    logs, width = np.linspace(-26, 4, 90, retstep=True)
    t = np.exp(logs)[:, None]
    return width * np.sum(np.exp(-t) * -np.expm1(-shape * np.log1p(-np.expm1(-t) * mean / shape)), axis=0)


def lightgbm(python: str, dataset: Dataset, aheads: list[int]) -> tuple[pd.DataFrame, dict]:
    plan, steps = dataset.plan, dataset.plan.coverage.steps
    values = np.hstack([part.values.toarray() for part in dataset.parts])
    split = np.full(len(steps), "history", object)
    for period, own in plan.periods.items():
        split[own] = period
    calendar = {"ds": np.arange(len(steps)), "split": pd.Categorical(split), "known": plan.coverage.known}
    calendar |= {"slot": steps.local_s % DAY_S // steps.step_s, "weekday": weekday(steps.local_s)}
    calendar["kind"] = plan.problem.calendar.kind(steps.local_s)
    rows = pd.DataFrame(calendar).iloc[np.tile(np.arange(len(steps)), values.shape[1])].reset_index(drop=True)
    rows = rows.assign(unique_id=np.repeat(np.arange(values.shape[1]), len(steps)), y=values.T.ravel())
    with TemporaryDirectory() as folder:
        rows.to_parquet(source := f"{folder}/in.parquet")
        command = [python, HERE / "peer_demand.py", source, out := f"{folder}/out.parquet", steps.per_day, *aheads]
        told = json.loads(subprocess.check_output(list(map(str, command))))
        return pd.read_parquet(out), told


def rms(errors: pd.Series) -> float:
    return float(np.sqrt(np.mean(errors**2)))


def bias(rows: pd.DataFrame) -> float:
    return 100 * (rows["mean"].sum() / rows["actual"].sum() - 1)


def nyc_bike(rows: pd.DataFrame) -> Iterator[tuple[str, float]]:
    rows = rows[rows.groupby("region_id")["actual"].transform("sum") > 0]
    error = rows["mean"] - rows["actual"]
    for measure in ("departures", "arrivals"):
        yield f"masked MAE, {measure}", error[(rows["measure"] == measure) & (rows["actual"] > 5)].abs().mean()
    yield from {"MAE": error.abs().mean(), "RMSE": rms(error), "bias %": bias(rows)}.items()
    yield "coverage %", 100 * rows["covered"].mean()


def japan_od(rows: pd.DataFrame) -> Iterator[tuple[str, float]]:
    """Whole windows, over all 47 x 47 pairs. A pair that has yet to occur is forecast as 0."""
    rows = rows[rows["ds"] - rows["steps_ahead"] + 7 <= rows["ds"].max()]
    cells = rows[["ds", "steps_ahead"]].drop_duplicates()
    every = pd.read_parquet(HERE.parents[1] / "shared/data/demand/japan_od_2020.parquet")
    by_day = np.log1p(every["trips"]).pow(2).groupby((every["time"] - every["time"].min()).dt.days).sum()
    unseen = by_day[cells["ds"]].sum() - np.log1p(rows["actual"]).pow(2).sum()
    for name, logs in (
        ("median", np.log1p(rows["q50"])),
        ("mean", np.log1p(rows["mean"])),
        ("mean log", rows["mean_log"]),
    ):
        squares = ((logs - np.log1p(rows["actual"])) ** 2).sum(skipna=False)
        yield f"log RMSE, {name}", np.sqrt((squares + unseen) / len(cells) / 47**2)
    yield from {"MAE": (rows["q50"] - rows["actual"]).abs().mean(), "coverage %": 100 * rows["covered"].mean()}.items()


def nyc_green(rows: pd.DataFrame) -> Iterator[tuple[str, float]]:
    for ahead, own in rows.groupby("steps_ahead"):
        yield from {f"RMSE, {ahead} h": rms(own["mean"] - own["actual"]), f"bias %, {ahead} h": bias(own)}.items()
    yield "coverage %", 100 * rows["covered"].mean()


def compare(python: str, name: str, overrides: list[str]) -> None:
    with TemporaryDirectory() as workspace:
        project = mobility.open(HERE.parent / f"conf/{name}.yaml", f"workspace={workspace}", *overrides)
        project.prepare()
        started = time.perf_counter(), time.process_time()
        project.train()
        spent = time.perf_counter() - started[0], time.process_time() - started[1]
        print(f"{name}: `train` took {spent[0]:.1f} s ({spent[1]:.1f} s of CPU)")
        plan = project.task.training.plan(job := job_of(project.config, project.workspace))
        dataset = Dataset.read(job, Worker(), plan, plan.periods["train"], plan.periods["validation"])
        extras, where = backtests(project, dataset, AHEADS[name]), f"steps_ahead IN ({str(AHEADS[name])[1:-1]})"
        rows = project.tables.read("predictions", where=where).to_pandas()
    rows = rows.merge(extras, on=list(rows.columns.intersection(extras.columns)))
    own = rows["model"] == project.config.model.name
    rows.loc[~own, rows.columns.intersection(["covered", "mean_log"])] = np.nan
    if python != "-":
        theirs, told = lightgbm(python, dataset, AHEADS[name])
        print(f"LightGBM: {told}")
        theirs = rows[own].drop(columns=["mean", "q50", "covered"]).merge(theirs, on=["unique_id", "ds", "steps_ahead"])
        rows = pd.concat([rows, theirs.assign(model="LightGBM", mean_log=np.log1p(theirs["mean"]))], ignore_index=True)
    figures = globals()[name.replace("-", "_")]
    table = pd.DataFrame({model: dict(figures(part)) for model, part in rows.groupby("model")})
    print(table.round(4).to_string(na_rep=""), flush=True)


if __name__ == "__main__":
    for chosen in [word for word in sys.argv[2:] if "=" not in word] or AHEADS:
        compare(sys.argv[1], chosen, [word for word in sys.argv[2:] if "=" in word])
