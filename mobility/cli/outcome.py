"""What a command tells a scheduler: one JSON object on stdout, and its exit status."""

from __future__ import annotations

import json
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .. import open as open_project
from ..core.progress import output_to
from ..core.telemetry import without_credentials
from ..errors import MobilityError

if TYPE_CHECKING:
    from ..project import Project

NEEDS_A_PERSON = 3


@dataclass
class Call:
    project: Project
    status: dict[str, Any] | None = None  # by default, the project's outcome
    extras: dict[str, Any] = field(default_factory=dict)


@contextmanager
def carry_out(config: str, overrides: list[str] | None, as_json: bool, strict: bool) -> Iterator[Call]:
    # spark-submit sends Python's stderr to its own stdout, so there the messages go to the workspace's log.
    is_merged = as_json and "PYSPARK_GATEWAY_PORT" in os.environ
    try:
        with ExitStack() as stack:
            if as_json:
                stack.enter_context(_stdout_to_stderr())
            project = open_project(config, *overrides or [])
            if is_merged:
                project.workspace.create()
                stack.enter_context(output_to(project.workspace.log))
            yield (call := Call(project))
            status = call.status or (project.outcome() if as_json or strict else {})
    except Exception as error:
        if not as_json:
            raise
        unforeseen = "".join(traceback.format_exception(error) if is_merged else traceback.format_exception_only(error))
        print(
            json.dumps({"error": without_credentials(str(error) if isinstance(error, MobilityError) else unforeseen)})
        )
        if is_merged:
            sys.exit(1)
        raise
    if as_json:
        print(json.dumps(status | call.extras))
    if strict and (status["promotion"] in ("not comparable", "held back") or not status["feed"]["ok"]):
        sys.exit(NEEDS_A_PERSON)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Also for libraries that are not Python, and for the processes started meanwhile, such as a JVM."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)


def describe(status: dict[str, Any]) -> Iterator[str]:
    """The lines of `mobility status`."""
    yield from (f"{title}: {state}" for title, state in status["stages"].items())
    if status["problem"]:
        yield f"A run would stop: {status['problem']}"
    if not status["erasure"]["finished"]:
        yield "Erasure is not finished: run `mobility forget CONFIG --yes`. It has yet to reach:"
        yield from (f"  {each}" for each in status["erasure"]["left"])
    if status["data_until"]:
        yield f"Feed: {'ok' if status['feed']['ok'] else 'suspect'}, with data until {status['data_until']}"
    for low in status["feed"]["details"]:
        yield f"  {low['day']} has {low['rows']:,} rows, where {low['usual']:,} are usual"
    if status["champion"] is None:
        yield "Champion: none"
    else:
        until = f", on data until {status['champion_data_until']}" * bool(status["champion_data_until"])
        yield f"Champion: version {status['champion']}, trained {status['champion_age_days']:g} days ago{until}"
        if not status["champion_score"]:
            yield "  The tables hold no later rows that it can be scored on"
    for score in filter(None, (status["champion_score"], status["previous_champion_score"])):
        metric, value = list(score.items())[-1]
        targets = f"{score['targets']:,} later targets, since {score['since'][:10]}"
        yield f"  Version {score['version']} scored {metric} {value:.4f} on {targets}"
    if status["promotion"]:
        yield f"Last training: version {status['version']}, {status['promotion']}"
