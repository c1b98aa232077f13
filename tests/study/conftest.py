"""A few synthetic people whose visits have an extra column."""

import numpy as np
import pandas as pd
import pytest

import mobility

SMALL = ("model=rnn", "model.width=8", "model.epochs=2")


@pytest.fixture(scope="session")
def phones(spark, tmp_path_factory):
    """Trained twice: version 1 is the champion, and version 2 is of another model. `model` is the phone's."""
    folder, random = tmp_path_factory.mktemp("phones"), np.random.default_rng(0)
    visits = pd.DataFrame(
        {
            "user_id": np.repeat([f"00{user}" for user in range(8)], 100),
            "started_at": np.tile(pd.date_range("2024-01-01", periods=100, freq="6h"), 8),
            "place_id": np.where(random.random(800) < 0.7, np.arange(800) % 4, random.integers(6, size=800)),
            "model": np.repeat(["old", "new"], 400),
        }
    )
    visits.to_csv(folder / "visits.csv", index=False)
    (folder / "phones.yaml").write_text(
        "timezone: UTC\ninput: {visits: visits.csv, extra_columns: [model]}\nray: {workers: 0}"
    )
    first = mobility.open(folder / "phones.yaml", *SMALL)
    first.prepare()
    first.metrics = first.train()
    first.promote(1, pin=True)
    mobility.open(folder / "phones.yaml", *SMALL, "model.name=serm").train()
    return first
