"""Gaps, quiet spells and unfinished steps, on synthetic trips."""

import numpy as np
import pytest

from mobility import MobilityError
from mobility.prepare.coverage import Feed, coverage_of_counts, coverage_of_trips, filed_until

MONDAY, HOUR, DAY = 1_704_672_000, 3600, 86400


def trips(per_hour=100, days=21):
    """None from 01:00 to 05:00."""
    hours = np.sort(np.random.default_rng(0).uniform(0, 24 * days, per_hour * 24 * days))
    return hours[(hours % 24 < 1) | (hours % 24 >= 5)]


def unknown(hours, step_s=HOUR, **options):
    seconds, ones = MONDAY + (hours * HOUR).astype(int), np.ones(len(hours))
    return np.flatnonzero(
        ~coverage_of_trips(Feed(seconds, ones, ones, seconds), step_s, "UTC", **options).known
    ).tolist()


def without(hours, first, end):
    return hours[(hours < first) | (hours >= end)]


@pytest.mark.parametrize("per_hour", [2, 100])
def test_quiet_nights_are_no_gap(per_hour):
    assert unknown(trips(per_hour)) == []


def test_an_outage_is_unknown_with_the_steps_that_it_cuts_short():
    assert unknown(without(trips(), 250.4, 254.5)) == [250, 251, 252, 253, 254]
    assert unknown(without(trips(), 250.4, 254.5), DAY) == [10]


def test_a_missing_day_is_unknown_even_with_a_stray_trip_in_it():
    assert unknown(np.append(without(trips(), 240, 264), 252.5)) == list(range(240, 264))


def test_a_weekday_that_never_has_service_is_known_to_be_empty():
    hours = trips(days=27)
    assert max(unknown(hours[hours // 24 % 7 != 6])) < 7 * 24  # only the first comes as a surprise


def test_a_step_that_is_still_filling_is_unknown():
    assert unknown(without(trips(), 490.3, 999)) == [490]
    assert unknown(without(trips(), 490, 999)) == []
    assert unknown(without(trips(), 490, 999), DAY) == [20]


def test_trips_that_are_filed_as_they_finish_leave_the_last_step_unfinished():
    filed_s = filed_until(MONDAY + 490 * HOUR, mean_duration_s=900)
    assert unknown(without(trips(), 489.999, 999), filed_s=filed_s) == [489]


def test_stray_dates_do_not_stretch_the_steps():
    assert unknown(np.concatenate([[-99_999.0], trips(), [88_888.0]])) == []


def counted(totals, spacing_s, step_s, **options):
    times = MONDAY + spacing_s * np.flatnonzero(~np.isnan(totals))
    feed = Feed(times, np.full(len(times), 5), totals[~np.isnan(totals)], times)
    return np.flatnonzero(~coverage_of_counts(feed, step_s, "UTC", **options).known).tolist()


def test_counts_of_zero_are_known_and_a_missing_step_is_not():
    totals = np.full(240, 300.0)
    totals[100:110], totals[150] = 0, np.nan
    assert counted(totals, HOUR, HOUR) == [150]
    assert counted(totals, HOUR, 6 * HOUR) == [25]


def test_a_last_count_that_falls_short_is_still_filling_unless_the_time_is_given():
    totals = np.random.default_rng(0).poisson(300, 240).astype(float)
    totals[-1] *= 0.4
    assert counted(totals, HOUR, HOUR) == [239]
    assert counted(totals, HOUR, HOUR, as_of_s=MONDAY + 240 * HOUR) == []
    totals[-4:-1] *= 0.4  # a fall that has lasted
    assert counted(totals, HOUR, HOUR) == []


def test_counts_that_are_coarser_than_the_step_are_refused():
    with pytest.raises(MobilityError, match="1440 minutes apart"):
        counted(np.full(20, 300.0), DAY, HOUR)
