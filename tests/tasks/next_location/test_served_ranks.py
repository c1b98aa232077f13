"""A registered model, asked with plain visits, ranks as the evaluation did."""

import numpy as np
import pandas as pd
import pytest

from mobility.tasks.next_location.settings import MODELS

COLUMNS = ["started_at", "last_seen_at", "finished_at", "lon", "lat"]


def questions(visits, targets):
    """Each target's past under a user id of its own, shuffled."""
    pasts = targets[["user_id", "position"]].reset_index().merge(visits, on="user_id", suffixes=("_asked", ""))
    pasts = pasts[pasts["position"] < pasts["position_asked"]]
    return pasts[COLUMNS].assign(user_id=pasts["index"].astype(str)).sample(frac=1, random_state=0)


@pytest.mark.parametrize("told", [False, True])
def test_habit_ranks_as_it_was_evaluated(copy_of_prepared, city_visits, told):
    project = copy_of_prepared("model.epochs=2", f"model.arrival_time={told}")
    project.train()
    targets = project.table("predictions").query("model == 'habit'")
    asked = questions(city_visits, targets)
    asked["arrival_at"] = asked["user_id"].astype(int).map(targets["started_at"])
    answers = project.model().predict(asked, params={"top": 1000})

    truth = targets[["place_id"]].assign(user_id=targets.index.astype(str))
    served = truth.merge(answers, how="left", on=["user_id", "place_id"])
    assert len(served) > 100 and served["rank"].nunique() > 3
    np.testing.assert_array_equal(served["rank"], targets["rank"])
    np.testing.assert_allclose(served["probability"].fillna(0), targets["probability"], rtol=1e-3)


@pytest.mark.parametrize("name", sorted(set(MODELS) - {"habit", "remvl"}))
def test_a_baseline_answers_as_it_was_evaluated(name, city_model, prepared, city_visits, as_evaluated):
    predictor = city_model(f"model={name}", "model.width=32", "model.epochs=4")
    last = city_visits.groupby("user_id").tail(1)
    past = city_visits.drop(last.index)
    keys = pd.MultiIndex.from_arrays([last["user_id"], last["position"] - 1])
    answers = predictor.predict(past[["user_id", *COLUMNS]], top=1000)
    served = answers.set_index(["user_id", "place_id"])["probability"].sort_index()
    evaluated = as_evaluated(predictor, prepared.tables, keys)
    pd.testing.assert_series_equal(served, evaluated, check_names=False, rtol=1e-3)
