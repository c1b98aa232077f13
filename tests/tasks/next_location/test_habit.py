"""habit as a caller sees it, trained on the synthetic city."""

import numpy as np
import pandas as pd
import pytest

import mobility
from mobility import MobilityError

COLUMNS = ["user_id", "started_at", "last_seen_at", "finished_at", "lon", "lat"]
LEAVING = ["leaves_from", "leaves_at", "leaves_until"]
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


def test_its_files_hold_no_user_and_nothing_of_a_place_that_fewer_than_three_visit(habit, prepared):
    assert not any(b"synthetic-0" in file.read_bytes() for file in habit.folder.iterdir())
    users = prepared.table("places").set_index("place_id")["train_users"]
    stored = pd.Series(habit.model.knowledge["place_users"], habit.model.places)
    assert users.between(1, 2).any() and stored[stored > 0].to_dict() == users[users >= 3].to_dict()
    # The others are the map's, whoever visits them.
    assert set(stored.index) == {*users[users >= 3].index, *prepared.table("public_places")["place_id"]}


def test_places_that_no_one_has_visited_are_offered_from_the_map(copy_of_prepared, city, city_visits, train_on):
    project = copy_of_prepared(f"input.pois={city.parent / 'data/synthetic_pois.csv'}", "model.epochs=1")
    project.prepare()
    public, answers = project.table("public_places"), train_on(project).predict(city_visits[COLUMNS], top=1000)
    assert public["pois"].sum() == 900 and set(project.table("areas")["place_id"]) <= set(public["place_id"])
    unvisited = answers[~answers["place_id"].isin(city_visits["place_id"])].merge(public)
    assert (unvisited["pois"] > 0).any()
    assert ((unvisited["pois"] > 0) == (unvisited["reason"] == "has points of interest")).all()
    assert not unvisited["reason"].str.contains("others").any()


def leaving(habit, visits, **asked):
    """From, at and until, on the local clock."""
    [row] = habit.predict(visits, top=1, **asked)[LEAVING].to_numpy()
    return [time.tz_convert(ZONE).tz_localize(None) for time in row]


def test_it_says_on_arrival_when_a_stranger_will_leave(habit):
    for until, left in {"2030-03-27 09:00": "2030-03-27 17:30", "2030-03-27 18:00": "2030-03-28 08:00"}.items():
        early, at, late = leaving(habit, commuter(until))
        assert early < at < late and abs(at - pd.Timestamp(left)) < pd.Timedelta("75min")


def test_the_end_of_a_stay_is_not_read_while_it_goes_on(habit):
    whole, arrived = commuter("2030-03-30"), commuter("2030-03-27 09:00")
    pd.testing.assert_frame_equal(habit.predict(whole, as_of="2030-03-27 08:12"), habit.predict(arrived))


@pytest.mark.parametrize("as_of", ["2030-03-27 12:00:01", "2030-03-27 21:00", "2030-03-31 03:00", "2031-01-01"])
def test_no_one_leaves_before_the_moment_of_asking(habit, as_of):
    early, at, late = leaving(habit, commuter("2030-03-27 09:00"), as_of=as_of)
    assert pd.Timestamp(as_of) <= early <= at <= late


def test_a_finished_visit_has_its_own_end_and_one_that_was_only_seen_a_later_one(habit):
    visits, end = commuter("2030-03-28")[:-1], pd.Timestamp("2030-03-27 17:30")
    assert leaving(habit, visits) == [end] * 3
    early, _, late = leaving(habit, visits.rename(columns={"finished_at": "last_seen_at"}))
    assert end <= early < late


def test_places_allow_for_when_the_person_will_leave(habit):
    """On Friday evening the next move is Saturday's."""
    assert first_choice(habit, commuter("2030-03-28 20:00").assign(as_of="2030-03-28 23:00")) == WORK
    assert first_choice(habit, commuter("2030-03-29 20:00").assign(as_of="2030-03-29 23:00")) == PARK


def test_the_leaving_metrics_are_those_of_its_answers_and_beat_the_median_stay(habit, city_visits):
    stays = city_visits.assign(minutes=(city_visits["finished_at"] - city_visits["started_at"]).dt.total_seconds() / 60)
    stays = stays[stays["finished_at"] > stays["last_seen_at"]]
    targets, medians = stays.query("split == 'test'"), []
    for target in targets.itertuples():
        earlier = stays[(stays["user_id"] == target.user_id) & (stays["position"] < target.position)]
        here = earlier[earlier["place_id"] == target.place_id]
        medians.append((here if len(here) else earlier)["minutes"].median())
    asked = city_visits[COLUMNS].assign(as_of=targets["started_at"])
    answers = habit.predict(asked, top=1).merge(
        targets, left_on=["user_id", "as_of"], right_on=["user_id", "started_at"]
    )
    expected = {
        "leaving_mae_min": (answers["leaves_at"] - answers["finished_at"]).abs().mean().total_seconds() / 60,
        "leaving_coverage@80": answers["finished_at"].between(answers["leaves_from"], answers["leaves_until"]).mean(),
        "median_stay_mae_min": (targets["minutes"] - medians).abs().mean(),
    }
    assert len(answers) == len(targets) > 80
    assert {key: habit.metrics["models"]["habit"][key] for key in expected} == pytest.approx(expected, rel=1e-3)
    assert expected["leaving_mae_min"] < 0.7 * expected["median_stay_mae_min"]
    assert 0.7 < expected["leaving_coverage@80"] < 0.9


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
    assert len(answers) == 5 * 24 and answers[["lon", *LEAVING]].isna().all(axis=None)
    assert "leaving_mae_min" not in scores["habit"]


def test_no_one_leaves_after_a_told_arrival(city_model):
    visits = commuter("2030-03-27 09:00").assign(arrival_at="2030-03-27 11:00")
    assert max(leaving(city_model("model.arrival_time=true"), visits)) == pd.Timestamp("2030-03-27 11:00")


@pytest.mark.parametrize("arrival", [{}, {"arrival_at": "2030-03-01"}])
def test_a_model_that_needs_the_arrival_time_asks_for_it(city_model, arrival):
    with pytest.raises(MobilityError, match="needs an arrival_at"):
        city_model("model.arrival_time=true").predict(commuter("2030-03-20").assign(**arrival))
