"""Trips with a user_id, among which one person commutes between two busy regions and to a home of their own."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import shapely

import mobility
from mobility.serving.stored import load_arrays, load_weights

ENDS = ["origin_id", "destination_id"]
HOME, A, B = "grid:20:500", "grid:0:500", "grid:5:500"


@pytest.fixture(scope="module")
def riders(spark, tmp_path_factory):
    """Six cells in a row, between whose two ends no one else rides."""
    folder, random = tmp_path_factory.mktemp("riders"), np.random.default_rng(0)
    origin = random.integers(6, size=1500)
    destination = (origin + random.choice([-1, 1, 2], len(origin))) % 6
    others = [
        (f"r{at % 40}", *pair) for at, pair in enumerate(zip(origin, destination, strict=True)) if {*pair} != {0, 5}
    ]
    rows = pd.DataFrame([*others, *[("commuter", 0, 5), ("commuter", 20, 0)] * 150], columns=["user_id", "from", "to"])
    rows = rows.sample(frac=1, random_state=0, ignore_index=True)
    started = pd.Timestamp("2024-01-08") + pd.to_timedelta(rows.index * 10, "min")
    ends = {"origin_lon": rows["from"] * 0.002 + 0.001, "destination_lon": rows["to"] * 0.002 + 0.001}
    times = {"started_at": started, "finished_at": started + pd.Timedelta("8min")}
    rows[["user_id"]].assign(**times, **ends, origin_lat=1.001, destination_lat=1.001).to_parquet(folder / "a.parquet")
    settings = {"timezone": "UTC", "workspace": folder / "work", "input": {"trips": folder / "a.parquet"}}
    project = mobility.open(settings, "ray.workers=0", "model.epochs=1", "model.draws=500", "model.functions=2")
    project.run()
    return project


def test_neither_the_model_nor_the_report_shows_the_commute(riders):
    folder = riders._registry.download(None) / "data" / "model"
    ids, pair = load_arrays(folder)["ids"].tolist(), load_weights(folder)["pair"]
    assert sorted(ids) == [f"grid:{x}:500" for x in range(6)]
    assert pair[ids.index(A), ids.index(B)] == 0 and np.count_nonzero(pair) == 6 * 3 - 2
    assert riders._registry.describe("1")[1]["holds_user_data"] == "false"
    places = json.loads(re.search('id="places">(.*?)</script>', riders.workspace.report.read_text())[1])
    for name in ("observed", "predicted"):
        from_a = places["details"][name]["views"][0][places["ids"].index(A)][::2]
        assert from_a and places["ids"].index(B) not in from_a


def test_exports_count_riders_and_not_rides(riders, tmp_path):
    trips = riders.table("trips")
    for name in ("od", "flows"):
        riders.export(name, tmp_path / "out.csv")
        found = pd.read_csv(tmp_path / "out.csv").groupby(ENDS)["trips"].sum()
        assert found.sum() == len(trips) and (A, B) not in found and HOME not in found
    riders.export("regions", tmp_path / "out.parquet")
    columns = ["region_id", "train_departures", "train_arrivals", "rank"]
    assert pd.read_parquet(tmp_path / "out.parquet")[columns].equals(riders.table("regions")[columns])
    mobility.open(riders.config.model_dump(), "privacy.min_people=3").export("presence", tmp_path / "out.csv")
    found = pd.read_csv(tmp_path / "out.csv")
    assert found["people"].min() == 3 and HOME not in set(found["region_id"]) > {A, "other"}


@pytest.mark.parametrize(
    ("of", "keys", "values"), [("regions", ["region_id"], ["departures", "arrivals"]), ("pairs", ENDS, ["trips"])]
)
def test_counts_are_pooled_by_each_measures_own_people_and_lose_a_rider_without_the_files(
    riders, tmp_path, of, keys, values
):
    shutil.copy(riders.config.input.trips, tmp_path)
    (tmp_path / "city.geojson").write_text(shapely.to_geojson(shapely.box(-1, 0, 1, 2)))
    inputs = {"trips": tmp_path / "a.parquet", "boundary": tmp_path / "city.geojson"}
    settings = {"task": "demand", "timezone": "UTC", "workspace": tmp_path / "work", "input": inputs, "model": "none"}
    project = mobility.open(settings, "demand.step=1d", f"demand.of={of}", "privacy.min_people=5")
    project.prepare()
    project.export("counts", tmp_path / "out.parquet")
    found, trips = pd.read_parquet(tmp_path / "out.parquet"), project.table("trips")
    for value in values:
        at, ends = {"departures": ("started_at", ENDS[:1]), "arrivals": ("finished_at", ENDS[1:])}.get(
            value, ("started_at", ENDS)
        )
        cells = trips.groupby([trips[at].dt.floor("D"), *ends])["user_id"]
        shown = found[found[keys[0]] != "other"].set_index(["time", *keys])[value].dropna()
        assert (
            shown.to_dict() == cells.size()[cells.nunique() >= 5].to_dict() != cells.size()[cells.size() >= 5].to_dict()
        )
        assert found[value].sum() == len(trips)
    for path in inputs.values():
        path.unlink()
    project.forget("commuter")
    assert project.table("counts")[values[0]].sum() == len(trips) - 300 and len(project.table("outline")) == 1


def test_a_rider_is_forgotten(riders):
    assert riders.forget("commuter", yes=True) == []
    files = [path for path in riders.workspace.root.rglob("*") if path.is_file()]
    texts = [pd.read_parquet(path).to_csv() if path.suffix == ".parquet" else str(path.read_bytes()) for path in files]
    assert [path for path, text in zip(files, texts, strict=True) if "commuter" in text or HOME in text] == []
    assert riders.status()["champion"] == 2 and riders.table("trips")["user_id"].nunique() == 40
