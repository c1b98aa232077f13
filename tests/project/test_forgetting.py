"""A person with an id and places of their own is planted, and then sought in every file."""

import hashlib
import json
import shutil
import socket
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import h3
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
from typer.testing import CliRunner

import mobility
from mobility import MobilityError
from mobility.cli import commands
from mobility.engines.mlflow.registry import Registry
from mobility.report.maps import mercator
from mobility.sources.synthetic.city import TIMEZONE, City
from mobility.sources.synthetic.people import simulate_people

PLANTED = "planted-q7x9"
NORTH = 0.4  # degrees from the city, where no one else goes
QUICK = {"name": "rnn", "epochs": 1}  # which holds ids and private places


@pytest.fixture(scope="module")
def fixes():
    rows = simulate_people(City(), 7, 10, 1200).fixes
    theirs = rows["user_id"] == "synthetic-000"
    return rows.assign(user_id=rows["user_id"].mask(theirs, PLANTED), lat=rows["lat"] + NORTH * theirs)


def new_project(folder, fixes, *overrides):
    (folder / "data" / "gps").mkdir(parents=True)
    for user, rows in fixes.groupby("user_id"):
        rows.to_parquet(folder / "data" / "gps" / f"{user}.parquet")
    places = fixes.groupby("user_id")[["lon", "lat"]].first()
    places.assign(category="Cafe").to_csv(folder / "data" / "pois.csv", index=False)
    inputs = {"fixes": "data/gps", "pois": "data/pois.csv"}
    config = {"timezone": TIMEZONE, "workspace": "work", "input": inputs, "model": QUICK, "ray": {"workers": 0}}
    (folder / "city.yaml").write_text(json.dumps(config))
    return mobility.open(folder / "city.yaml", *overrides)


@pytest.fixture(scope="module")
def original(spark, fixes, tmp_path_factory):
    project = new_project(tmp_path_factory.mktemp("planted"), fixes, "report.show_people=true")
    project.run()
    project.score()
    return project


@pytest.fixture
def copy(original, tmp_path):
    shutil.copytree(Path(original.config.file).parent, tmp_path, dirs_exist_ok=True)
    return mobility.open(tmp_path / "city.yaml")


@pytest.fixture(scope="module")
def traces_in(fixes):
    """The files under a folder that hold the id, a place's id or a position of the planted person, once decoded."""
    theirs = fixes[fixes["user_id"] == PLANTED]
    cells = {h3.latlng_to_cell(lat, lon, 9) for lat, lon in zip(theirs["lat"], theirs["lon"], strict=True)}
    south, north = theirs["lat"].quantile(0.1) - 0.002, theirs["lat"].quantile(0.9) + 0.002
    drawn = {f",{y // 100}" for y in mercator(*np.array([h3.cell_to_latlng(c)[::-1] for c in cells]).T)[1].astype(int)}

    def is_there(latitudes):
        return bool(np.any((latitudes > south) & (latitudes < north)))

    def holds(path):
        if "public_places" in path.parts:  # the map's, which has a cafe where they live
            return False
        text = path.name + path.read_bytes().decode(errors="ignore")
        if path.suffix == ".parquet":
            rows = pq.ParquetFile(path).read()
            text += str(rows.to_pydict())
            reals = (
                rows[name] for name in rows.column_names if "lat" in name and pa.types.is_floating(rows[name].type)
            )
            if any(is_there(column.to_numpy()) for column in reals):
                return True
        if path.suffix == ".safetensors" and is_there(safetensors.numpy.load_file(path).get("place_lat", np.zeros(0))):
            return True
        page = text.partition('"centres":')[2].partition("]]")[0]
        return any(word in text for word in (PLANTED, *cells)) or any(y in page for y in drawn)

    return lambda folder: [path for path in Path(folder).rglob("*") if path.is_file() and holds(path)]


def command(project, name, *arguments):
    result = CliRunner().invoke(commands, [name, project.config.file, *arguments], catch_exceptions=False)
    return result.output


def versions(project):
    return [int(version.version) for version in project._registry.versions()]


def contents(folder):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*") if path.is_file()}


def test_a_confirmed_erasure_leaves_no_trace_and_a_champion(copy, original, traces_in):
    root, others = copy.workspace.root, copy.table("stays").query("user_id != @PLANTED").reset_index(drop=True)
    found = {part for path in traces_in(root) for part in path.parts}
    assert {"stays", "places", "place_pois", "predictions", "next_places", "texts.json", "arrays.safetensors"} <= found
    assert [path.name for path in traces_in(root)].count("report.html") == 2
    before = contents(original.workspace.root)
    copy.promote(1, pin=True)

    said = command(copy, "forget", "--user", PLANTED)
    assert "version 1 of city, the champion" in said and "Erasure is not finished" in said
    assert "version 1 of city" in command(copy, "status") and not copy.status()["erasure"]["finished"]
    assert versions(copy) == [1]
    assert PLANTED not in set(copy.table("next_places")["user_id"]) != set()
    assert "forgotten" in set(copy.table("quality")["reason"])

    assert "Erasure is finished" in command(copy, "forget", "--yes")
    assert traces_in(root) == []
    assert versions(copy) == [2] and copy._registry.is_pinned()
    status = copy.status()
    assert (status["champion"], status["erasure"]) == (2, {"finished": True, "left": []})
    assert set(status["stages"].values()) == {"up to date"}
    pd.testing.assert_frame_equal(copy.table("stays"), others)
    first = copy._registry.find_runs("task", "next-location")[-1]
    assert first.data.metrics["test.rnn.acc_at_1"] == original.status()["metrics"]["models"]["rnn"]["acc@1"]
    assert (root / "artifacts" / first.info.run_id / "artifacts" / "metrics.json").exists()
    assert contents(original.workspace.root) == before

    tables = contents(copy.workspace.tables)
    assert copy.forget(PLANTED, yes=True) == []
    assert contents(copy.workspace.tables) == tables
    asked = copy.predict(root.parent / "data" / "gps")
    assert set(asked["user_id"]) == set(others["user_id"])


@pytest.mark.parametrize("user_id", [PLANTED.upper(), "planted", "", "' OR 1=1"])
def test_an_unknown_id_changes_nothing(copy, user_id):
    before = contents(copy.workspace.root)
    with pytest.raises(MobilityError, match="no one with the id"):
        copy.forget(user_id, yes=True)
    assert contents(copy.workspace.root) == before


def test_it_needs_no_file_and_reaches_what_mlflow_only_hid(copy, tmp_path, traces_in):
    pois, public = copy.table("place_pois"), copy.table("public_places")
    shutil.rmtree(tmp_path / "data")
    assert copy.forget(PLANTED) == ["1"]
    client = copy._registry.client
    client.delete_run(client.get_model_version("city", "1").run_id)
    client.delete_model_version("city", "1")
    assert copy.forget(PLANTED) == [] and not copy.status()["erasure"]["finished"]
    copy.forget(yes=True)
    assert traces_in(copy.workspace.root) == []
    assert copy.status()["champion"] == 2
    kept = pois[pois["place_id"].isin(copy.table("places")["place_id"])].reset_index(drop=True)
    assert 0 < len(kept) < len(pois) and copy.table("place_pois").equals(kept)
    assert copy.table("public_places").equals(public)  # a choice among them would show which are visited


@pytest.mark.slow
def test_nothing_is_removed_until_a_replacement_loads(copy, monkeypatch):
    monkeypatch.setattr("mobility.project.forgetting.load_served", lambda folder: 1 / 0)
    with pytest.raises(MobilityError, match=r"not finished.*cannot be loaded"):
        copy.forget(PLANTED, yes=True)
    assert 1 in versions(copy) and not copy.status()["erasure"]["finished"]


@pytest.mark.slow
def test_a_kill_among_the_tables_is_noticed_and_carried_on_from(copy, traces_in, monkeypatch, tmp_path):
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr("mobility.core.delta.snapshot", lambda table: (_ for _ in ()).throw(KeyboardInterrupt))
        copy.forget(PLANTED)
    assert "the tables" in copy.status()["erasure"]["left"]
    with pytest.raises(MobilityError, match="to be forgotten"):
        copy.export("stays", tmp_path / "stays.csv")
    mobility.open(copy.config.file, "model=none").forget(yes=True)
    assert traces_in(copy.workspace.root) == [] and versions(copy) == []
    assert copy.table("visits")["user_id"].nunique() == 6


@pytest.mark.slow
def test_only_the_versions_that_counted_them_are_listed_even_once_their_rows_have_gone(copy, fixes, tmp_path):
    fixes[fixes["user_id"] == "synthetic-001"].assign(user_id="late").to_parquet(tmp_path / "data/gps/late.parquet")
    copy.prepare()
    assert copy.forget("late") == [] and copy.status()["erasure"]["finished"] and versions(copy) == [1]
    (tmp_path / "data" / "gps" / f"{PLANTED}.parquet").unlink()
    shutil.rmtree(copy.workspace.tables)
    assert copy.forget(PLANTED) == ["1"]


def test_workspaces_share_a_list_of_digests_or_plain_ids(copy, fixes, tmp_path, traces_in):
    shared = f"privacy.forget_list={tmp_path / 'erased.txt'}"
    (tmp_path / "erased.txt").write_bytes('user_id\r\n"synthetic-002"\r\n\r\n'.encode("utf-16"))
    other = mobility.open(copy.config.file, shared, "model=none", f"workspace={tmp_path / 'other'}")
    other.prepare()
    assert "synthetic-002" not in set(other.table("users")["user_id"])
    other.forget(PLANTED)
    listed = (tmp_path / "erased.txt").read_text()
    assert PLANTED not in listed
    (tmp_path / "erased.txt").write_text(f"{listed}synthetic-004\n")
    other.prepare()
    assert other.table("users")["user_id"].nunique() == 4 and other.status()["erasure"]["finished"]

    project = mobility.open(copy.config.file, shared)
    assert project.status()["erasure"] == {"finished": False, "left": ["the tables"]}
    project.prepare()
    assert set(project.table("stays")["user_id"]) == set(fixes["user_id"]) - {PLANTED, "synthetic-002", "synthetic-004"}
    assert not [path for path in traces_in(project.workspace.tables) if "stays" in path.parts]
    assert project.forget() == ["1"]

    (tmp_path / "erased.txt").write_text("user_id,asked_on\nsynthetic-003,2024-01-01\n")
    with pytest.raises(MobilityError, match="one id to a line"):
        project.prepare()


def test_retention_removes_the_models_and_reports_that_hold_expired_rows_but_not_the_champion(copy, fixes, capsys):
    registry, root = copy._registry, copy.workspace.root
    folder, kept = registry.download(None), {}
    for holds in ("true", "false"):
        with registry.run("copy", {"workspace": copy.workspace.location}, {"report_shows_people": holds}) as run_id:
            registry.client.log_artifacts(run_id, str(folder), "model")
            registry.client.log_artifact(run_id, str(copy.workspace.report))
            source = f"{registry.client.get_run(run_id).info.artifact_uri}/model"
            registry.client.create_model_version("city", source, run_id, {"holds_user_data": holds})
        kept[holds] = root / "artifacts" / run_id / "artifacts"
    days = (datetime.now(UTC) - fixes["time"].min()).days - 1
    mobility.open(copy.config.file, f"privacy.retention={days}d").prepare()
    assert versions(copy) == [1, 3]
    assert {path.name for path in kept["true"].iterdir()} == {"config.yaml"}
    assert {path.name for path in kept["false"].iterdir()} == {"config.yaml", "model", "report.html"}
    assert folder.exists() and not (folder.parent / "report.html").exists()
    assert "until it is replaced, version 1" in capsys.readouterr().err


def on_a_server(folder):
    """Run in a network namespace: two workspaces register one model on an MLflow server."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        uri = "http://127.0.0.1:{1}".format(*free.getsockname())
    store = ["--backend-store-uri", f"sqlite:///{folder}/server.db", "--artifacts-destination", f"{folder}/server"]
    start = [sys.executable, "-m", "mlflow", "server", "--workers", "1", "--port", uri.rpartition(":")[2], *store]
    with subprocess.Popen(start) as server:
        try:
            while socket.socket().connect_ex(("127.0.0.1", int(uri.rpartition(":")[2]))) and server.poll() is None:
                time.sleep(0.2)
            ours = mobility.open(folder / "city.yaml", f"mlflow.uri={uri}")
            ours.run()
            client = ours._registry.client
            with Registry("city", ours.config.mlflow, ours.workspace).run("other", {"workspace": "/b"}, {}) as run_id:
                client.log_text(run_id, "another workspace's", "model/MLmodel")
                client.create_model_version("city", f"runs:/{run_id}/model", run_id)
            delete, Registry.delete_artifact = Registry.delete_artifact, lambda *arguments: None
            with pytest.raises(MobilityError, match=r"(?s)not finished.*mlflow-artifacts:/.*has kept them"):
                ours.forget(PLANTED, yes=True)
            Registry.delete_artifact = delete
            ours.forget(yes=True)
            assert versions(ours) == [2, 3] and ours.status()["champion"] == 3
        finally:
            server.terminate()


@pytest.mark.slow
def test_on_a_shared_server_it_removes_its_own_and_names_the_rest(copy, tmp_path, traces_in, watch):
    ran = watch(sys.executable, __file__, tmp_path, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
    assert ran.code == 0, ran.output
    assert "other workspaces' versions of city: 2" in ran.output and "copies that the store keeps" in ran.output
    assert len(list((tmp_path / "server").rglob("MLmodel"))) == 2
    assert traces_in(tmp_path / "server") + traces_in(copy.workspace.root) == []


if __name__ == "__main__":
    on_a_server(Path(sys.argv[1]))
