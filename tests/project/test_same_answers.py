"""The same rows, through every way of asking the default models, give the same answers."""

import copy
import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from mlflow.pyfunc import scoring_server

import mobility
from mobility import MobilityError

ZONE = "Atlantic/Azores"
SEEDS = range(2)
RECORDS = {"orient": "records", "date_format": "iso", "double_precision": 15}


def in_a_copy(project, folder, *overrides):
    shutil.copytree(project.workspace.root, folder / "workspace")
    return mobility.open(project.config.file, f"workspace={folder / 'workspace'}", *overrides)


@pytest.fixture(scope="module")
def people(copy_of_prepared):
    project = copy_of_prepared("model.epochs=2")
    project.train()
    return project


@pytest.fixture(scope="module")
def trips(taxis, tmp_path_factory):
    project = in_a_copy(taxis, tmp_path_factory.mktemp("trips"), "regions.count=250", "model.epochs=1")
    project.train()
    return project


@pytest.fixture(scope="module")
def fixes(people):
    return pd.read_parquet(people.config.input.fixes)


def from_json(reply):
    rows = pd.DataFrame(json.loads(reply, parse_constant=pytest.fail)["predictions"])
    return rows.assign(**{name: pd.to_datetime(rows[name]) for name in rows if name.startswith("leaves_")})


def over_rest(model, rows, kind="json", **params):
    body = rows.to_csv(index=False)
    if kind == "json":
        body = json.dumps({"dataframe_records": json.loads(rows.to_json(**RECORDS)), "params": params})
    content_type = {"json": "application/json", "csv": "text/csv"}[kind]
    reply = scoring_server.invocations(body, content_type, model, model.metadata.get_input_schema())
    return from_json(reply.response)


def every_door(project, rows, folder):
    rows.to_csv(folder / "rows.csv", index=False)
    rows.to_parquet(folder / "rows.parquet")
    model = project.model()
    return {
        **{name: project.predict(folder / name) for name in ("rows.csv", "rows.parquet")},
        "frame": project.predict(rows),
        "mlflow": model.predict(rows),
        **{kind: over_rest(model, rows, kind) for kind in ("json", "csv")},
    }


def assert_same(answers, keys):
    ordered = {door: pd.DataFrame(rows).sort_values(keys, ignore_index=True) for door, rows in answers.items()}
    first = next(iter(ordered.values()))
    assert len(first) >= 25
    for door, rows in ordered.items():
        pd.testing.assert_frame_equal(rows, first, check_dtype=False, rtol=1e-4, obj=door)


def scored(project):
    return project.table(project.score()).drop(columns=["model_version", "scored_at"])


def messy(rows, random):
    """Shuffled, with some rows twice, and columns that mean something else in other kinds of file."""
    rows = pd.concat([rows, rows.sample(frac=0.05, random_state=random)]).sample(frac=1, random_state=random)
    return rows.assign(category="phone", place="somewhere", as_of="2024-01-02")


@pytest.mark.parametrize("seed", SEEDS)
def test_fixes(people, fixes, seed, tmp_path):
    random = np.random.default_rng(seed)
    end = pd.Timestamp("2024-01-16", tz=ZONE) + pd.Timedelta(hours=(3, 13)[seed], days=random.integers(4))
    later = fixes[fixes["user_id"].isin(random.choice(fixes["user_id"].unique(), 7, replace=False))]
    later = later[later["time"] > end - pd.Timedelta("6d")]
    rows = messy(clean := later[later["time"] <= end], random)
    answers = {"clean": people.predict(clean), **every_door(people, rows, tmp_path)}
    prepared = in_a_copy(people, tmp_path, f"input.fixes={tmp_path / 'rows.csv'}")
    prepared.prepare()
    answers["score"], stays = scored(prepared), prepared.table("stays")
    (tmp_path / "stays").mkdir()
    repeated = pd.concat([stays, stays.groupby("user_id").tail(1)]).sample(frac=1, random_state=random)
    answers |= {f"stays, {door}": answer for door, answer in every_door(people, repeated, tmp_path / "stays").items()}
    assert_same(answers, ["user_id", "rank"])

    at_the_end = {
        "cut": people.predict(clean, as_of=end),
        "whole": people.predict(later, as_of=end),
        "params": over_rest(people.model(), later, as_of=str(end)),
        "column": people.predict(stays.assign(as_of=end)),
    }
    assert_same(at_the_end, ["user_id", "rank"])
    assert not np.allclose(at_the_end["cut"]["probability"], answers["clean"]["probability"])


@pytest.mark.parametrize("seed", SEEDS)
def test_trips(trips, seed, tmp_path):
    stored = trips.table("trips").query("split == 'test'").drop_duplicates("started_at", keep=False)
    stored = stored.sample(80, random_state=seed).reset_index(drop=True)
    answers = every_door(trips, stored[["started_at", "origin_lon", "origin_lat"]], tmp_path)
    assert answers["frame"]["trips_per_hour"].isna().any()
    assert_same(answers, ["row", "rank"])
    evaluated = stored[["started_at"]].merge(trips.table("predictions").query("model == 'flow'"))
    best = answers["frame"].query("rank == 1")
    np.testing.assert_allclose(best["probability"], evaluated["top_probability"], rtol=1e-4)

    asked = best.dropna(subset="trips_per_hour").iloc[0]
    expected = trips.table(trips.score(hours=[str(stored["started_at"][asked["row"]])]))
    own = expected[expected["origin_id"] == asked["origin_region_id"]]
    assert own["trips"].sum() == pytest.approx(asked["trips_per_hour"], rel=1e-4)


def test_each_as_of_gets_its_answer_and_a_later_joiner_none(people):
    stays = people.table("stays").query("user_id < 'synthetic-002'")
    moments = [pd.Timestamp(f"2024-01-{day}", tz=ZONE) for day in ("15 07:00", "19 16:00")]
    late = stays[-1:].assign(user_id="late")
    together = people.model().predict(pd.concat(pd.concat([stays, late]).assign(as_of=at) for at in moments))
    assert set(together["user_id"]) == set(stays["user_id"])
    for at in moments:
        alone = people.predict(pd.concat([stays, late]), as_of=at)
        own = together[together["as_of"] == at].drop(columns="as_of").reset_index(drop=True)
        pd.testing.assert_frame_equal(own, alone, rtol=1e-4)
    with pytest.raises(MobilityError, match="as_of cannot be read from 'soon'"):
        people.predict(stays, as_of="soon")


def test_a_model_is_given_its_own_kind_of_stays_whatever_the_config_says(people, fixes, tmp_path, capsys):
    other = in_a_copy(people, tmp_path, "stays.method=paper", "stays.min_duration=5h", "model.epochs=1")
    other.prepare()
    other.train()
    assert "Version 1 stays the champion: it has other places, stays" in capsys.readouterr().err
    own = people.predict(fixes)
    assert_same({"own": own, "predict": other.predict(fixes), "score": scored(other)}, ["user_id", "rank"])
    assert "another kind of stays" in capsys.readouterr().err
    assert not people.model().predict(other.table("stays")).equals(own)


def test_stays_at_a_geolocation_fallback_are_left_out_as_in_training(people):
    predictor, stays = copy.copy(people.model().get_raw_model()), people.table("stays")
    predictor.card = replace(predictor.card, fallbacks=[[-97.82, 37.75]])
    astray = stays.groupby("user_id").tail(1).assign(lon=-97.82, lat=37.75)
    astray["started_at"] += pd.Timedelta("1s")
    pd.testing.assert_frame_equal(predictor.predict(pd.concat([stays, astray])), predictor.predict(stays))


def test_a_bad_row_over_rest_is_a_short_error_that_names_it(trips):
    rows = pd.DataFrame({"started_at": ["2024-03-04 08:00", "soon"], "origin_lon": -30, "origin_lat": 38})
    with pytest.raises(MobilityError) as raised:
        over_rest(trips.model(), rows)
    reply = json.loads(raised.value.serialize_as_json())
    assert "Row 1 of the input cannot be used" in reply["message"] and "stack_trace" not in reply
    assert raised.value.get_http_status_code() == 400


def test_ids_with_leading_zeros_are_refused_once_they_have_become_numbers(engine, people, tmp_path):
    visits = people.table("visits")[["user_id", "started_at", "place_id"]]
    visits = visits.assign(user_id=visits["user_id"].str[-3:])
    visits.to_csv(tmp_path / "visits.csv", index=False)
    config = {"timezone": ZONE, "workspace": tmp_path, "input": {"visits": tmp_path / "visits.csv"}}
    project = mobility.open(config, "model.epochs=1")
    project.prepare()
    project.train()
    assert "007" in set(over_rest(project.model(), visits)["user_id"])
    with pytest.raises(MobilityError, match="user_id holds numbers"):
        over_rest(project.model(), visits, "csv")
    numbered = people.table("stays").assign(user_id=7)[:9]
    assert set(people.model().predict(numbered)["user_id"]) == {"7"}


@pytest.mark.parametrize("task", ["people", "trips"])
def test_predict_imports_neither_torch_nor_mlflow(task, request):
    project = request.getfixturevalue(task)
    source = project.config.input.fixes or project.config.input.trips.replace("trips.parquet", "origins.csv")
    script = "import atexit, sys, mobility.cli; atexit.register(lambda: print(*sys.modules)); mobility.cli.app()"
    arguments = ["predict", project.config.file, source, f"workspace={project.workspace.root}"]
    command = [sys.executable, "-c", script, *arguments]
    *answers, modules = subprocess.check_output(command, text=True).splitlines()
    assert len(answers) > 20
    assert "pandas" in modules.split() and not {"torch", "mlflow", "pyspark", "matplotlib"} & set(modules.split())


@pytest.mark.slow
@pytest.mark.parametrize("task", ["people", "trips"])
def test_the_model_is_served_from_its_own_requirements_alone(task, request, tmp_path, loopback_only, user_environment):
    project, venv = request.getfixturevalue(task), tmp_path / "venv"
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, venv], check=True)
    requirements = project._registry.download(None) / "requirements.txt"
    subprocess.run([*uv, "pip", "install", "--python", venv, "-r", requirements], check=True)
    installed = {path.name for path in venv.glob("lib/*/site-packages/*")}
    assert "numpy" in installed and not {"torch", "nvidia", "deltalake", "pyspark", "mobility"} & installed
    assert sum(path.lstat().st_size for path in venv.rglob("*")) < {"people": 750e6, "trips": 520e6}[task]

    if task == "people":
        rows = request.getfixturevalue("fixes").query("user_id < 'synthetic-005'")
        rows = rows.assign(user_id=rows["user_id"].str[-3:])
    else:
        rows = project.table("trips")[["started_at", "origin_lon", "origin_lat"]][:50]
    (tmp_path / "request.json").write_text(f'{{"dataframe_records": {rows.to_json(**RECORDS)}}}')
    environment = {
        **user_environment,
        "PATH": f"{venv / 'bin'}:{user_environment['PATH']}",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_TRACKING_URI": project._registry.uri,
    }
    command = [*loopback_only, venv / "bin/python", "-c", SERVE_AND_ASK, project._registry.champion_uri]
    subprocess.run(command, env=environment, cwd=tmp_path, check=True, timeout=300)
    served = from_json((tmp_path / "reply.json").read_text())
    assert_same({"here": project.predict(rows), "served": served}, list(served)[:2])


SERVE_AND_ASK = """
import os, signal, socket, subprocess, sys, time
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

with socket.create_server(("127.0.0.1", 0)) as free:
    port = free.getsockname()[1]
serve = ["mlflow", "models", "serve", "-m", sys.argv[1], "--env-manager", "local", "-p", str(port)]
server = subprocess.Popen(serve, start_new_session=True)
try:
    while socket.socket().connect_ex(("127.0.0.1", port)):
        assert server.poll() is None
        time.sleep(0.2)
    body, headers = Path("request.json").read_bytes(), {"Content-Type": "application/json"}
    reply = build_opener(ProxyHandler({})).open(Request(f"http://127.0.0.1:{port}/invocations", body, headers))
    Path("reply.json").write_bytes(reply.read())
finally:
    os.killpg(server.pid, signal.SIGTERM)
"""
