"""Format 1 kept what a manifest holds in the notes of Delta's commits. Its tables stay as they are."""

import json
from pathlib import Path
from typing import Any

from ..version import check_format
from . import delta, storage
from .manifest import Manifest, StageRecord
from .workspace import fingerprint

# By task, the tables that training read, in the order of their digest.
_PREPARED = ("visits", "users", "places", "transitions", "place_pois"), ("flows", "trips", "regions", "region_pois")
_FOLLOWED = {"flows": "trips", "region_pois": "regions"}


def manifest_of_format_1(root: Path | str) -> Manifest:
    """Empty where there are no tables. Nothing is written."""
    notes: dict[str, dict[str, Any]] = {}
    stages: dict[str, StageRecord] = {}
    for name in sorted(entry.base_name for entry in storage.listing(root) if not entry.is_file):
        if table := delta.opened(storage.ready(f"{root}/{name}")):
            texts = (commit.get("userMetadata") or "" for commit in table.history())
            note = notes[name] = json.loads(next((text for text in texts if '"mobility_format"' in text), "{}"))
            check_format(note.get("mobility_format", 1), f"{root}/{name}")
            facts = {key: value for key, value in note.get("facts", {}).items() if key != "written_with"}
            record = StageRecord(digest="", tables={name: delta.snapshot(table)}, facts=facts)
            stages[f"{name}, of format 1"] = record
    made = {name: note.get("fingerprint") for name, note in notes.items()}
    for names in _PREPARED:
        if all(map(made.get, names)) and _is_one_run(notes, names):
            versions = {name: stages[f"{name}, of format 1"].tables[name].version for name in names}
            state = fingerprint(versions, [made[name] for name in names])
            return Manifest(state=state, stages=stages)
    return Manifest(stages=stages)


def _is_one_run(notes: dict[str, dict[str, Any]], names: tuple[str, ...]) -> bool:
    together = {notes[name]["fingerprint"] for name in notes[names[0]]["facts"]["written_with"]}
    return len(together) == 1 and all(
        notes[name]["facts"]["follows"] == notes[earlier]["fingerprint"]
        for name, earlier in _FOLLOWED.items()
        if name in names
    )
