"""Whom each run trained on, as digests, so that erasure finds its model even once their rows have gone."""

from collections.abc import Collection
from hashlib import blake2b

from ..config import Config
from ..core import storage
from ..core.schemas import DAILY_QUALITY
from ..core.tables import Tables
from ..core.workspace import Workspace, write_text
from ..prepare.erasure import people_on_disk
from ..tasks import TASKS


def people_in_facts(config: Config, workspace: Workspace) -> set[str]:
    facts = next(stage for stage in TASKS[config.task].stages(config) if DAILY_QUALITY in stage.writes)
    return people_on_disk(Tables.at(workspace.tables), facts.writes)


def note_people(config: Config, workspace: Workspace, run_id: str) -> None:
    if people := people_in_facts(config, workspace):
        write_text(f"{workspace.trained_on}/{run_id}", "\n".join(sorted(_digests(run_id, people))))


def noted_runs(workspace: Workspace) -> set[str]:
    return {file.base_name for file in storage.listing(workspace.trained_on) if file.base_name.isalnum()}


def runs_that_counted(workspace: Workspace, people: Collection[str]) -> list[str]:
    def noted(run_id: str) -> list[str]:
        return storage.read_bytes(f"{workspace.trained_on}/{run_id}").decode().split()

    return [run_id for run_id in noted_runs(workspace) if not _digests(run_id, people).isdisjoint(noted(run_id))]


def _digests(run_id: str, people: Collection[str]) -> set[str]:
    keys = (f"{run_id}{user_id}".encode(errors="surrogateescape") for user_id in people)
    return {blake2b(key, digest_size=6).hexdigest() for key in keys}
