"""A prepared state stays whole under maintenance, other writers, failures and kills."""

import json
import os
import shutil
import time
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

import mobility
from mobility import MobilityError
from mobility.core import delta
from mobility.core.manifest import COMMITTED
from mobility.core.tables import Tables


def reopened(project, *overrides):
    return mobility.open(project.config.file, f"workspace={project.workspace.root}", *overrides)


def stages_run(project, capsys):
    capsys.readouterr()
    project.prepare()
    return [line.partition(":")[0] for line in capsys.readouterr().err.splitlines() if ": done in" in line]


def clean_log(path):
    DeltaTable(path).alter.set_table_properties({"delta.logRetentionDuration": "interval 0 seconds"})
    DeltaTable(path).create_checkpoint()
    DeltaTable(path).cleanup_metadata()
    assert not Path(path, "_delta_log", f"{0:020}.json").exists()


def move_rows_to_other_files(path):
    table = DeltaTable(path)
    table.optimize.z_order([table.schema().fields[0].name])
    table.vacuum(0, dry_run=False, enforce_retention_duration=False)


@pytest.fixture(params=["by checksum", "by log"])
def project(request, copy_of_prepared, monkeypatch):
    """Tables past a size have no checksum."""
    project = copy_of_prepared()
    if request.param == "by log":
        monkeypatch.setattr(delta, "_CHECKSUM_ROWS", 0)
        manifest = json.loads((file := project.tables.root / COMMITTED).read_text())
        for table in (table for stage in manifest["stages"].values() for table in stage["tables"].values()):
            table["checksum"] = None
        file.write_text(json.dumps(manifest))
    return project


def test_maintenance_changes_nothing(project, prepared, capsys):
    for name in project.tables.names():
        move_rows_to_other_files(project.tables.path(name))
        clean_log(project.tables.path(name))
    for _ in ("before the next prepare", "and after"):
        for name in prepared.tables.names():
            pd.testing.assert_frame_equal(project.table(name), prepared.table(name))
        assert stages_run(project, capsys) == []
        assert project.tables.digest() == prepared.tables.digest()


def overwrite_with_other_rows(path):
    rows = pa.table(DeltaTable(path).scan())
    write_deltalake(path, rows.set_column(0, "user_id", rows["place_id"]), mode="overwrite")


def replace_by_another_table(path):
    overwrite_with_other_rows(path)
    rows = pa.concat_tables(delta.batches(DeltaTable(path)))
    shutil.rmtree(path)
    write_deltalake(path, rows)


def lose_a_file(path):
    Path(DeltaTable(path).file_uris()[0]).unlink()


@pytest.mark.parametrize("change", [overwrite_with_other_rows, replace_by_another_table, lose_a_file, shutil.rmtree])
def test_changed_rows_are_never_read_and_are_made_again_alone(project, prepared, change, capsys):
    change(project.tables.path("visits"))
    if change is overwrite_with_other_rows:
        pd.testing.assert_frame_equal(project.table("visits"), prepared.table("visits"))
    else:
        with pytest.raises(MobilityError, match="Something else has changed"):
            project.table("visits")
    assert stages_run(project, capsys) == ["Visits"]
    pd.testing.assert_frame_equal(project.table("visits"), prepared.table("visits"))
    assert project.tables.digest() == prepared.tables.digest()


def test_a_restored_version_is_noticed(copy_of_prepared, capsys):
    project = reopened(copy_of_prepared(), "split.test=0.3")
    project.prepare()
    DeltaTable(project.tables.path("visits")).restore(0)
    assert stages_run(project, capsys) == ["Visits"]


def test_a_run_cut_short_after_any_table_leaves_the_last_state_and_carries_on(taxis, tmp_path, monkeypatch, capsys):
    shutil.copytree(taxis.tables.root, tmp_path / "tables")
    project = mobility.open(taxis.config.file, f"workspace={tmp_path}", "regions.cell_degrees=0.004")
    from mobility.prepare.runner import StageRunner

    write, last = StageRunner.write, None

    def write_until_the_last(run, table, *arguments, **options):
        write(run, table, *arguments, **options)
        if table.name == last:
            raise KeyboardInterrupt

    monkeypatch.setattr(StageRunner, "write", write_until_the_last)
    for last in ("flows", "regions", "region_pois"):  # noqa: B007
        with pytest.raises(KeyboardInterrupt):
            project.prepare()
        assert project.tables.manifest == taxis.tables.manifest
        for name in ("flows", "regions", "region_pois"):
            pd.testing.assert_frame_equal(project.table(name), taxis.table(name))
        assert set(project.table("trips")["origin_id"]) == set(taxis.table("trips")["origin_id"])
    last = None
    assert stages_run(project, capsys) == ["POIs"]
    assert project.tables.manifest.settings["regions"]["cell_degrees"] == 0.004
    assert project.table("flows")["trips"].sum() == len(taxis.table("trips"))


def test_a_new_split_rewrites_no_fact(taxis, tmp_path):
    shutil.copytree(taxis.tables.root, tmp_path / "tables")
    project = mobility.open(taxis.config.file, f"workspace={tmp_path}", "split.test=0.3")
    project.prepare()
    assert DeltaTable(project.tables.path("trips")).version() == taxis.tables.versions["trips"]
    assert (project.table("trips")["split"] == "test").mean() == pytest.approx(0.3, abs=0.001)


@pytest.mark.parametrize("unreadable_share", [1, 0.9])
@pytest.mark.parametrize(("good", "key", "table"), [("prepared", "fixes", "stays"), ("taxis", "trips", "trips")])
def test_a_misread_input_replaces_nothing(request, tmp_path, good, key, table, unreadable_share):
    good = request.getfixturevalue(good)
    shutil.copytree(good.tables.root, tmp_path / "work/tables")
    rows = pd.read_parquet(getattr(good.config.input, key))[:2000]
    times = rows.select_dtypes(["datetime", "datetimetz"]).columns
    rows = rows.astype(dict.fromkeys(times, str))
    rows.loc[: 2000 * unreadable_share, times] = "n/a"
    rows.to_csv(tmp_path / "bad.csv", index=False)
    project = mobility.open(good.config.file, f"workspace={tmp_path / 'work'}", f"input.{key}={tmp_path / 'bad.csv'}")
    with pytest.raises(MobilityError, match="time"):
        project.prepare()
    assert project.tables.manifest == good.tables.manifest
    assert DeltaTable(project.tables.path(table)).count() == DeltaTable(good.tables.path(table)).count()


def test_replaced_versions_go_after_seven_days(copy_of_prepared, monkeypatch):
    project = reopened(copy_of_prepared(), "split.test=0.3")
    folder = Path(project.tables.path("visits"))
    old = set(folder.glob("*.parquet"))
    project.prepare()
    assert all(file.exists() for file in old)
    monkeypatch.setattr(delta, "KEEP_HOURS", delta.KEEP_HOURS - 7 * 24)
    then_s = time.time() - 7 * 86400 - 60
    for file in folder.rglob("*"):
        os.utime(file, (then_s, then_s))
    rows = project.table("visits")
    project.prepare()
    assert not any(file.exists() for file in [*old, folder / "_delta_log" / f"{0:020}.json"])
    pd.testing.assert_frame_equal(project.table("visits"), rows)


def test_small_files_are_compacted(tmp_path, monkeypatch):
    monkeypatch.setattr(delta, "_MOST_SMALL_FILES", 16)
    for number in range(20):
        write_deltalake(tmp_path, pa.table({"number": [number]}), mode="append")
    delta.compact(str(tmp_path))
    assert (len(DeltaTable(tmp_path).file_uris()), DeltaTable(tmp_path).count()) == (1, 20)


def test_a_newer_format_is_refused(copy_of_prepared):
    project = copy_of_prepared()
    (project.tables.root / COMMITTED).write_text('{"format": 3, "new": true}')
    for command in (project.prepare, lambda: Tables.at(project.workspace.tables)):
        with pytest.raises(MobilityError, match=r"format 3.*Upgrade"):
            command()


@pytest.mark.parametrize("name", ["ws [2024]", "run #2", "what?", "a%20b", "a|b"])
def test_a_workspace_that_the_engines_would_misread_is_refused_at_once(city, tmp_path, name):
    with pytest.raises(MobilityError, match="would misread"):
        mobility.open(city, f"workspace={tmp_path / name / 'runs'}").prepare()
    assert not list(tmp_path.iterdir())


def test_other_odd_names_work(spark, city, prepared, tmp_path):
    project = mobility.open(city, f"workspace={tmp_path}/Zoë's runs (1), a+b=c & @d; $e: ~f!")
    project.prepare()
    pd.testing.assert_frame_equal(project.table("visits"), prepared.table("visits"))
    assert len(list(tmp_path.iterdir())) == 1


def test_a_long_stay_across_the_cut_does_not_put_training_after_validation(spark, tmp_path):
    starts = pd.date_range("2024-01-01", periods=40, freq="6h")
    busy = pd.DataFrame({"user_id": "a", "started_at": starts, "finished_at": starts + pd.Timedelta("5h")})
    long = busy.assign(user_id="b").drop(range(29, 33))
    long.loc[28, "finished_at"] = starts[32] + pd.Timedelta("1h")  # 25 hours
    pd.concat([busy, long]).assign(place_id="P").to_csv(tmp_path / "visits.csv", index=False)
    config = {"name": "x", "timezone": "UTC", "workspace": tmp_path / "w", "input": {"visits": tmp_path / "visits.csv"}}
    project = mobility.open(config | {"split": {"validation_from": "2024-01-09", "test_from": "2024-01-10"}})
    project.prepare()
    facts = project.tables.facts("visits")
    assert facts["trained_until"] < facts["validation_from"]
