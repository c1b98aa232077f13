"""What a person sees while a run goes on. Engines' own chatter goes to the workspace's log."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

# Markup is off because ids and file names are users' text.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    console.print(message)


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> None:
    table = Table(box=None, header_style="bold")
    for index, name in enumerate(header):
        table.add_column(name, justify="left" if index < text_columns else "right")
    for row in rows:
        table.add_row(*row)
    console.print(table)


@contextmanager
def step(title: str) -> Iterator[Callable[[str], None]]:
    """Show a spinner and a clock; yields a function that says how far the step has come."""
    started = time.perf_counter()
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(title)

        def update(detail: str) -> None:
            bar.update(task, description=f"{title}: {detail}")
            if not console.is_terminal:
                say(f"  {detail}")

        if not console.is_terminal:
            say(f"{title} ...")
        yield update
    say(f"{title}: done in {time.perf_counter() - started:.1f} s")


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
