"""Workspaces that earlier releases stored, one archive per format. Never make an archive again: migrate."""

import hashlib
import itertools
import json
import shutil
import sys
import tarfile
from pathlib import Path

import pandas as pd
import pytest

import mobility
from mobility import MobilityError
from mobility.cli.demo import write_people, write_trips
from mobility.core.manifest import Manifest
from mobility.engines.mlflow.registry import load_served
from mobility.serving.stored import load_arrays
from mobility.tasks import load_predictor
from mobility.tasks.destination.recent import Levels
from mobility.version import FORMAT_VERSION

VERSIONS = (1, 2)


@pytest.fixture(
    scope="module", params=sorted(Path(__file__).parent.glob("format-*.tar.xz")), ids=lambda path: path.name
)
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(request.param) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(params=["people", "trips"])
def name(request):
    return request.param


def test_every_table_opens_whole(stored, name):
    project, expected = mobility.open(stored / f"{name}.yaml"), json.loads((stored / "tables.json").read_text())[name]
    assert len(expected) >= 9
    for table, was in expected.items():
        text = project.table(table)[was["columns"]].to_csv()
        assert hashlib.sha256(text.encode()).hexdigest() == was["sha256"], table


@pytest.mark.parametrize("version", VERSIONS)
def test_a_model_answers_as_it_did_by_its_own_code_and_by_todays(stored, name, version, tmp_path):
    project, asked = mobility.open(stored / f"{name}.yaml"), stored / f"{name}-asked.csv"
    uri, then = f"models:/{project.config.name}/{version}", pd.read_parquet(stored / f"{name}-answer-{version}.parquet")
    pd.testing.assert_frame_equal(project.predict(asked, model=uri), then, atol=1e-5)
    assert type(project.model(uri).get_raw_model()).__module__.startswith("mobility_model_")
    if project.model(uri).get_raw_model().card.model["name"] in ("tprm", "habit"):
        return  # today's is another network, and the product never gives it these weights
    folder = shutil.copytree(project._registry.download(uri) / "data/model", tmp_path / "model")
    if name == "trips":  # it followed no recent level
        Levels.of([], load_arrays(folder)["rates"], prior=1).save(folder)
    today = load_predictor(folder)
    pd.testing.assert_frame_equal(today.predict(pd.read_csv(asked)), then, atol=1e-5)


def test_a_copy_of_the_workspace_trains_against_its_champion_and_leaves_the_original_alone(
    stored, name, tmp_path, capsys
):
    mobility.open(stored / f"{name}.yaml").model()
    copy, before = shutil.copytree(stored, tmp_path / "copy"), set((stored / name / "artifacts").iterdir())
    project = mobility.open(copy / f"{name}.yaml", "ray.workers=0", "model.epochs=1")
    project.train()
    assert "for version 3" in capsys.readouterr().err
    assert "acc@1" in (page := project.report().read_text().lower()) or "pre@10" in page
    assert set((stored / name / "artifacts").iterdir()) == before
    assert len(list((copy / name / "artifacts").iterdir())) == len(before) + 1


def test_a_model_of_a_newer_format_is_refused(stored, name, tmp_path):
    copy = shutil.copytree(stored, tmp_path / "copy")
    for card in copy.rglob("card.json"):
        card.write_text(json.dumps({**json.loads(card.read_text()), "format": FORMAT_VERSION + 1, "new": 1}))
    with pytest.raises(MobilityError, match=f"This model has format {FORMAT_VERSION + 1}.*Upgrade"):
        mobility.open(copy / f"{name}.yaml").model()


def files_of(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_rebuild_from_files_that_are_gone_is_refused_and_changes_nothing(stored, name, tmp_path):
    copy = shutil.copytree(stored, tmp_path / "copy")
    project, before = mobility.open(copy / f"{name}.yaml"), files_of(copy / name / "tables")
    with pytest.raises(MobilityError, match="does not exist"):
        project.run()
    assert files_of(copy / name / "tables") == before
    assert project.model().get_raw_model().card.task == project.config.task


def test_a_first_rebuild_from_a_few_of_the_files_stops_and_asks(spark, stored, name, tmp_path):
    copy = shutil.copytree(stored, tmp_path / "copy")
    config = (copy / f"{name}.yaml").read_text()
    (write_people if name == "people" else write_trips)(copy, days=15)
    (copy / f"{name}.yaml").write_text(config)
    project, then = (mobility.open(folder / f"{name}.yaml") for folder in (copy, stored))
    main = project.config.input.fixes or project.config.input.trips
    pd.read_parquet(main)[:500].to_parquet(main)
    with pytest.raises(MobilityError, match="--allow-removal"):
        project.prepare()
    for table in then.tables.names():
        pd.testing.assert_frame_equal(project.table(table), then.table(table))


@pytest.mark.parametrize("saves", [0, 1, 2])
def test_a_migration_cut_short_at_any_point_loses_nothing(spark, stored, name, tmp_path, monkeypatch, saves):
    """The manifest is stored once before any table changes, and then after each stage."""
    copy = shutil.copytree(stored, tmp_path / "copy")
    config = (copy / f"{name}.yaml").read_text()
    (write_people if name == "people" else write_trips)(copy, days=15)
    (copy / f"{name}.yaml").write_text(config)
    project, then = (mobility.open(folder / f"{name}.yaml") for folder in (copy, stored))
    save, calls = Manifest.save, itertools.count()

    def save_or_stop(*arguments):
        if next(calls) == saves:
            raise KeyboardInterrupt
        save(*arguments)

    monkeypatch.setattr(Manifest, "save", save_or_stop)
    with pytest.raises(KeyboardInterrupt):
        project.prepare()
    assert project.tables.digest() == then.tables.digest()
    for table in then.tables.names():
        assert project.tables.sorted(table) == then.tables.sorted(table)
    project.prepare()
    assert project.tables.digest() != then.tables.digest()
    assert project.model().get_raw_model().card.model == then.model().get_raw_model().card.model


def test_an_old_model_loads_again_after_its_first_download_is_deleted(stored, tmp_path):
    registry, asked = mobility.open(stored / "people.yaml")._registry, pd.read_csv(stored / "people-asked.csv")
    for module in [module for module in sys.modules if module.startswith("mobility_model_")]:
        del sys.modules[module]
    load_served(registry.download(None, tmp_path / "first"))
    shutil.rmtree(tmp_path / "first")
    assert len(load_served(registry.download("models:/synthetic-people/1")).predict(asked))


def test_a_person_is_erased_without_the_files_and_the_totals_are_counted_again(stored, tmp_path):
    copy = shutil.copytree(stored, tmp_path / "copy")
    project = mobility.open(copy / "people.yaml", "ray.workers=0", "model.epochs=1")
    assert not Path(project.config.input.fixes).exists()
    visits, moves = project.table("visits"), project.table("transitions")["transitions"].sum()
    person = visits["user_id"][0]
    assert project.forget(person) == ["1", "2"]
    training = visits.query("split == 'train'")
    theirs, others = training.query("user_id == @person"), training.query("user_id != @person")
    places = project.table("places").set_index("place_id")
    assert set(places.index) == set(visits.query("user_id != @person")["place_id"])
    assert places.query("train_users > 0")["train_users"].equals(others.groupby("place_id")["user_id"].nunique())
    assert project.table("transitions")["transitions"].sum() == moves - len(theirs) + 1
    assert project.forget(yes=True) == [] and project.status()["champion"] == 3
    files = (path for path in project.workspace.root.rglob("*") if path.is_file())
    assert [path for path in files if person.encode() in path.read_bytes()] == []
