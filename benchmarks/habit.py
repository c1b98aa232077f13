"""habit beyond its usual score. `transfer` and `speed` use the champion, so run the configs first.

python benchmarks/habit.py seeds CONFIG [key=value ...]             test scores over three seeds: where, when, during
                                                                    stays, and held to the published models' information
python benchmarks/habit.py ablations CONFIG [key=value ...]         validation scores without each group of evidence
python benchmarks/habit.py strangers CONFIG [key=value ...]         on users left out of training
python benchmarks/habit.py transfer CONFIG OTHER [key=value ...]    CONFIG's model on OTHER's test targets
python benchmarks/habit.py speed CONFIG [key=value ...]             to train, and to answer
"""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from scipy.stats import ttest_ind

import mobility
from mobility.core.clock import DAY_S
from mobility.learning.job import Job, Worker
from mobility.learning.metrics import Ranks
from mobility.tasks.next_location import train as training
from mobility.tasks.next_location.evaluate import evaluate, rank_scores, summarise
from mobility.tasks.next_location.forecaster import in_batches
from mobility.tasks.next_location.leaving import leaving_metrics
from mobility.tasks.next_location.models.habit.dataset import with_ongoing
from mobility.tasks.next_location.models.markov import recent_markov
from mobility.tasks.next_location.samples import Histories, Samples
from mobility.tasks.next_location.settings import Evidence

SEEDS = (0, 1, 2)
SERVED = ["user_id", "place_id", "started_at", "last_seen_at", "finished_at", "lon", "lat", "category"]


def trained(project):
    """habit as `mobility train` makes it, with the histories, but not scored, stored or registered."""
    config = project.config
    job = Job(project.tables, config.model, config.timezone, config.seed, project.workspace.cache)
    return training.fitted(job, training.plan(job), Worker())[:2]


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


def as_published(model, histories: Histories, samples: Samples, days: int) -> Ranks:
    """Each target's history is its person's training visits and last days, and only training places can be named.

    As in the published code, all other places are one, with no position or category.
    """
    is_training, table = histories.in_period("train"), histories.table
    can_name = np.isin(np.arange(histories.place_count), histories.place[is_training])
    names = pd.Index(histories.place_ids(np.flatnonzero(can_name)))
    for name, blank in {"place_id": "unseen", "lon": None, "lat": None, "category": None}.items():
        column = pc.if_else(can_name[histories.place], table[name], pa.scalar(blank, table[name].type))
        table = table.set_column(table.column_names.index(name), name, column)
    since, parts = histories.first_since(samples.current, samples.asked_at - days * DAY_S), []
    for rows in np.array_split(np.arange(len(samples)), len(samples) // 512 + 1):
        pasts = [np.arange(histories.bounds[histories.user[now]], now + 1) for now in samples.current[rows]]
        pasts = [past[is_training[past] | (past >= first)] for past, first in zip(pasts, since[rows], strict=True)]
        lengths = list(map(len, pasts))
        visits = table.take(np.concatenate(pasts)).drop_columns("user_id")
        held = Histories(visits.append_column("user_id", [np.repeat(rows, lengths)]), histories.timezone, model.places)
        scores = model.scorer(held)(replace(samples[rows], current=np.cumsum(lengths) - 1))
        ids = held.place_ids(np.maximum(scores.places, 0))
        named = (scores.places >= 0) & (names.get_indexer(ids.ravel()).reshape(ids.shape) >= 0)
        is_true = named & (ids == histories.place_ids(histories.place[samples.current[rows] + 1])[:, None])
        ranks = Ranks.of(np.where(named, scores.probability, np.nan), np.where(is_true.any(1), is_true.argmax(1), -1))
        parts.append([ranks.best, ranks.ties])
    return Ranks(*np.concatenate(parts, axis=1))


def during_stays(model, histories: Histories, samples: Samples) -> dict[str, float]:
    """At random moments of the stays before the targets, four for each, so that long stays are asked about most."""
    moments = with_ongoing(histories, samples, 4, seed=0)[len(samples) :]
    scorers = {"habit": model.scorer(histories), "recent-markov": recent_markov(histories)}
    found = {
        f"during, {name}": evaluate(scorer, histories, moments).ranks.hits(1).mean() for name, scorer in scorers.items()
    }
    if times := model.leaving_times(histories):
        at, early, late = np.concatenate(list(map(times, in_batches(moments)))).T
        left = (histories.started + histories.length_s)[moments.current]
        found |= {
            "during, mae_min": np.abs(at - left).mean() / 60,
            "during, 80%": np.mean((early <= left) & (left <= late)),
        }
    return found


def over_seeds(config: str, overrides: Sequence[str], score: Callable[..., dict[str, float]]) -> pd.DataFrame:
    """A row per seed, in percent but for minutes and ECE."""
    rows = []
    for seed in SEEDS:
        project = mobility.open(config, *overrides, f"seed={seed}")
        project.prepare()
        model, histories = trained(project)
        rows.append(score(model, histories))
    return pd.DataFrame(rows).apply(lambda column: column * (1 if column.name.endswith(("_min", "ece")) else 100))


def scores_in(period: str, model, histories: Histories) -> dict[str, float]:
    found = summarise(evaluate(model.scorer(histories), histories, histories.samples(period)), Worker())
    if times := model.leaving_times(histories):
        found |= leaving_metrics(times, histories, period, model.builder.from_fixes, Worker())
    return found


def seeds(config: str, *overrides: str) -> None:
    def score(model, histories: Histories) -> dict[str, float]:
        test = histories.samples("test")
        found = scores_in("test", model, histories) | during_stays(model, histories, test)
        found["new to the person"] = histories.is_first_there[test.current + 1].mean()
        if not model.builder.from_fixes:  # GETNext and STHGCN read a day of check-ins, and MHSA a week of stays
            ranks = as_published(model, histories, test, 7 if model.builder.have_ends else 1)
            held = rank_scores(ranks, *np.zeros((2, len(test)), bool))
            found |= {
                f"as published, {key}": held[key].mean() for key in ("acc@1", "acc@5", "acc@10", "mrr", "ndcg@10")
            }
        return found

    print(config, *overrides)
    print(over_seeds(config, overrides, score).agg(["mean", "std"]).T.round(3).to_string())


def ablations(config: str, *overrides: str) -> None:
    """A star marks p < 0.05 in Welch's test over the seeds, with no correction for the number of tests."""
    keys, score = ["acc@1", "mrr", "leaving_mae_min"], partial(scores_in, "validation")
    full = over_seeds(config, overrides, score).filter(keys)
    print(config, *overrides, "\nfull:", *(f"{key} {full[key].mean():.1f} (sd {full[key].std():.2f})" for key in full))
    groups = [group for group in get_args(Evidence) if group != "categories" or has_categories(config, overrides)]
    for group in groups:
        less = over_seeds(config, [*overrides, f"model.without=[{group}]"], score)
        changes = {
            key: (less[key].mean() - full[key].mean(), ttest_ind(less[key], full[key], equal_var=False)) for key in full
        }
        print(
            f"without {group}:",
            *(f"{key} {by:+.1f}{'*' * int(test.pvalue < 0.05)};" for key, (by, test) in changes.items()),
            flush=True,
        )


def has_categories(config: str, overrides: Sequence[str]) -> bool:
    return mobility.open(config, *overrides).table("places")["category"].notna().any()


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
    {check.__name__: check for check in (seeds, ablations, strangers, transfer, speed)}[sys.argv[1]](*sys.argv[2:])
