"""What a person sees while a run goes on. Engines' own chatter goes to the workspace's log."""

import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from rich.console import Console

_LINE_EVERY_S = 10


class Update(Protocol):
    def __call__(self, detail: str = "", done: float = 0, total: float = 0) -> None:
        """Away from a terminal each `detail` is a line, and amounts alone, however many, give one now and then."""


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _console(stderr: bool = True) -> "Console":
    from rich.console import Console

    # Markup is off because ids and file names are users' text.
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def show_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1, stderr: bool = True
) -> None:
    from rich.table import Table

    table = Table(box=None, header_style="bold")
    for index, name in enumerate(header):
        table.add_column(name, justify="left" if index < text_columns else "right")
    for row in rows:
        table.add_row(*row)
    console = _console(stderr)
    # Long lines are better than figures that are cut short.
    console.width = max(console.width, console.measure(table, options=console.options.update_width(10_000)).maximum)
    console.print(table)


@contextmanager
def step(title: str) -> Iterator[Update]:
    """Show that a step is going on; yields a function that says how far it has come."""
    started = time.perf_counter()
    with (_bar if sys.stderr.isatty() else _lines)(title) as update:
        yield update
    say(f"{title}: done in {time.perf_counter() - started:.1f} s")


@contextmanager
def _bar(title: str) -> Iterator[Update]:
    """It pulses until a total is known."""
    from rich import progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(20),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
    )
    # An epoch can outlast the 30 s over which the estimate is made by default.
    with progress.Progress(*columns, console=_console(), transient=True, speed_estimate_period=3600) as bar:
        task = bar.add_task(title, total=None)

        def update(detail: str = "", done: float = 0, total: float = 0) -> None:
            description = f"{title}: {detail}" if detail else None
            bar.update(task, description=description, completed=done or None, total=total or None)

        yield update


@contextmanager
def _lines(title: str) -> Iterator[Update]:
    started = said_at = time.monotonic()

    def update(detail: str = "", done: float = 0, total: float = 0) -> None:
        nonlocal said_at
        now = time.monotonic()
        if detail:
            said_at = now
            say(f"  {detail}")
        elif 0 < done < total and now - said_at >= _LINE_EVERY_S:
            said_at = now
            say(f"  {done / total:.0%}, about {timedelta(seconds=round((now - started) * (total / done - 1)))} left")

    say(f"{title} ...")
    yield update


@contextmanager
def output_to(log: Path) -> Iterator[None]:
    """Send standard output and error to `log`; processes started meanwhile keep writing there."""
    log.parent.mkdir(parents=True, exist_ok=True)
    sys.stdout.flush()
    sys.stderr.flush()
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        with log.open("ab") as file:
            for descriptor in saved:
                os.dup2(file.fileno(), descriptor)
        yield
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        for descriptor, original in saved.items():
            os.dup2(original, descriptor)
            os.close(original)
