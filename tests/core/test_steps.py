import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mobility.core.steps import Steps

ZONES = ["America/New_York", "Europe/Berlin", "America/Santiago", "America/Havana", "Asia/Kathmandu", "UTC"]


def steps_of_day(day, step_s, zone="America/New_York"):
    first, end = (int((pd.Timestamp(day) + pd.Timedelta(days=n)).tz_localize(zone).timestamp()) for n in (0, 1))
    return Steps.spanning(first, end - 1, step_s, zone)


@pytest.mark.parametrize(("day", "hours"), [("2024-03-10", 23), ("2024-03-11", 24), ("2024-11-03", 25)])
def test_a_day_has_as_many_hours_as_its_clock(day, hours):
    assert [len(steps_of_day(day, step_s)) for step_s in (900, 3600, 21600, 86400)] == [4 * hours, hours, 4, 1]
    assert steps_of_day(day, 21600).lengths.tolist() == pytest.approx([(hours - 18) / 6, 1, 1, 1])


def test_the_hour_that_comes_twice_is_two_steps_with_one_time_of_day():
    assert (steps_of_day("2024-11-03", 3600).local_s[:4] % 86400 // 3600).tolist() == [0, 1, 1, 2]


@given(st.sampled_from(ZONES), st.sampled_from([900, 3600, 5400, 7200, 86400]), st.integers(1.7e9, 1.73e9))
def test_steps_are_the_same_wherever_they_are_counted_from(zone, step_s, first_s):
    year = Steps.spanning(1_699_000_000, 1_740_000_000, step_s, zone)
    part = Steps.spanning(first_s, first_s + 30 * 86400, step_s, zone, ahead=3)
    start = year.at(first_s)
    assert np.array_equal(part.edges_s, year.edges_s[start : year.at(first_s + 30 * 86400) + 5])
