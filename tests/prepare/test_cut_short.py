"""Preparing trips stops before each of its writes in turn. tests/runs/test_faults.py kills real processes."""

import shutil

import pandas as pd
import pytest

import mobility
from mobility import MobilityError
from mobility.prepare.stage import Output, StageRunner

TABLES = ("trips", "flows", "regions", "region_pois", "quality")


def test_training_refuses_a_mix_of_two_runs_and_the_same_command_carries_on(taxis, tmp_path, monkeypatch):
    shutil.copytree(taxis.tables.root, tmp_path / "tables")
    settings = "regions.count=250", "ray.workers=0", "trips.max_speed_kmh=199"  # other rules, the same trips
    project, write, last = (
        mobility.open(taxis.config.file, f"workspace={tmp_path}", *settings),
        StageRunner._write,
        None,
    )

    def write_until_the_last(run, output, stamp):
        for name, rows in output.tables.items():
            write(run, Output({name: rows}), stamp)
            if name == last:
                raise KeyboardInterrupt

    monkeypatch.setattr(StageRunner, "_write", write_until_the_last)
    for last in TABLES[:3]:  # noqa: B007
        with pytest.raises(KeyboardInterrupt):
            project.prepare()
        with pytest.raises(MobilityError, match="cut short"):
            project.train()
    last = None
    project.prepare()
    for name in TABLES:
        ours, unbroken = (each.table(name) for each in (project, taxis))
        columns = [column for column in ours if column != "geometry"]
        pd.testing.assert_frame_equal(*(rows.sort_values(columns, ignore_index=True) for rows in (ours, unbroken)))
