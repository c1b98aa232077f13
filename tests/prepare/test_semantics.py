import pandas as pd
import pytest

from mobility.prepare.semantics import home_and_work

WEEKDAYS, WEEK = range(5), range(7)
# Each visit is a place, its days from a Monday, and the hours from that day's midnight.
COMMUTER = [("W", WEEKDAYS, 9, 17), ("H", range(4), 18, 32), ("H", [4], 18, 80)]
PEOPLE = {
    "commuter": (COMMUTER, "Asia/Shanghai", "H", "W"),
    "one day": ([("W", [0], 9, 17), ("H", [0], 23, 30)], "Asia/Shanghai", "H", "W"),
    "gym more often than work": (
        [("H", WEEK, 21, 32), ("gym", WEEK, 18, 20), ("W", [0, 2, 4], 9, 17)],
        "Asia/Shanghai",
        "H",
        "W",
    ),
    "retired": ([("H", WEEK, 12, 34), ("shop", WEEK, 10.2, 11.7)], "Asia/Shanghai", "H", None),
    "one day in hospital": (
        [("H", WEEK, 17, 33), ("H", range(6), 9, 17), ("ward", [6], 9, 17)],
        "Asia/Shanghai",
        "H",
        None,
    ),
    "another zone's clock": (COMMUTER, "America/Chicago", None, None),
    "night shifts": ([("W", WEEK, 22, 30), ("H", WEEK, 7, 21)], "Asia/Shanghai", None, None),
    "never seen at night": ([("H", WEEK, 8, 20), ("bar", [5], 21, 24)], "Asia/Shanghai", None, None),
    "a new bed each night": ([(f"hotel {day}", [day], 20, 32) for day in WEEK], "Asia/Shanghai", None, None),
}


@pytest.fixture(scope="module")
def visits(spark):
    rows = [
        (user, place, *(pd.Timestamp("2024-01-08", tz=zone) + pd.Timedelta(days=day, hours=h) for h in hours))
        for user, (routine, zone, *_) in PEOPLE.items()
        for place, days, *hours in routine
        for day in days
    ]
    table = pd.DataFrame(rows, columns=["user_id", "place_id", "started_at", "finished_at"])
    times = {end: pd.to_datetime(table[end], utc=True) for end in ("started_at", "finished_at")}
    return spark.createDataFrame(table.assign(**times))


def anchors(visits, *method):
    return {user: tuple(found) for user, *found in home_and_work(visits, "Asia/Shanghai", *method).collect()}


def test_home_and_work_need_real_evidence_on_the_local_clock(visits):
    assert anchors(visits) == {user: (home, work) for user, (*_, home, work) in PEOPLE.items()}


def test_the_papers_rule_takes_any_night_and_the_most_visited_other_place(visits):
    found = anchors(visits, "paper")
    assert found["one day"] == ("H", "W")
    assert found["gym more often than work"] == ("H", "gym")
    assert found["never seen at night"] == ("bar", "H")
    assert found["night shifts"] == ("W", "H")
