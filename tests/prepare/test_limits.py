import numpy as np
import pandas as pd
import pytest

import mobility
from mobility import MobilityError
from mobility.engines.spark.engine import Engine
from mobility.prepare import limits, places
from mobility.prepare.settings import CleanRules, StayRules
from mobility.prepare.traces import analyse_traces
from mobility.sources.layouts import FIXES
from mobility.sources.source import Piece, list_source, open_source


@pytest.fixture
def fixes(tmp_path, monkeypatch):
    """Writes ten files of 40 fixes, under a limit of 100 a user."""
    monkeypatch.setattr(limits, "MAX_USER_FIXES", 100)

    def write(users):
        time = pd.date_range("2024-01-01", periods=400, freq="min")
        rows = pd.DataFrame({"user_id": users, "time": time, "lon": 8.5, "lat": 47.4})
        (tmp_path / "fixes").mkdir()
        for file in range(10):
            rows[40 * file : 40 * (file + 1)].to_parquet(tmp_path / "fixes" / f"{file}.parquet")
        inputs = {"fixes": tmp_path / "fixes"}
        project = mobility.open({"name": "big", "timezone": "UTC", "workspace": tmp_path / "work", "input": inputs})
        return project, open_source(list_source(project.config.input.fixes, FIXES), FIXES, project.config.input, "UTC")

    return write


def test_a_wrong_user_column_is_refused_before_spark_starts(fixes, monkeypatch):
    monkeypatch.setattr(Engine, "spark", property(lambda run: pytest.fail("Spark was started")))
    with pytest.raises(MobilityError, match=r"over 100 fixes.*right column"):
        fixes(["gps", "wifi"] * 200)[0].prepare()


def test_the_early_check_reads_little_of_a_sound_input(fixes, monkeypatch):
    _, source = fixes(np.arange(400) // 40)
    read, raw = [], Piece.raw
    monkeypatch.setattr(Piece, "raw", lambda piece: read.append(piece) or raw(piece))
    limits.refuse_early(source)
    assert len(read) == 5


def test_a_large_user_that_the_early_check_misses_is_still_refused(fixes):
    _, source = fixes(np.minimum(np.arange(400), 299))
    limits.refuse_early(source)
    with pytest.raises(MobilityError, match="over 100 fixes"):
        analyse_traces(source.read_all(), CleanRules(), StayRules(), "UTC")


def test_too_many_places_are_refused(copy_of_prepared, monkeypatch):
    monkeypatch.setattr(places, "MAX_PLACES", 10)
    with pytest.raises(MobilityError, match="over 10 places"):
        copy_of_prepared("users.min_samples=4").prepare()


def test_too_many_regions_are_refused_with_the_config(taxis):
    with pytest.raises(MobilityError, match=r"regions\.count.*10000"):
        mobility.open(taxis.config.file, "regions.count=10001")
