"""Runs docs/tutorial.md as a reader would."""

import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()


@pytest.mark.slow
def test_the_tutorial_ends_with_a_compared_model(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(block, names)
    compared, habit = names["comparison"].set_index("metric").loc["acc@1"], names["metrics"]["models"]["habit"]
    assert compared["first"] == pytest.approx(habit["acc@1"])
    assert 0.2 < compared["second"] < compared["first"]
    assert compared["low"] < compared["lead"] < compared["high"]
    assert len(names["misses"]) == round((1 - habit["acc@1"]) * compared["targets"])
