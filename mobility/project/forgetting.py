"""Erases people from a workspace: at once from its tables, and on confirmation from the models that counted them."""

from __future__ import annotations

import json
import shlex
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING

from ..config import Config
from ..core import storage
from ..core.progress import say
from ..core.schemas import Table
from ..core.tables import Tables
from ..core.telemetry import without_credentials
from ..core.workspace import Workspace, write_text
from ..engines.mlflow.holdings import MODEL, REPORT, Holding, find_holdings, remove, stored_texts
from ..engines.mlflow.registry import PROMOTED, Registry, load_served, loading
from ..errors import MobilityError
from ..prepare.erasure import FromFacts, erase, people_on_disk, recounting
from ..prepare.runner import StageRunner
from ..sources.forgotten import Forgotten, add_to_list
from ..tasks import TASKS
from .trained_on import noted_runs, people_in_facts, runs_that_counted
from .training import train_and_register

if TYPE_CHECKING:
    from . import Project


@dataclass(frozen=True)
class Unfinished:
    """What an erasure has yet to reach. It is written first and removed last, so no kill can hide it."""

    runs: list[str] = field(default_factory=list)  # whose training counted someone who is erased
    tables: bool = False  # whether the tables may still hold them
    results: bool = False  # whether predictions and scores may be those of a model that knew them
    left: list[str] = field(default_factory=list)  # in words, as last seen

    @classmethod
    def of(cls, workspace: Workspace) -> Unfinished | None:
        return cls(**json.loads(storage.read_bytes(workspace.erasure))) if storage.exists(workspace.erasure) else None

    def save(self, workspace: Workspace) -> Unfinished:
        write_text(workspace.erasure, json.dumps(asdict(self)))
        return self


def still_to_erase(config: Config, workspace: Workspace) -> list[str]:
    """In words. It only reads, and starts nothing."""
    unfinished = Unfinished.of(workspace)
    in_models = (unfinished.left or ["the models that counted them"]) if unfinished else []
    return ["the tables"] * _tables_hold_forgotten(config, workspace) + in_models


def check_tables_erased(config: Config, workspace: Workspace) -> None:
    if _tables_hold_forgotten(config, workspace):
        raise MobilityError(f"The tables hold people who are to be forgotten. First run: {_command(config)}")


def remind(project: Project) -> None:
    """For `prepare`, which finishes an erasure itself where no model counted the people."""
    if unfinished := Unfinished.of(project.workspace):
        if unfinished.runs or unfinished.left or project.config.mlflow.uri:
            _say_unfinished(project.config)
        else:
            _erase_from_models(project, unfinished, confirm=lambda _: False)


def erase_listed(config: Config, workspace: Workspace) -> bool:
    """For `prepare`: those whom `privacy.forget_list` has gained, or a killed `forget` left. Says if there were any."""
    if (forget_list := config.privacy.forget_list) and not storage.exists(forget_list):
        say(f"privacy.forget_list: {forget_list} is not there yet, so no one is on it.")
    if not _tables_hold_forgotten(config, workspace):
        return False
    _erase_from_tables(config, workspace, ())
    return True


def forget(project: Project, user_id: str | None, confirm: Callable[[str], bool]) -> list[str]:
    """Returns the numbers of the versions that are left."""
    config, workspace = project.config, project.workspace
    people = [] if user_id is None else [user_id]
    is_held = user_id is not None and _find(config, workspace, user_id)
    with workspace.locked():
        if user_id is not None and config.privacy.forget_list:
            add_to_list(config.privacy.forget_list, user_id)
        must_erase = is_held or _tables_hold_forgotten(config, workspace)
        if must_erase or (Unfinished.of(workspace) and not project.tables.manifest.state):
            prepare_again = _way_to_prepare(config, workspace)
            _erase_from_tables(config, workspace, people)
            try:
                prepare_again()
            except MobilityError as error:
                say(f"They are gone from the tables, but the derived ones could not be made again: {error}")
        elif people:
            _begin(workspace, people)
        if not (unfinished := Unfinished.of(workspace)):
            say(f"No erasure is waiting to be finished in {without_credentials(workspace.location)}.")
            return []
        return _erase_from_models(project, unfinished, confirm)


def expire_in_mlflow(registry: Registry, workspace: Workspace) -> None:
    """For retention: every run so far has seen the rows that now expire. A version with an alias may be in service."""
    for holding in find_holdings(registry, workspace, noted_runs(workspace)):
        files = [REPORT] * holding.shows_people + [MODEL] * (holding.holds_user_data and not holding.aliases)
        if failure := remove(registry, holding, files):
            say(f"Retention could not remove {failure}")
        elif MODEL in files and MODEL in holding.files:
            say(f"Retention removed {replace(holding, files=frozenset([MODEL])).describe()}")
        elif holding.holds_user_data and holding.aliases:
            say(f"Retention keeps, until it is replaced, {replace(holding, files=frozenset([MODEL])).describe()}")


def _find(config: Config, workspace: Workspace, user_id: str) -> bool:
    """Whether the workspace's own files may hold them, and not just MLflow's. An unknown id is refused."""
    tables, declared = Tables.at(workspace.tables), {table.name: table for table in TASKS[config.task].tables(config)}
    of_other_inputs = (Table(name, person="user_id") for name in tables.names() if name not in declared)
    everyone = people_on_disk(tables, [*declared.values(), *of_other_inputs])
    if user_id in everyone:
        return True
    if Forgotten.of(workspace).among([user_id]):
        return False
    in_models = (user_id in json.loads(texts.read_text()).get("user_id", ()) for texts in stored_texts(workspace))
    if runs_that_counted(workspace, [user_id]) or any(in_models):
        return True
    if Forgotten.of(workspace, config.privacy.forget_list).among([user_id]):
        return False
    advice = "Check its spelling: case and leading zeros count." if everyone else "Its tables name no people."
    raise MobilityError(
        f"{without_credentials(workspace.location)} has no one with the id {user_id!r}. Nothing was changed. {advice}"
    )


def _begin(workspace: Workspace, people: Collection[str], tables: bool = False) -> Unfinished:
    earlier = Unfinished.of(workspace) or Unfinished()
    runs = sorted({*earlier.runs, *runs_that_counted(workspace, people)})
    begun = replace(earlier, runs=runs, tables=tables, results=earlier.results or tables or runs != earlier.runs)
    begun.save(workspace)
    Forgotten.of(workspace).remember(people, workspace)
    return begun


def _erase_from_tables(config: Config, workspace: Workspace, people: Collection[str]) -> None:
    """These, and whoever else is to be forgotten. Safe to repeat if it is cut short."""
    tables, declared = Tables.at(workspace.tables), TASKS[config.task].tables(config)
    everyone = people_on_disk(tables, declared)
    people = {*people, *Forgotten.of(workspace, config.privacy.forget_list).among(everyone)}
    begun = _begin(workspace, people, tables=True)
    workspace.clear_derived()
    rows = erase(tables, declared, people, Forgotten.of(workspace))
    replace(begun, tables=False).save(workspace)
    whose = "1 person" if len(people) == 1 else f"{len(people):,} people"
    say(f"Removed {rows:,} rows of {whose} from the tables, with their old versions, the caches and report.html.")


def _way_to_prepare(config: Config, workspace: Workspace) -> Callable[[], None]:
    """From the files if they are as they were, so that `quality` counts the rows as forgotten; else from the tables."""
    task, tables = TASKS[config.task], Tables.at(workspace.tables)

    def from_files() -> None:
        StageRunner(task.stages(config), config, workspace).run()

    if not tables.manifest.settings:  # format 1, or no run has ever finished
        return recounting(tables) if tables.manifest.state else from_files
    with suppress(MobilityError):
        if not StageRunner(task.stages(config), config, workspace).stale():
            return from_files
    prepared = config.as_prepared(tables.manifest.settings)
    return FromFacts(task.stages(prepared), prepared, workspace).run


def _erase_from_models(project: Project, unfinished: Unfinished, confirm: Callable[[str], bool]) -> list[str]:
    config, workspace, registry = project.config, project.workspace, project.registry_if_any()
    noted = noted_runs(workspace)
    found = find_holdings(registry, workspace, noted) if registry else []
    # Of a run by an earlier release, it is not known whom it counted.
    held = [holding for holding in found if holding.run_id in unfinished.runs or holding.run_id not in noted]
    if registry and held:
        unfinished = replace(unfinished, left=[holding.describe() for holding in held]).save(workspace)
        say("\n  ".join(["These held or counted them:", *unfinished.left]))
        for holding in (holding for holding in held if holding.shows_people):
            remove(registry, holding, [REPORT])
        trains = bool(config.model) and (unfinished.results or registry.champion() in _numbers(held, registry))
        first = "Train a replacement, make it the champion, and remove" if trains else "Train nothing, and remove"
        if not confirm(f"{first} these from disk? Their runs keep their metrics."):
            _say_unfinished(config)
            return _numbers(held, registry)
        if trains:
            _drop_results(project)
            _train_replacement(project, registry, held)
            unfinished = replace(unfinished, results=False).save(workspace)
        if failures := [failure for holding in held if (failure := remove(registry, holding))]:
            replace(unfinished, left=failures).save(workspace)
            raise MobilityError(
                "\n  ".join(["Erasure is not finished. These could not be removed:", *failures])
                + f"\nDelete {MODEL}/ and {REPORT} there, and then run: {_command(config)} --yes"
            )
        say("Removed the models and reports that held or counted them.")
    if unfinished.results:
        _drop_results(project)
    for run_id in unfinished.runs:
        storage.remove(f"{workspace.trained_on}/{run_id}")
    storage.remove(workspace.erasure)
    say("Erasure is finished in this workspace, and later runs leave them out. It does not reach:")
    for each in _out_of_reach(workspace, registry, held, set(unfinished.runs) - {holding.run_id for holding in found}):
        say(without_credentials(f"  {each}"))
    return []


def _drop_results(project: Project) -> None:
    """A model that knew them may have guessed their places for others, so all that it wrote goes too."""
    tables, task = project.tables, project.task
    prepared = {table.name for table in task.tables(project.config) if table not in task.personal}
    tables.drop([name for name in tables.names() if name not in prepared])
    storage.remove(project.workspace.cache)
    if (scored := tables.manifest.stages.get("Scoring")) and scored.tables:
        say(f"Removed {', '.join(scored.tables)}, which `mobility score` makes again.")


def _train_replacement(project: Project, registry: Registry, held: list[Holding]) -> None:
    config = project.config
    try:
        train_and_register(config, project.workspace, registry)
        if not (version := project.tables.manifest.stages["Training"].facts["version"]):
            raise MobilityError(f"{config.trained_model().name} is not a model that can be served.")
        folder = registry.download(f"models:/{registry.model}/{version}", project.workspace.local_scratch / "model")
        with loading(folder):
            served = load_served(folder)
            served.predict(served.get_raw_model().example())
    except MobilityError as error:
        raise MobilityError(
            f"Erasure is not finished, since no replacement could be made: {error} Mend that and try again, or "
            f"remove the old models without one: {_command(config)} model=none --yes"
        ) from None
    if registry.champion() in (version, *_numbers(held, registry)):  # any other never counted them
        registry.set_champion(version, pin=registry.is_pinned())
        registry.record_promotion(version, PROMOTED, "It replaces the versions that counted someone who was erased.")
        say(f"Version {version} loads, and is the champion.")
    project.report()


def _out_of_reach(
    workspace: Workspace, registry: Registry | None, held: list[Holding], lost: set[str]
) -> Iterator[str]:
    yield "your input files, what you exported, backups, and old models that were downloaded or are being served"
    if workspace.is_remote:
        yield f"earlier object versions under {workspace.location}, if the bucket keeps them"
    for holding in held:
        if holding.versions and MODEL not in holding.files:
            yield f"{holding.describe()}: no such files can be seen from here"
        elif not holding.is_local:
            yield f"copies that the store keeps, as in backups or object versions, of {holding.describe()}"
    if lost:
        yield f"the files of these runs, if another MLflow store has them: {', '.join(sorted(lost))}"
    if registry and not registry.is_own:
        noted = noted_runs(workspace)
        if others := [str(version.version) for version in registry.versions() if version.run_id not in noted]:
            yield f"other workspaces' versions of {registry.model}: {', '.join(others)}. Run `forget` there too"


def _numbers(held: list[Holding], registry: Registry) -> list[str]:
    return sorted((number for each in held for name, number in each.versions if name == registry.model), key=int)


def _tables_hold_forgotten(config: Config, workspace: Workspace) -> bool:
    if (unfinished := Unfinished.of(workspace)) and unfinished.tables:
        return True
    forgotten = Forgotten.of(workspace, config.privacy.forget_list)
    return bool(forgotten.listed and forgotten.among(people_in_facts(config, workspace)))


def _say_unfinished(config: Config) -> None:
    say(f"Erasure is not finished. To finish it, run with the same settings: {_command(config)} --yes")


def _command(config: Config) -> str:
    return f"mobility forget {shlex.quote(config.file or 'CONFIG')}"
