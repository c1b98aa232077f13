"""A new file each day, with nobody watching."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from typer.testing import CliRunner

import mobility
from mobility.cli import commands

FIRST, KNOWN = pd.Timestamp("2024-05-06"), 16
OPENS = KNOWN + 2


def date_of(day):
    return str((FIRST + pd.Timedelta(days=day)).date())


def deliver(config, day, keep=slice(None)):
    """Each trip goes to the next station, or to any; a seventh station opens on one of the days."""
    random, stations = np.random.default_rng(day), 6 + (day >= OPENS)
    origin, anywhere = random.integers(stations, size=(2, 1000))
    trips = {
        "started_at": FIRST + pd.to_timedelta(day * 86400 + np.sort(random.choice(86400, 1000, replace=False)), "s"),
        "start_station_id": origin,
        "end_station_id": np.where(random.random(1000) < 0.5, (origin + 1) % 6, anywhere),
    }
    pd.DataFrame(trips)[keep].to_csv(config.parent / "feed" / f"synthetic-{date_of(day)}.csv", index=False)


def ask(command, config, *options, code=0):
    done = CliRunner().invoke(commands, [command, str(config), "--json", *options])
    assert done.exit_code == code, done.exception or done.output
    return json.loads(done.stdout)


def tags(config, key):
    return [version.tags.get(key) for version in mobility.open(config)._registry.versions()]


def files_of(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def first_run(spark, tmp_path_factory):
    config = tmp_path_factory.mktemp("daily") / "bikes.yaml"
    settings = {"name": "bikes", "timezone": "America/Chicago", "workspace": "work", "model": "counts"}
    rolling = {"train_days": 14, "validation_days": 3}
    config.write_text(yaml.dump({**settings, "input": {"trips": "feed", "synthetic": True}, "split": rolling}))
    (config.parent / "feed").mkdir()
    for day in range(KNOWN):
        deliver(config, day)
    unprepared = ask("status", config)
    assert (set(unprepared["stages"].values()), unprepared["champion"]) == ({"stale"}, None)
    assert not (config.parent / "work").exists()
    return config, ask("run", config, "--strict")


@pytest.fixture
def config(first_run, tmp_path):
    return shutil.copytree(first_run[0].parent, tmp_path / "copy") / "bikes.yaml"


def test_a_run_says_what_it_did(first_run):
    config, found = first_run
    assert found["stages"] == dict.fromkeys(["Trips", "Regions and flows", "POIs", "Training", "Report"], "ran")
    assert found["quality"]["trips"] == {"read": 1000 * KNOWN, "kept": 1000 * KNOWN, "rejected": {}}
    assert (found["champion"], found["version"], found["promotion"]) == (1, 1, "promoted")
    assert (found["feed"]["ok"], found["data_until"]) == (True, date_of(KNOWN - 1))
    assert found["metrics"] == json.loads((config.parent / "work/metrics.json").read_text())


def test_with_nothing_to_do_stdout_is_one_object_and_nothing_heavy_is_loaded(config):
    deliver(config, KNOWN, slice(100))  # an unfinished day takes further queries
    assert ask("run", config, "--strict")["champion_data_until"] == date_of(KNOWN - 1)
    command = [sys.executable, "-X", "importtime", "-m", "mobility", "run", config, "--json", "--strict"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert set(json.loads(done.stdout)["stages"].values()) == {"up to date"}
    assert {"torch", "mlflow", "pandas", "matplotlib", "pyspark"} & set(done.stderr.split()) == set()


def test_status_writes_nothing_and_scores_the_served_champion_on_later_trips_only(config):
    project = mobility.open(config)
    assert project.status()["champion_score"] is None
    deliver(config, KNOWN)
    assert set(project.status()["stages"].values()) == {"stale"}
    assert list(ask("prepare", config)["stages"].values()) == ["ran"] * 3 + ["stale"] * 2
    with project.workspace.locked():
        before, score = files_of(config.parent), ask("status", config)["champion_score"]
        assert files_of(config.parent) == before
    trips = pd.read_csv(config.parent / f"feed/synthetic-{date_of(KNOWN)}.csv")
    answers = project.model().predict(trips[["started_at", "start_station_id"]], {"top": 6})
    right = answers[answers["region_id"].astype(int) == trips["end_station_id"].to_numpy()[answers["row"]]]
    assert (score["targets"], score["log_loss"]) == (1000, pytest.approx(-np.log(right["probability"]).mean(), 1e-4))
    assert "scored log_loss" in CliRunner().invoke(commands, ["status", str(config)]).stdout


def test_a_failure_is_an_object_too(config):
    for day in range(5):
        (config.parent / f"feed/synthetic-{date_of(day)}.csv").unlink()
    assert "--allow-removal" in ask("run", config, code=1)["error"]
    assert "--allow-removal" in ask("status", config)["problem"]


def test_scored_rows_name_their_model_and_their_time(config):
    before = pd.Timestamp.now("UTC").floor("s")
    scored = ask("score", config, "--hour", "2024-06-03 08:00")["scored"]
    rows = mobility.open(config).table(scored["table"])
    assert (set(rows["model_version"]), scored["model_version"], scored["rows"]) == ({"1"}, "1", len(rows))
    assert rows["scored_at"].between(before, pd.Timestamp.now("UTC")).all()


def test_ten_days_with_a_new_station_a_thin_day_and_a_late_file(config):
    thin, late, project, seen = KNOWN + 1, KNOWN + 6, mobility.open(config), []
    for day in range(KNOWN, KNOWN + 10):
        if day != late:
            deliver(config, day, slice(None, None, 50 if day == thin else 1))
        if day == late + 2:
            deliver(config, late)
        project.prepare()
        doubted = [date_of(thin)] * (day in (thin, thin + 1)) + [date_of(late)] * (day == late + 1)
        seen.append(found := ask("train", config, "--strict", code=3 * bool(doubted)))
        assert found["feed"]["suspect_days"] == doubted
        assert found["promotion"] in (["held back"] if doubted else ["promoted", "lost"])
        assert (found["champion"] == found["version"]) == (found["promotion"] == "promoted")
        if day == thin + 1:
            project.promote(found["version"])
            found["promotion"] = ask("status", config, "--strict")["promotion"]
    by_version = {found["version"]: found["promotion"] for found in seen}
    assert tags(config, "promotion") == ["promoted", *by_version.values()]
    assert "6" in project.model().get_raw_model().regions.ids
    assert all(found["champion_score"] or found["previous_champion_score"] for found in seen)


@pytest.mark.slow
def test_under_spark_submit_stdout_is_one_object(config, loopback_only, user_environment):
    job = Path(mobility.__file__).parents[1] / "jobs/score.py"
    submit = ["spark-submit", "--master", "local[1]", "--conf", "spark.ui.enabled=false"]
    command = [*loopback_only, *submit, job, config, "--json", "--hour", "2024-06-03 08:00"]
    environment = {**user_environment, "SPARK_LOCAL_IP": "127.0.0.1"}
    done = subprocess.run(command, capture_output=True, text=True, check=True, env=environment)
    assert json.loads(done.stdout)["scored"]["rows"] > 30
    assert "Scoring: done" in (config.parent / "work/run.log").read_text()
