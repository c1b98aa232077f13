"""Sail and Spark's JVM give the same tables, for every kind of input and place."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import geopandas
import pandas as pd
import pytest
import shapely

import mobility
from mobility.cli.demo import write_people, write_trips
from mobility.sources.synthetic.city import TIMEZONE

pytestmark = pytest.mark.slow
FIXES, TRIPS = {"fixes": "synthetic_fixes.parquet"}, {"trips": "trips.parquet"}
ROADS, POIS, ZONES = {"roads": "synthetic_roads.geojson"}, {"pois": "synthetic_pois.csv"}, {"zones": "zones.geojson"}
CASES = {
    "fixes-blocks": (FIXES | ROADS | POIS, {"model": {"epochs": 1}}),
    "fixes-h3": (FIXES, {"split": {"by": "user"}, "users": {"sample_users": 5}}),
    "visits-own-ids": ({"visits": "visits.csv"} | POIS, {}),
    "visits-zones": ({"visits": "visits.csv"} | ZONES, {"split": {"train_days": 7, "validation_days": 2}}),
    "visits-grid": ({"visits": "visits.csv"}, {"places": {"method": "grid"}}),
    "pings-grid": ({"pings": "pings.parquet", "boundary": "zones.geojson"}, {}),
    "trips-grid": (TRIPS | POIS | {"boundary": "zones.geojson"}, {"model": "counts", "regions": {"count": 50}}),
    "trips-h3": (TRIPS, {"regions": {"method": "h3"}, "trips": {"split_each_hour": True, "min_extent_km": 1}}),
    "trips-blocks": (TRIPS | ROADS, {"regions": {"method": "blocks"}}),
    "trips-zones": ({"trips": "zoned.parquet"} | ZONES | POIS, {"split": {"train_days": 5, "validation_days": 2}}),
    "trips-stations": ({"trips": "stations.parquet"} | POIS, {"task": "demand"}),
    "counts-of-pairs": ({"counts": "counts.csv"}, {"demand": {"of": "regions", "step": "3h"}, "model": "usual"}),
}
SCORED = {"fixes-blocks": {}, "trips-grid": {"hours": ["2024-01-30 08:00", "2024-01-30 08:30", "2024-01-30 18:00"]}}
SCORED["counts-of-pairs"] = {}


def write_inputs(folder):
    write_people(folder, count=8, days=14)
    write_trips(folder, days=10)
    data = folder / "data"
    visits = pd.read_parquet(data / "synthetic_true_stays.parquet").rename(columns={"activity": "category"})
    visits["place_id"] = visits["lon"].round(3).astype(str) + visits["lat"].round(3).astype(str)
    pd.concat([visits, visits[:3]]).to_csv(data / "visits.csv", index=False)
    pings = pd.read_parquet(data / "synthetic_fixes.parquet").rename(columns={"user_id": "vehicle_id"})
    pings["time"] = pings["time"].min() + (pings["time"] - pings["time"].min()) / 4
    pings.assign(occupied=pings.index % 12 > 3).to_parquet(data / "pings.parquet")
    trips = pd.read_parquet(data / "synthetic_trips.parquet")[::3]
    trips.to_parquet(data / "trips.parquet")
    corners = [(x, y) for x in (-30.03, -30.01, -29.99) for y in (37.98, 38.0)]
    squares = [shapely.box(x, y, x + 0.02, y + 0.02) for x, y in corners]
    geopandas.GeoDataFrame({"zone_id": list("abcdef")}, geometry=squares, crs=4326).to_file(data / "zones.geojson")
    unlocated = trips[::2].drop(columns=trips.filter(regex="lon|lat").columns)
    pd.concat([trips[1::2], unlocated.assign(origin_zone="a", destination_zone="d")]).to_parquet(data / "zoned.parquet")
    names = {f"{end}_name": trips[f"{end}_lon"].round(2).astype(str) for end in ("origin", "destination")}
    trips.assign(**names).to_parquet(data / "stations.parquet")
    counts = pd.DataFrame({"time": trips["started_at"].dt.floor("h"), **names}).value_counts().reset_index()
    counts = counts.set_axis(["time", "origin_id", "destination_id", "trips"], axis=1)
    pd.concat([counts, counts[:3]]).to_csv(data / "counts.csv", index=False)


def config_of(folder, case, engine):
    inputs, settings = CASES[case]
    inputs = {key: str(folder / "data" / name) for key, name in inputs.items()}
    return {"name": case, "timezone": TIMEZONE, "workspace": str(folder / engine / case), "input": inputs, **settings}


def on_the_jvm(steps, environment):
    command = [sys.executable, Path(__file__).with_name("on_the_jvm.py"), json.dumps(steps)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-5000:]
    return done.stderr


def assert_same(one, other, names):
    for name in names:
        ours, theirs = one.table(name), other.table(name)
        order = sorted(ours, key=lambda column: ours[column].dtype.kind == "f")
        frames = (rows.sort_values(order, ignore_index=True) for rows in (ours, theirs))
        # Fractions of POIs are added up in any order.
        pd.testing.assert_frame_equal(*frames, check_exact=name != "region_pois", rtol=1e-9, obj=name)


@pytest.fixture(scope="module")
def folder(spark, user_environment, tmp_path_factory):
    """Every case on both engines. Those that are scored have the same model on both."""
    write_inputs(folder := tmp_path_factory.mktemp("engines"))
    steps = [[config_of(folder, case, "jvm"), "prepare", {}] for case in CASES]
    for case in CASES:
        mobility.open(config_of(folder, case, "embedded")).prepare()
    for case, arguments in SCORED.items():
        project = mobility.open(config_of(folder, case, "embedded"))
        project.train()
        shutil.copytree(project.workspace.root, config_of(folder, case, "carried-on")["workspace"])
        project.score(**arguments)
        steps += [[config_of(folder, case, "carried-on"), "prepare", {}]]
        steps += [[config_of(folder, case, "carried-on"), "score", arguments]]
    steps += [[config_of(folder, "fixes-blocks", "carried-on") | {"users": {"min_samples": 4}}, "prepare", {}]]
    # Erasure from the facts alone, with regions that count people.
    people = config_of(folder, "fixes-h3", "embedded") | {
        "task": "destination",
        "split": {},
        "regions": {"cell_degrees": 0.01},
    }
    mobility.open(people | {"workspace": str(folder / "erased-embedded")}).prepare()
    shutil.copytree(folder / "erased-embedded", folder / "erased-jvm")
    without_files = people | {"input": {"fixes": str(folder / "purged")}, "name": "erased"}
    mobility.open(without_files | {"workspace": str(folder / "erased-embedded")}).forget("synthetic-003")
    steps += [[without_files | {"workspace": str(folder / "erased-jvm")}, "forget", {"user_id": "synthetic-003"}]]
    # What a platform's maintenance may do to a table.
    visits = f"delta.`{folder}/jvm/fixes-h3/tables/visits`"
    steps += [f"ALTER TABLE {visits} SET TBLPROPERTIES ('delta.enableRowTracking' = 'true')", f"OPTIMIZE {visits}"]
    (folder / "output").write_text(on_the_jvm(steps, user_environment))
    return folder


@pytest.mark.parametrize("case", CASES)
def test_both_engines_give_the_same_tables_and_the_same_state(folder, case):
    embedded, jvm = (mobility.open(config_of(folder, case, engine)) for engine in ("embedded", "jvm"))
    assert len(jvm.tables.names()) >= 5
    assert_same(embedded, jvm, jvm.tables.names())
    assert embedded.tables.digest() == jvm.tables.digest()
    assert not jvm.config.input.pois or len(jvm.table("region_pois" if "trips" in case else "place_pois"))


@pytest.mark.parametrize(
    ("case", "table"), list(zip(SCORED, ["next_places", "expected_trips", "forecasts"], strict=True))
)
def test_the_jvm_carries_on_from_the_embedded_engine_and_scores_alike(folder, case, table):
    embedded, jvm = (mobility.open(config_of(folder, case, engine)) for engine in ("embedded", "carried-on"))
    assert len(embedded.table(table)) > 10
    pd.testing.assert_frame_equal(*(each.table(table).drop(columns="scored_at") for each in (embedded, jvm)), atol=1e-5)
    assert (folder / "output").read_text().count("Stays: up to date") == 2
    assert_same(embedded, jvm, {"visits", "flows", "counts"}.intersection(jvm.tables.names()))


@pytest.mark.parametrize("case", ["fixes-h3", "trips-stations"])
def test_the_embedded_engine_carries_on_from_the_jvm_and_its_maintenance(folder, tmp_path, case, capsys):
    workspace = shutil.copytree(config_of(folder, case, "jvm")["workspace"], tmp_path / "copy")
    config = config_of(folder, case, "jvm") | {"workspace": workspace}
    mobility.open(config).prepare()
    assert "done in" not in capsys.readouterr().err
    mobility.open(config | {"split": {"test": 0.2}}).prepare()
    (project := mobility.open(config)).prepare()
    assert_same(project, mobility.open(config_of(folder, case, "embedded")), project.tables.names())


def test_a_person_is_erased_from_a_table_that_tracks_its_rows(folder, tmp_path):
    workspace = shutil.copytree(config_of(folder, "fixes-h3", "jvm")["workspace"], tmp_path / "copy")
    project = mobility.open(config_of(folder, "fixes-h3", "jvm") | {"workspace": workspace})
    project.forget(person := project.table("visits")["user_id"][0])
    assert person not in set(project.table("visits")["user_id"]) | set(project.table("stays")["user_id"])


def test_both_engines_erase_a_person_from_the_facts_and_export_alike(folder, tmp_path):
    config = config_of(folder, "fixes-h3", "jvm") | {"task": "destination", "split": {}, "privacy": {"min_people": 3}}
    embedded, jvm = (mobility.open(config | {"workspace": folder / f"erased-{name}"}) for name in ("embedded", "jvm"))
    assert_same(embedded, jvm, ["trips", "regions", "flows"])
    assert jvm.table("trips")["user_id"].nunique() == 7 and not jvm.tables.facts("regions")["has_private_regions"]
    for name in ("od", "presence"):
        embedded.export(name, ours := tmp_path / "embedded.csv")
        jvm.export(name, theirs := tmp_path / "jvm.csv")
        assert ours.read_text() == theirs.read_text() and len(pd.read_csv(ours)) > 5


def test_each_engine_adds_to_the_facts_that_the_other_made(spark, user_environment, tmp_path):
    write_inputs(tmp_path)
    sources = {"fixes": "synthetic_fixes", "visits": "synthetic_true_stays", "trips": "trips"}
    configs, parts = {}, {}
    for kind, name in sources.items():
        rows = pd.read_parquet(tmp_path / "data" / f"{name}.parquet").assign(**{"Their `note`": "it's"})
        rows = rows.sort_values("time" if kind == "fixes" else "started_at")
        third = len(rows) // 3
        parts[kind] = rows[:third], rows[third - 50 : 2 * third], rows[2 * third - 50 :]
        (tmp_path / kind).mkdir()
        inputs = {kind: str(tmp_path / kind), "extra_columns": ["Their `note`"]}
        configs[kind] = {"timezone": TIMEZONE, "input": inputs, "regions": {"refit": True}}
        configs[kind]["workspace"] = str(tmp_path / "daily" / kind)
    for number in range(3):
        for kind, config in configs.items():
            parts[kind][number].to_parquet(tmp_path / kind / f"{number}.parquet", index=False)
            if number != 1:
                mobility.open(config).prepare()
        if number == 1:
            output = on_the_jvm([[config, "prepare", {}] for config in configs.values()], user_environment)
            assert output.count("Since the last run") == 3
    for kind, config in configs.items():
        (fresh := mobility.open(config | {"workspace": str(tmp_path / "fresh" / kind)})).prepare()
        assert_same(mobility.open(config), fresh, set(fresh.tables.names()) - {"fix_counts", "recent_fixes"})
        assert "duplicate" in set(fresh.table("quality")["reason"])
