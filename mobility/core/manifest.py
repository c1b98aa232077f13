"""One whole state of a workspace's tables. It is written last and at once, so a kill leaves the one before."""

import json
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from ..version import FORMAT_VERSION, check_format
from . import storage
from .lease import lease_of
from .settings import Settings
from .workspace import MANIFEST, write_text

COMMITTED = MANIFEST
DRAFT = "_manifest.draft.json"  # the stages that a run has finished so far, for the next one to carry on from


class Snapshot(Settings):
    """A Delta table's version, and enough to know its rows again once maintenance has moved them."""

    id: str
    version: int
    files: str  # a digest of their names
    rows: int
    checksum: str | None  # of the rows in any order; None for a large table


class StageRecord(Settings):
    digest: str  # of all that the stage was made from
    # For a stage of facts, digests of its settings and other inputs, and of who and what has to be left out.
    basis: str = ""
    erasures: str = ""
    tables: dict[str, Snapshot] = Field(default_factory=dict)
    facts: dict[str, Any] = Field(default_factory=dict)  # small plain values that it found
    quality: list[tuple[str, str | None, int]] = Field(default_factory=list)  # input, reason (None: kept) and rows
    files: dict[str, list[Any]] = Field(default_factory=dict)  # by main input, those whose rows it holds
    # By table of facts: each period's rows, in SQL. Readers see those rows alone, with the period as `split`.
    periods: dict[str, dict[str, str]] = Field(default_factory=dict)


class Manifest(Settings):
    format: int = FORMAT_VERSION
    state: str = ""  # changes when a prepared table does; empty until `prepare` has finished
    expiring: bool = False  # while rows that have grown too old are being removed
    settings: dict[str, Any] = Field(default_factory=dict)  # those that it was prepared with
    stages: dict[str, StageRecord] = Field(default_factory=dict)

    @classmethod
    def load(cls, root: Path | str, name: str = COMMITTED) -> Self | None:
        if not storage.exists(location := f"{root}/{name}"):
            return None
        stored = json.loads(storage.read_bytes(location))
        check_format(stored["format"], str(root))
        return cls(**stored)

    def save(self, root: Path | str, name: str = COMMITTED) -> None:
        """Under a lease, only while that lasts, and only over the manifest that its holder knows."""
        if lease := lease_of(f"{root}/{COMMITTED}"):
            if name == COMMITTED:
                return lease.commit(self.model_dump_json())
            lease.renew()
        return write_text(f"{root}/{name}", self.model_dump_json())

    def writer_of(self, table: str) -> StageRecord | None:
        return next((record for record in self.stages.values() if table in record.tables), None)

    def with_stage(self, title: str, record: StageRecord) -> Self:
        """A table has one writer, so other stages that wrote one of these lose it."""
        others = {
            other: earlier.model_copy(update={"tables": kept})
            for other, earlier in self.stages.items()
            if (kept := {name: table for name, table in earlier.tables.items() if name not in record.tables})
        }
        return self.model_copy(update={"stages": {**others, title: record}})
