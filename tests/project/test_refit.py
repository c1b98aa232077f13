"""Under a rolling split, the served model also learns from the validation days."""

import numpy as np
import pandas as pd
import pytest

import mobility
from mobility.engines.mlflow.registry import OWN_FOLDER
from mobility.serving.stored import BEFORE_REFIT

ROLLING = "split.train_days=14", "split.validation_days=4"
FIRST = pd.Timestamp("2024-05-06")


def project_in(folder, kind, rows):
    rows.to_csv(folder / "synthetic.csv", index=False)
    config = {"name": "city", "timezone": "UTC", "workspace": folder / "work"}
    project = mobility.open({**config, "input": {kind: str(folder / "synthetic.csv"), "synthetic": True}}, *ROLLING)
    project.prepare()
    return project


def trained(project, *overrides):
    """Its metrics, the model as it was validated, and the served one."""
    project = mobility.open(project.config.model_dump(mode="json"), *overrides)
    metrics = project.train()
    folder = project._registry.download(f"models:/city/{project._registry.versions()[-1].version}") / OWN_FOLDER
    return metrics, project.task.predictor(folder / BEFORE_REFIT), project.task.predictor(folder)


def score(project, predictor):
    ((total, count),) = map(predictor.score_validation, project.task.training.validation_rows(project.tables))
    return total / count


@pytest.fixture(scope="module")
def bikes(spark, tmp_path_factory):
    """In the last four days, twice as many trips leave, and most go to station 0."""
    random = np.random.default_rng(0)
    day = np.sort(np.append(random.uniform(0, 18, 5400), random.uniform(14, 18, 1200)))
    origin, destination = random.integers(6, size=(2, len(day)))
    destination[(day > 14) & (random.random(len(day)) < 0.8)] = 0
    started = FIRST + pd.to_timedelta((day * 86400).astype(int), "s")
    rows = pd.DataFrame({"started_at": started, "start_station_id": origin, "end_station_id": destination})
    return project_in(tmp_path_factory.mktemp("bikes"), "trips", rows)


@pytest.fixture(scope="module")
def people(spark, tmp_path_factory):
    """In the last four days, everyone goes on from work to a market that has just opened, and not to the gym."""
    rows = [
        (user, FIRST + pd.Timedelta(days=day, hours=hour, minutes=user), place)
        for user in range(12)
        for day in range(18)
        for hour, place in ((9, "work"), (17, "market" if day >= 14 else "gym"), (20, f"home {user}"))
    ]
    rows = pd.DataFrame(rows, columns=["user_id", "started_at", "place_id"])
    return project_in(tmp_path_factory.mktemp("people"), "visits", rows)


def check_trips(bikes, *overrides):
    metrics, before, served = trained(bikes, *overrides)
    assert score(bikes, served) > score(bikes, before) + 0.05
    assert metrics["validation"][served.card.model["name"]]["log_loss"] == pytest.approx(-score(bikes, before), 1e-3)
    assert served.rates.sum() > 1.1 * before.rates.sum()
    assert served.card.trained_until == bikes.table("trips")["started_at"].max().timestamp()
    assert before.card.trained_until < bikes.tables.facts("flows")["validation_from"]


def check_habit(people, *overrides):
    metrics, before, served = trained(people, *overrides)
    assert ("market" in before.model.places, "market" in served.model.places) == (False, True)
    assert list(served.model.knowledge["move_users"]) == [12, 12]
    assert score(people, served) > score(people, before)
    assert metrics["validation"]["habit"]["mrr"] == pytest.approx(score(people, before), 1e-3)


@pytest.mark.parametrize("model", ["{name: flow, epochs: 4, draws: 2000}", "counts", "{name: tprm, epochs: 4}"])
def test_a_destination_model_learns_the_last_days_and_reports_its_score_without_them(bikes, model):
    check_trips(bikes, f"model={model}")


def test_habit_learns_the_last_days_and_reports_its_score_without_them(people):
    check_habit(people)


def test_a_model_with_fixed_places_is_refitted_on_the_targets_that_it_can_name(people):
    _, before, served = trained(people, "model=rnn", "model.epochs=2")
    assert "market" not in served.model.places
    assert not np.allclose(*(next(each.model.network.parameters()).detach() for each in (before, served)))


@pytest.mark.slow
def test_two_workers_refit_flow_together(bikes):
    check_trips(bikes, "model={name: flow, epochs: 4, draws: 2000}", "ray.workers=2")


@pytest.mark.slow
def test_two_workers_refit_habit_together(people):
    check_habit(people, "ray.workers=2")
