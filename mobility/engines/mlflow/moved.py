"""MLflow stores absolute paths, so a workspace that was moved or copied would still point at its old place."""

import sqlite3
from contextlib import closing
from pathlib import Path

_PATHS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def follow_move(database: Path, artifacts: Path) -> None:
    """Point the workspace's own store at `artifacts`. Other workspaces that share the store keep their paths."""
    here = artifacts.as_uri()
    with closing(sqlite3.connect(database)) as connection, connection:
        elsewhere = connection.execute(
            "SELECT artifact_location, run_uuid FROM experiments JOIN runs USING (experiment_id) "
            "WHERE artifact_location != ?",
            [here],
        )
        for old in {place for place, run_id in elsewhere if (artifacts / run_id).exists()}:
            for table, column in _PATHS:
                connection.execute(
                    f"UPDATE {table} SET {column} = :here || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                    {"old": old, "here": here},
                )
