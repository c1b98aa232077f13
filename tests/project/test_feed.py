"""Which days of a feed are suspect."""

from datetime import date, timedelta

import numpy as np
import pytest

from mobility.project.feed import judge

MONDAY = date(2024, 1, 1)


def day(number):
    return MONDAY + timedelta(days=number)


def feed(changes=None, week=(1000,) * 5 + (600, 500), days=40, since=27, passed=0.9):
    rows = {number: week[number % 7] for number in range(days)} | (changes or {})
    return judge({day(n): count for n, count in rows.items() if count}, day(since), (), lambda _: passed)


def suspect(found):
    return [(low.day - MONDAY).days for low in found.suspect]


def test_a_missing_day_and_a_thin_one_are_named_with_what_is_usual():
    assert feed({30: 0, 33: 12}).describe() == "2024-01-31 is missing, 2024-02-03 has 12 rows where 600 are usual"


def test_days_that_the_champion_has_seen_and_a_holiday_are_not():
    assert suspect(feed({20: 0, 27: 3, 30: 450})) == []


def test_every_day_of_a_long_outage_is_named():
    assert suspect(feed(dict.fromkeys(range(30, 80), 0), days=90)) == list(range(30, 80))


def test_an_accepted_outage_does_not_hide_the_next():
    assert suspect(feed({**dict.fromkeys(range(21, 26), 0), 30: 0})) == [30]


@pytest.mark.parametrize("saturday", [0, 40])
def test_a_weekday_feed_is_judged_on_weekdays(saturday):
    assert suspect(feed({33: 0, 36: 0}, week=(1000,) * 5 + (saturday, 0))) == [36]


@pytest.mark.parametrize(("rows", "passed", "named"), [(20, 0.9, [39]), (20, 0.1, []), (150, 0.6, [])])
def test_a_thin_last_day_is_suspect_only_if_it_is_not_just_unfinished(rows, passed, named):
    found = feed({39: rows}, passed=passed)
    assert (suspect(found), found.last_day, found.whole_until) == (named, day(39), day(39 if named else 38))


def test_stray_dates_do_not_stretch_the_feed():
    found = feed({-5000: 30, 41: 2, 45: 1, 400: 40})
    assert (suspect(found), found.last_day) == ([], day(39))


def test_a_lasting_fall_is_the_new_usual_once_a_few_of_its_days_are_accepted():
    fallen = dict.fromkeys(range(35, 45), 150)
    assert 42 in suspect(feed(fallen, since=34))
    assert suspect(feed(fallen, since=39)) == []


@pytest.mark.parametrize("mean", [0.3, 2, 8, 25, 100])
def test_chance_alone_raises_no_doubt(mean):
    counts = np.random.default_rng(0).poisson(mean, 1000)
    assert suspect(feed(dict(enumerate(counts.tolist())), since=0)) == []
