"""The workspace's own MLflow store, an SQLite file.

Importing MLflow and opening a store take over a second, so the few facts that quick commands need are read directly.
"""

import shutil
import sqlite3
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ...core.workspace import machine_cache, replacing
from ...errors import MobilityError

_PATHS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


class LocalStore:
    def __init__(self, folder: Path) -> None:
        self.database, self.artifacts = folder / "mlflow.db", folder / "artifacts"
        self.uri = f"sqlite:///{self.database}"

    def _rows(self, sql: str, *values: object) -> list[Any]:
        """A store that is absent or was never finished has none."""
        if not self.database.exists():
            return []
        try:
            with closing(sqlite3.connect(self.database, timeout=20)) as connection:
                return connection.execute(sql, values).fetchall()
        except sqlite3.DatabaseError as error:
            if "no such table" in str(error):
                return []
            raise MobilityError(f"{self.database} cannot be read: {error}. Restore it, or delete it.") from None

    def create_if_absent(self) -> None:
        """Whole or not at all, from a copy that spares each new workspace MLflow's migrations."""
        if self._rows("SELECT 1 FROM experiments LIMIT 1"):  # MLflow adds the first once all tables are there
            return
        empty = machine_cache() / f"mlflow-{version('mlflow-skinny')}.db"
        with replacing(self.database) as draft:
            if empty.exists():
                shutil.copyfile(empty, draft)
                return
            from mlflow import MlflowClient

            with TemporaryDirectory() as scratch:
                made = LocalStore(Path(scratch))
                MlflowClient(made.uri, made.uri).search_experiments()
                shutil.copyfile(made.database, draft)
            with suppress(OSError), replacing(empty) as copy:
                shutil.copyfile(draft, copy)

    def has_run(self, run_id: str) -> bool:
        return bool(self._rows("SELECT 1 FROM runs WHERE run_uuid = ? AND lifecycle_stage = 'active'", run_id))

    def version_of(self, model: str, alias: str) -> str | None:
        found = self._rows("SELECT version FROM registered_model_aliases WHERE name = ? AND alias = ?", model, alias)
        return str(found[0][0]) if found else None

    def describe(self, model: str, number: str) -> tuple[int, dict[str, str]]:
        which = "WHERE name = ? AND version = ?"
        ((created_ms,),) = self._rows(f"SELECT creation_time FROM model_versions {which}", model, number)
        return created_ms, dict(self._rows(f"SELECT key, value FROM model_version_tags {which}", model, number))

    def model_folder(self, model: str, number: str | None) -> Path | None:
        """A version's files, if they lie where this workspace puts them."""
        sql = "SELECT run_id, source FROM model_versions WHERE name = ? AND version = ?"
        for run_id, source in self._rows(sql, model, number):
            folder = f"{run_id}/artifacts/model"
            if source.endswith(folder) and (self.artifacts / folder).is_dir():
                return self.artifacts / folder
        return None

    def follow_move(self) -> None:
        """MLflow stores absolute paths, so a moved or copied store would still point at its old place.

        Other workspaces that share the store keep their paths.
        """
        here = self.artifacts.as_uri()
        elsewhere = self._rows(
            "SELECT artifact_location, run_uuid FROM experiments JOIN runs USING (experiment_id) "
            "WHERE artifact_location != ?",
            here,
        )
        for old in {place for place, run_id in elsewhere if (self.artifacts / run_id).exists()}:
            with closing(sqlite3.connect(self.database, timeout=20)) as connection, connection:
                for table, column in _PATHS:
                    connection.execute(
                        f"UPDATE {table} SET {column} = :here || substr({column}, length(:old) + 1) "
                        f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                        {"old": old, "here": here},
                    )
