"""Retention and forgetting, also where the files have been purged."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from mobility.sources.synthetic.city import TIMEZONE


def decoded(workspace):
    """The text of every file."""
    files = (path for path in workspace.root.rglob("*") if path.is_file() and "mlflow" not in path.name)
    return "\n".join(
        str(pq.ParquetFile(path).read().to_pydict()) if path.suffix == ".parquet" else path.read_text(errors="ignore")
        for path in files
    )


@pytest.mark.parametrize("kind", ["trips", "visits", "fixes"])
def test_no_byte_of_an_expired_row_remains_or_comes_back(feed, request, kind):
    rows = request.getfixturevalue(f"some_{kind}")
    times = [name for name in rows if name in ("time", "started_at", "finished_at")]
    rows = rows.assign(**{name: pd.to_datetime(rows[name]).dt.tz_localize(None).dt.tz_localize(UTC) for name in times})
    rows[times] += datetime.now(UTC) - rows[times[0]].max()
    is_old = rows[times[0]] < datetime.now(UTC) - timedelta(days=6)
    rows["note"] = np.where(is_old, "long-ago", "lately")
    if kind != "trips":
        rows.loc[is_old & (rows["user_id"] == "synthetic-004"), "user_id"] = "long-ago-person"
    daily = feed(kind, input={"extra_columns": ["note"], "keep_removed": True}, users={"min_samples": 1})
    daily.send("long-ago.parquet", rows[is_old][::2])
    daily.send("both.parquet", pd.concat([rows[is_old][1::2], rows[~is_old][:-200]]))
    (project := daily.project()).prepare()
    assert "long-ago" in decoded(project.workspace)
    daily.purge("long-ago.parquet")
    daily.send("today.parquet", pd.concat([rows[is_old][:20], rows[~is_old][-200:]]))
    (project := daily.project("privacy.retention=6d")).prepare()
    assert "long-ago" not in decoded(project.workspace)
    days = project.table("daily_quality")["day"].dropna()
    assert days.min() == pd.Timestamp.now(TIMEZONE).date() - timedelta(days=5)
    versions = project.tables.versions
    project.prepare()
    assert project.tables.versions == versions
    if kind != "fixes":  # where a stay across the cut goes whole
        daily.update("privacy.retention=6d")
        daily.check("privacy.retention=6d")


def test_forgetting_works_from_the_tables_and_reaches_file_names(feed, some_fixes):
    daily = feed("fixes", input={"keep_removed": True})
    early = some_fixes["time"] < some_fixes["time"].median()
    for user, fixes in some_fixes[early].groupby("user_id"):
        daily.send(f"gps_{user}.parquet", fixes)
    (project := daily.project()).prepare()
    daily.purge("gps_synthetic-000.parquet")
    daily.purge("gps_synthetic-003.parquet")
    project.forget("synthetic-003")
    daily.send("later_synthetic-003.parquet", some_fixes[~early].dropna())
    project.prepare()
    assert "synthetic-003" not in decoded(project.workspace)
    daily.update(workspace="fresh", files=daily.all_sent)
    expected = daily.project(workspace="fresh").table("stays").query("user_id != 'synthetic-003'")
    pd.testing.assert_frame_equal(project.table("stays"), expected.reset_index(drop=True))
