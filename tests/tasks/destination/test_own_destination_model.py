"""A user's own class, starting from the example in docs/destination.md."""

import re
from pathlib import Path

import pandas as pd
import pytest

from mobility import MobilityError

PAGE = (Path(__file__).parents[3] / "docs/destination.md").read_text()
EXAMPLE = re.search(r"```python\n(# gravity\.py\n.*?)```", PAGE, re.DOTALL)[1]


def test_the_example_learns_and_is_served_without_its_file_as_it_was_scored(taxis, train_on, tmp_path):
    (file := tmp_path / "gravity.py").write_text(EXAMPLE)
    run = train_on(taxis, name := f"{file}:Gravity", epochs=2, learning_rate=0.05)
    assert run.metrics["models"][name]["pre@10"] > 3 * 10 / 250  # of a random guess
    file.unlink()
    scored = (
        run.table("predictions").query("model == @name and between_regions").drop_duplicates("started_at", keep=False)
    )
    trips = pd.merge(scored[["started_at", "top_probability"]][:50], taxis.table("trips"))
    served = run.predictor().predict(trips[["started_at", "origin_lon", "origin_lat"]], top=1)
    assert served["probability"].tolist() == pytest.approx(trips["top_probability"].tolist(), rel=1e-4)


def test_a_class_for_next_locations_is_told_what_a_destination_model_takes(taxis, train_on, tmp_path):
    (file := tmp_path / "gravity.py").write_text(EXAMPLE.replace("regions, categories, coordinates", "places, users"))
    with pytest.raises(MobilityError, match="must take regions and categories"):
        train_on(taxis, f"{file}:Gravity")
