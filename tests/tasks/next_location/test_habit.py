"""habit as a caller sees it, trained on the synthetic city."""

import numpy as np
import pandas as pd
import pytest

import mobility
from mobility import MobilityError

COLUMNS = ["user_id", "started_at", "last_seen_at", "finished_at", "lon", "lat"]
HOME, WORK, PARK = (8.54, 47.37), (8.56, 47.38), (8.53, 47.39)  # far from the city that it was trained on
ZONE = "Atlantic/Azores"


@pytest.fixture(scope="module")
def habit(city_model):
    return city_model("model=habit")


def commuter(until, user="stranger", work=WORK):
    """Work on weekdays and the park at weekends, from Monday 4 March 2030. The last visit is unfinished."""
    rows = []
    for day in pd.date_range("2030-03-04", until):
        away, leaves, returns = (work, 8, 17.5) if day.weekday() < 5 else (PARK, 11, 15)
        rows += [
            (day + pd.Timedelta(hours=leaves + 0.2), *away),
            (day + pd.Timedelta(hours=returns + 0.2), *HOME),
        ]
    visits = pd.DataFrame(rows, columns=["started_at", "lon", "lat"]).assign(user_id=user)
    visits = visits[visits["started_at"] <= until]
    return visits.assign(finished_at=visits["started_at"].shift(-1) - pd.Timedelta("12min"))


def first_choice(habit, visits):
    best = habit.predict(visits).iloc[0]
    return pytest.approx((best["lon"], best["lat"]), abs=0.004)


def test_it_beats_the_counting_baselines(habit):
    scores = {name: metrics["mrr"] for name, metrics in habit.metrics["models"].items()}
    assert scores["habit"] > max(scores["markov"], scores["recent-markov"])


def test_it_serves_a_new_user_in_a_new_city_and_says_why(habit):
    visits = commuter("2030-03-20 17:00").assign(as_of="2030-03-20 17:20")
    best = habit.predict(visits).iloc[0]
    assert first_choice(habit, visits) == HOME
    assert best["probability"] > 0.5
    assert best["reason"] == "usually follows work on weekday afternoons"


def test_the_moment_of_asking_changes_the_answer(habit):
    assert first_choice(habit, commuter("2030-03-28 20:00").assign(as_of="2030-03-29 07:30")) == WORK
    assert first_choice(habit, commuter("2030-03-29 20:00").assign(as_of="2030-03-30 10:30")) == PARK


def test_it_follows_a_change_of_job_without_retraining(habit):
    old, new = commuter("2030-04-03 20:00"), commuter("2030-04-03 20:00", work=(8.50, 47.36))
    visits = pd.concat([old[:28], new[28:]]).assign(as_of="2030-04-04 07:50")
    assert first_choice(habit, visits) == (8.50, 47.36)


def test_visits_after_as_of_are_not_read(habit):
    early, late = (commuter(until).assign(as_of="2030-03-20 12:00") for until in ("2030-03-20 12:00", "2030-03-30"))
    pd.testing.assert_frame_equal(habit.predict(early), habit.predict(late))


def test_known_and_new_places_share_all_the_probability(habit, city_visits):
    answers = habit.predict(city_visits[COLUMNS], top=1000)
    own = answers.merge(city_visits[["user_id", "place_id"]].drop_duplicates())
    total = own.groupby("user_id").agg(own=("probability", "sum"), new=("new_place_probability", "first"))
    assert len(own) < len(answers)
    np.testing.assert_allclose(total.sum(axis=1), 1, atol=0.01)


def test_an_explorer_is_likelier_to_go_somewhere_new(habit):
    steady = commuter("2030-03-20 12:00")
    explorer = steady.assign(lat=steady["lat"] + np.arange(len(steady)) / 100)
    chances = [habit.predict(visits)["new_place_probability"][0] for visits in (steady, explorer)]
    assert chances[0] < 0.5 < chances[1]


def test_its_probabilities_are_calibrated(habit):
    assert habit.metrics["models"]["habit"]["ece"] < 0.1  # on some 130 targets


def test_its_files_hold_no_user_and_no_place_of_fewer_than_three(habit, prepared):
    # The place scheme is the road map's blocks, whoever visits them.
    stored = b"".join(file.read_bytes() for file in habit.folder.iterdir() if file.name != "areas.parquet")
    places = prepared.table("places")
    private, shared = (places["place_id"][rows] for rows in (places["train_users"] < 3, places["train_users"] >= 3))
    assert len(private) and all(f'"{place}"'.encode() in stored for place in shared)
    assert not any(f'"{place}"'.encode() in stored for place in private)
    assert b"synthetic-0" not in stored


def test_no_one_is_offered_a_place_that_fewer_than_three_others_visit(habit, city_visits, prepared):
    answers = habit.predict(city_visits[COLUMNS], top=1000)
    offered = answers.merge(city_visits[["user_id", "place_id"]].drop_duplicates(), how="left", indicator=True)
    strange = offered.query("_merge == 'left_only'")["place_id"]
    assert len(strange) and prepared.table("places").set_index("place_id")["train_users"][strange].min() >= 3


def test_an_answer_does_not_depend_on_who_else_is_in_the_request(habit, city_visits):
    user, visits = city_visits["user_id"].iloc[-1], city_visits[COLUMNS]
    alone, together = (
        habit.predict(rows, top=100).set_index(["user_id", "place_id"]).loc[user].drop(columns="rank")
        for rows in (visits[visits["user_id"] == user], visits)
    )
    pd.testing.assert_frame_equal(alone, together, rtol=1e-4, check_like=True)


def test_a_single_visit_is_enough(habit):
    [answer] = habit.predict(commuter("2030-03-04 12:00")).itertuples()
    assert answer.reason == "the current place" and answer.new_place_probability > 0.5


def test_it_learns_from_visits_with_no_coordinates_and_no_durations(spark, city_visits, tmp_path, train_on):
    visits = city_visits[["user_id", "place_id", "started_at"]]
    visits.to_csv(tmp_path / "visits.csv", index=False)
    config = {
        "name": "bare",
        "timezone": ZONE,
        "workspace": tmp_path,
        "input": {"visits": tmp_path / "visits.csv"},
    }
    project = mobility.open(config)
    project.prepare()
    predictor = train_on(project)
    scores = predictor.metrics["models"]
    assert scores["habit"]["mrr"] > scores["recent-markov"]["mrr"]
    answers = predictor.predict(visits)
    assert len(answers) == 5 * 24 and answers["lon"].isna().all()


@pytest.mark.parametrize("arrival", [{}, {"arrival_at": "2030-03-01"}])
def test_a_model_that_needs_the_arrival_time_asks_for_it(city_model, arrival):
    with pytest.raises(MobilityError, match="needs an arrival_at"):
        city_model("model.arrival_time=true").predict(commuter("2030-03-20").assign(**arrival))
