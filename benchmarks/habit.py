"""habit beyond its usual score. All but `strangers` use the champion, so run the configs first.

python benchmarks/habit.py strangers CONFIG [key=value ...]         on users left out of training
python benchmarks/habit.py transfer CONFIG OTHER [key=value ...]    CONFIG's model on OTHER's test targets
python benchmarks/habit.py ongoing CONFIG [key=value ...]           asked at random moments during stays
python benchmarks/habit.py speed CONFIG [key=value ...]             to train, and to answer
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch

import mobility
from mobility.learning.job import Job, Worker
from mobility.learning.metrics import Ranks
from mobility.tasks.next_location import train as training
from mobility.tasks.next_location.evaluate import evaluate, summarise
from mobility.tasks.next_location.models.habit.dataset import with_ongoing
from mobility.tasks.next_location.models.markov import recent_markov
from mobility.tasks.next_location.samples import Histories

SERVED = ["user_id", "place_id", "started_at", "last_seen_at", "finished_at", "lon", "lat", "category"]


def show(title: str, model, histories: Histories, samples) -> None:
    for name, scorer in {"habit": model.scorer(histories), "recent-markov": recent_markov(histories)}.items():
        metrics = summarise(evaluate(scorer, histories, samples), Worker())
        print(title, name, {key: round(value, 3) for key, value in metrics.items()})


def strangers(config: str, *overrides: str) -> None:
    """Each half of the users is scored by a model that was trained and stopped on the other half."""
    project = mobility.open(config, *overrides)
    project.prepare()
    visits, scored = project.table("visits")[[*SERVED, "split", "is_target"]].dropna(axis=1, how="all"), []
    users = np.random.default_rng(0).permutation(visits["user_id"].unique())
    for half in np.array_split(users, 2):
        is_past = visits["user_id"].isin(half) & (visits["split"] != "test")
        # As test rows that are not targets, these are read as history and nothing else.
        rows = visits.assign(split=visits["split"].mask(is_past, "test"), is_target=visits["is_target"] & ~is_past)
        with TemporaryDirectory() as folder:
            rows.to_parquet(file := Path(folder, "visits.parquet"))
            settings = {"name": "half", "timezone": project.config.timezone, "workspace": folder}
            fold = mobility.open(
                {
                    **settings,
                    "input": {"visits": file},
                    "model": project.config.model.model_dump(mode="json"),
                },
                "ray.workers=0",
            )
            fold.run()
            scored.append(fold.table("predictions").query("model == 'habit' and user_id in @half"))
    found = pd.concat(scored)
    ranks = Ranks(found["rank"].fillna(1).to_numpy(int), found["ties"].fillna(0).to_numpy(int))
    print(f"{len(found):,} targets, {found['new_user'].mean():.0%} of new users:", end=" ")
    print(f"acc@1 {ranks.hits(1).mean():.3f}, mrr {ranks.reciprocal().mean():.3f}")


def transfer(config: str, other: str, *overrides: str) -> None:
    model, there = (
        mobility.open(config, *overrides).model().get_raw_model().model,
        mobility.open(other, *overrides),
    )
    # The two data sets' ids mean different things, so none of the model's places may match.
    histories = Histories.of_table(there.tables.read("visits"), there.config.timezone, "elsewhere " + model.places)
    show(f"{config} on {other}:", model, histories, histories.samples("test"))


def ongoing(config: str, *overrides: str) -> None:
    project = mobility.open(config, *overrides)
    model = project.model().get_raw_model().model
    histories = Histories.of_table(project.tables.read("visits"), project.config.timezone, model.places)
    samples = with_ongoing(histories, histories.samples("test"), 1, seed=0)
    show(f"{config} during stays:", model, histories, samples[samples.ongoing])


def seconds(action, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def speed(config: str, *overrides: str) -> None:
    project = mobility.open(config, *overrides)
    job = Job(project.tables, project.config.model, project.config.timezone, 0, project.workspace.cache)
    with TemporaryDirectory() as out:
        took = seconds(lambda: training.train(job, training.plan(job), Worker(), Path(out)), 1)
    print(f"training and scoring: {took:.0f} s on {torch.get_num_threads()} threads")

    model, visits = project.model(), project.table("visits")[SERVED].dropna(axis=1, how="all")
    lengths = visits.groupby("user_id").size().sort_values()
    for label, user in {"first call": 0, "median user": len(lengths) // 2, "longest history": -1}.items():
        rows = visits[visits["user_id"] == lengths.index[user]]
        took = seconds(lambda rows=rows: model.predict(rows), 1 if label == "first call" else 200)
        print(f"{label}, {len(rows):,} visits: {1000 * took:.1f} ms")
    drawn = pd.DataFrame({"user_id": np.random.default_rng(0).choice(lengths.index, 10_000)})
    many = drawn.reset_index().merge(visits).assign(user_id=lambda rows: rows.pop("index").astype(str))
    print(f"10,000 resampled users, {len(many):,} visits: {seconds(lambda: model.predict(many), 3):.1f} s")


if __name__ == "__main__":
    {check.__name__: check for check in (strangers, transfer, ongoing, speed)}[sys.argv[1]](*sys.argv[2:])
