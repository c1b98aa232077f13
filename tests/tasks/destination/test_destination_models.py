import json
import math
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import mobility
from mobility.learning.job import Worker
from mobility.tasks.destination import forecaster, samples
from mobility.tasks.destination.models.tprm import Equation3
from mobility.tasks.destination.samples import History, Trips, latest_training
from mobility.tasks.destination.settings import MODELS


@pytest.mark.parametrize("name", sorted(set(MODELS) - {"random"}))
def test_every_model_learns_the_planted_flows(trained, name):
    scores = trained(name).metrics["models"]
    assert set(scores) == {name, "counts"}
    assert scores[name]["pre@10"] > 4 * 10 / 250
    assert scores[name]["log_loss"] < math.log(250) - 0.4


def test_a_random_guess_scores_exactly_chance(trained):
    scores = trained("random").metrics["models"]["random"]
    assert [scores["pre@1"], scores["pre@50"], scores["log_loss"]] == pytest.approx([1 / 250, 50 / 250, math.log(250)])


def test_flow_beats_counts_and_needs_the_time_to_do_so(trained):
    whole, timeless = trained("flow").metrics["models"], trained("flow", without=("time",)).metrics["models"]
    assert whole["flow"]["log_loss"] < whole["counts"]["log_loss"] < timeless["flow"]["log_loss"]


def test_the_papers_classifiers_are_scored_and_not_served(trained):
    assert [name for name in MODELS if (trained(name).out / "model").exists()] == ["flow", "tprm", "counts"]


def test_every_test_trip_is_scored_and_one_that_ends_elsewhere_is_a_miss(taxis, trained):
    run, test = trained("flow"), taxis.table("trips").query("split == 'test'")
    rows, regions = (
        run.table("predictions").query("model == 'flow'"),
        set(taxis.table("regions")["region_id"]),
    )
    elsewhere = ~rows["destination_id"].isin(regions)
    assert len(rows) == len(test) and elsewhere.any()
    assert rows["rank"].isna().equals(elsewhere)
    assert run.metrics["test_samples"] == (test["origin_id"].isin(regions) & test["destination_id"].isin(regions)).sum()
    scores = run.metrics["models"]["flow"]
    assert scores["all_trips_pre@10"] == pytest.approx((rows["rank"] <= 10).mean())
    assert scores["pre@10"] == pytest.approx((rows.query("between_regions")["rank"] <= 10).mean())
    assert scores["median_error_m"] == pytest.approx(rows.query("between_regions")["error_m"].median(), abs=10)


def test_the_score_does_not_depend_on_batches_or_parts(taxis, trained, train_on, monkeypatch):
    whole = trained("tprm").metrics["models"]
    monkeypatch.setattr(forecaster, "_SCORES_AT_ONCE", 37 * 250)
    monkeypatch.setattr(samples, "_TRIPS_AT_ONCE", 10_000)
    parted = train_on(taxis, "tprm").metrics["models"]
    assert all(parted[name] == pytest.approx(whole[name], rel=1e-5) for name in whole)


_WORKER = """
import json, sys
from pathlib import Path
import mobility, torch.distributed
from mobility.tasks.destination import train as training
from mobility.learning.job import Job, Worker

config, out, rank, model = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
torch.distributed.init_process_group("gloo", f"file://{out}/meet", rank=rank, world_size=2)
project = mobility.open(config, f"model={model}")
job = Job(project.tables, project.config.model, project.config.timezone, 0, out)
print(json.dumps(training.train(job, training.plan(job), Worker(rank, 2), out).metrics))
"""


def test_two_workers_count_every_trip_once_and_learn_as_well_as_one(taxis, trained, tmp_path, loopback_only):
    alone = trained("flow")
    command = [sys.executable, "-c", _WORKER, taxis.config.file, tmp_path]
    both = '"$@" 1 "$MODEL" > /dev/null & "$@" 0 "$MODEL" && wait $!'
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "MODEL": alone.job.model.model_dump_json()}
    printed = subprocess.check_output([*loopback_only, "sh", "-c", both, "--", *command], env=environment, timeout=300)
    metrics = json.loads(printed.splitlines()[-1])
    assert metrics["models"]["counts"] == pytest.approx(alone.metrics["models"]["counts"])
    assert metrics["departures"]["low-rank"] == pytest.approx(alone.metrics["departures"]["low-rank"])
    assert metrics["models"]["flow"]["log_loss"] == pytest.approx(alone.metrics["models"]["flow"]["log_loss"], abs=0.05)
    assert len(pd.read_parquet(tmp_path / "tables" / "predictions")) == len(alone.table("predictions"))


def test_nothing_learned_depends_on_the_test_period_or_the_order_of_rows(taxis, trained, train_on, tmp_path):
    raw = pd.read_parquet(taxis.config.input.trips)
    test_from = taxis.table("trips").query("split == 'test'")["started_at"].min()
    later = raw["started_at"] >= test_from.tz_convert(taxis.config.timezone).tz_localize(None)
    raw.loc[later, ["destination_lon", "destination_lat"]] = -30.02, 38.02
    (tmp_path / "trips").mkdir()
    for part in range(2):
        raw[::-1][part::2].to_parquet(tmp_path / "trips" / f"{part}.parquet")
    changed = mobility.open(
        taxis.config.file, "regions.count=250", f"input.trips={tmp_path / 'trips'}", f"workspace={tmp_path}"
    )
    changed.prepare()
    for table in ("regions", "region_pois"):
        pd.testing.assert_frame_equal(changed.table(table), taxis.table(table))
    for name in ("flow", "tprm"):
        before, after = trained(name), train_on(changed, name)
        assert after.metrics["models"] != before.metrics["models"]
        for file in ("weights.safetensors", "arrays.safetensors", "card.json"):
            assert (after.out / "model" / file).read_bytes() == (before.out / "model" / file).read_bytes()
        for table in ("functions", "region_functions", "region_vectors"):
            pd.testing.assert_frame_equal(after.table(table), before.table(table))


def test_max_trips_keeps_the_latest_of_the_training_period(taxis):
    where = latest_training(taxis.tables, Worker(), 1000)
    kept = taxis.tables.read("trips", ["started_at"], f"{where} AND split = 'train'").to_pandas()["started_at"]
    every = taxis.table("trips").query("split == 'train'")["started_at"]
    assert sorted(kept) == sorted(every[every >= every.nlargest(1000).min().floor("h")])


def test_equation_3_and_its_gradient_are_the_binary_cross_entropy_of_a_softmax():
    logits = torch.randn(5, 7, dtype=torch.float64, generator=torch.Generator().manual_seed(0), requires_grad=True)
    truth = torch.tensor([0, 3, 3, 6, 1])
    plain = torch.nn.functional.binary_cross_entropy(logits.softmax(1), torch.eye(7).double()[truth], reduction="sum")
    ours = Equation3.apply(logits, truth)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(loss / 3, logits)[0] for loss in (ours, plain)))


def trips_of(*rows):
    """From (origin, destination, started, finished)."""
    origin, destination, started, finished = np.array(rows).T
    return Trips(
        origin, np.ones(len(rows), bool), destination, 0 * origin, started, finished, 0.0 * origin, 0.0 * origin
    )


def test_a_trip_is_told_of_the_latest_finished_trip_and_not_of_one_under_way():
    history = History(trips_of((0, 5, 10, 100), (0, 6, 20, 30), (1, 7, 25, 26), (0, 8, 40, 40), (0, 4, 101, 200)), 9)
    assert history.trips.destination.tolist() == [5, 6, 8, 4, 7]
    assert history.previous.tolist() == [history.no_trip, history.no_trip, 6, 5, history.no_trip]
    assert history.earlier(trips_of((0, 0, 40, 50), (1, 0, 40, 50)), 3).tolist() == [[-1, 0, 1], [-1, -1, 4]]
