from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mobility.sources.times import Clock, as_instants, as_span, readings

ZURICH = Clock("Europe/Zurich", "day-first")
MOMENT = datetime(2024, 3, 5, 13, 7, 9, tzinfo=UTC)
SPELLINGS = [
    "2024-03-05T13:07:09Z",
    "2024-03-05 14:07:09",
    "2024-03-05T14:07:09.000000000",
    "2024-03-05 08:07:09-05:00",
    "2024-03-05T18:37:09+0530",
    "2024-03-05 13:07:09 UTC",
    " 2024/3/5 14:07:09 ",
    "05.03.2024 14:07:09",
    "5/3/24 2:07:09 PM",
    "5 Mar 2024 14:07:09",
    "05-Mar-24 14:07:09",
    "March 5, 2024 2:07:09 pm",
    "Tue Mar 05 13:07:09 +0000 2024",
    "1709644029",
    "1709644029000",
    "1709644029000000000",
    "20240305140709",
    "45356.5882986111",
]


@pytest.mark.parametrize("text", SPELLINGS)
def test_each_spelling_gives_the_same_instant(text):
    assert as_instants(pa.array([text]), ZURICH).to_pylist() == [MOMENT]


def test_spellings_may_be_mixed_with_each_other_and_with_rubbish():
    rubbish = [None, "", "soon", "2024-02-30 10:00", "2024-03-05 25:00", "14:07", "0", "9999-12-31"]
    read = as_instants(pa.array(SPELLINGS + rubbish), ZURICH).to_pylist()
    assert read == [MOMENT] * len(SPELLINGS) + [None] * len(rubbish)


@given(st.datetimes(datetime(1990, 1, 1), datetime(2037, 1, 1)))
def test_american_dates_agree_with_the_standard_library(moment):
    moment = moment.replace(microsecond=0, tzinfo=ZoneInfo("Asia/Tokyo"))
    text = pa.array([f"{moment:%m/%d/%Y %I:%M:%S %p}"])
    assert as_instants(text, Clock("Asia/Tokyo", "month-first")).to_pylist() == [moment]


@pytest.mark.parametrize(
    ("start", "end", "minutes"), [("01:50", "01:10", 20), ("01:50", "02:05", 15), ("00:50", "01:10", 20)]
)
def test_a_span_across_the_clocks_going_back_is_short_and_never_negative(start, end, minutes):
    started, finished = as_span(*(pa.array([f"2024-11-03 {time}"]) for time in (start, end)), Clock("America/New_York"))
    assert finished[0].as_py() - started[0].as_py() == timedelta(minutes=minutes)


@pytest.mark.parametrize(
    "zone", ["America/New_York", "America/Sao_Paulo", "America/Havana", "America/St_Johns", "Australia/Lord_Howe"]
)
def test_local_times_come_to_what_arrow_gives_row_by_row(zone):
    wall = pa.array(np.arange("2009-01-01", "2012-01-01", 29, "datetime64[m]").astype("datetime64[us]"))
    for micros, repeated in zip(readings(wall, Clock(zone)), ("earliest", "latest"), strict=True):
        assert np.array_equal(
            micros, pc.assume_timezone(wall, zone, ambiguous=repeated, nonexistent="latest").view("i8")
        )


def test_numbers_that_only_resemble_times_are_unreadable():
    for numbers in ([240305080000], [2403050800], [63000], [3600, 28800, 45356, 50000]):
        assert as_instants(pa.array(numbers), ZURICH).null_count == len(numbers)
