"""A destination model's expected trips in the week after its data, with the recent level and without.

python benchmarks/recent_level.py     on the green taxis, while they recovered from the pandemic
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import mobility

CONFIG, LAST_DAY = Path(__file__).parents[1] / "conf/nyc-green.yaml", pd.Timestamp("2020-08-31")

with TemporaryDirectory() as folder:
    settings = "task=destination", "model=counts", f"workspace={folder}"
    (project := mobility.open(CONFIG, *settings, f"input.to={LAST_DAY:%F}")).prepare()
    project.train()
    model, hours = project.model().get_raw_model(), pd.date_range(LAST_DAY, periods=8 * 24, freq="h")[24:]
    expected = model.expected_trips(hours, min_trips=float("inf"))["trips"].sum()
    (week := mobility.open(CONFIG, *settings, f"input.from={hours[0]:%F}", f"input.to={hours[-1]:%F}")).prepare()
    actual = week.tables.count("trips")
    print(f"{actual:,} trips. Expected: {expected / actual - 1:+.1%}")
    print(f"Without the level: {model.rates.sum() / actual - 1:+.1%}")
