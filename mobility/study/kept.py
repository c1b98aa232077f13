"""The per-target results of every model, trial and scored file on the current tables, and the names they go by.

RESULTS/TABLES/names.json
RESULTS/TABLES/KEY/*.parquet      rows as in `predictions`, of one training or file
RESULTS/TABLES/KEY.json           a trial's metrics and curves
RESULTS/TABLES/variants/DIGEST/   the workspace of a study's variant that has tables of its own
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ..core import storage
from ..core.manifest import StageRecord
from ..core.tables import Tables
from ..core.workspace import Workspace, write_text
from ..errors import MobilityError

if TYPE_CHECKING:
    from ..learning.job import Job

LATEST = "latest"
_LISTED = 40


@dataclass(frozen=True)
class Kept:
    """One model with one set of settings."""

    model: str  # in the rows' `model` column
    source: str  # in words
    keys: dict[int, str]  # by seed
    settings: str = ""  # a digest of all but the seed; empty where seeds make no difference
    other_targets: str = ""  # their digest, if they are not those of the workspace's own tables

    @classmethod
    def of(cls, job: Job, keys: dict[int, str], source: str, other_targets: str = "") -> Kept:
        return cls(job.model.name, source, keys, replace(job, seed=0).digest(), other_targets)

    def describe(self) -> str:
        seeds = f", seed{'s' * (len(self.keys) > 1)} {', '.join(map(str, sorted(self.keys)))}"
        return self.source + seeds * bool(self.settings)


class KeptResults:
    """Whoever writes holds the workspace's lock."""

    def __init__(self, workspace: Workspace) -> None:
        self._all, self.tables = workspace.results, Tables.at(workspace.tables)
        self.root = f"{workspace.results}/{self.tables.digest()}"

    def folder(self, key: str) -> str:
        return f"{self.root}/{key}"

    @cached_property
    def names(self) -> dict[str, Kept]:
        index = f"{self.root}/names.json"
        stored = json.loads(storage.read_bytes(index)) if storage.exists(index) else {}
        return {
            name: Kept(**{**kept, "keys": {int(seed): key for seed, key in kept["keys"].items()}})
            for name, kept in stored.items()
        }

    def find(self, name: str) -> Kept:
        """NAME@SEED is one seed alone."""
        whole, _, seed = name.rpartition("@")
        if kept := self.names.get(name) or self.names.get(f"v{name}") or self.names.get(Path(name).name):
            return kept
        if seed.isdecimal() and whole and int(seed) in (kept := self.find(whole)).keys:
            return replace(kept, keys={int(seed): kept.keys[int(seed)]})
        shown = sorted(self.names, key=lambda known: ("/" in known, known))
        there = f"There are {', '.join(shown[:_LISTED])}{', ...' * (len(shown) > _LISTED)}. " * bool(shown)
        raise MobilityError(
            f"No test results of {name!r} are kept for the current tables. {there}`mobility train`, `study` and "
            "`evaluate` add to them, if the split leaves a test period."
        )

    def name(self, entries: Iterable[tuple[str, Kept]]) -> None:
        """A name means the latest settings that were given it, with every seed that they have had."""
        before = dict(self.names)
        for name, kept in entries:
            if kept.settings and (earlier := self.names.get(name)) and earlier.settings == kept.settings:
                kept = replace(kept, keys=earlier.keys | kept.keys)
            self.names[name] = kept
        if self.names != before:
            write_text(f"{self.root}/names.json", json.dumps({name: asdict(one) for name, one in self.names.items()}))

    def drop_those_of_other_tables(self) -> None:
        for folder in storage.listing(self._all):
            if folder.base_name != self.tables.digest():
                storage.remove(f"{self._all}/{folder.base_name}")

    def keep_training(self, job: Job, training: StageRecord) -> None:
        """From `predictions`, which the next training replaces."""
        self.drop_those_of_other_tables()
        key, facts = training.facts["run_id"], training.facts
        if not facts["metrics"]["models"]:
            return
        if LATEST not in self.names or key not in self.names[LATEST].keys.values():
            storage.remove(self.folder(key))  # what a killed run had copied
            for number, file in enumerate(self.tables.data_files("predictions")):
                storage.copy(file, f"{self.folder(key)}/{number}.parquet")
        own, version = Kept.of(job, {job.seed: key}, "trained"), facts["version"]
        alone = replace(own, source=f"version {version}" if version else own.model, settings="")
        baselines = [(name, Kept(name, "a baseline", {0: key})) for name in facts["metrics"]["models"]]
        named = [(Path(own.model).name, own), *[(f"v{version}", alone)] * bool(version), (LATEST, alone)]
        self.name([*(entry for entry in baselines if entry[0] != own.model), *named])
