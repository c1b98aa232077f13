"""A step of `prepare` as data, so that what is stale is known without importing an engine."""

from dataclasses import dataclass

from .schemas import Table


@dataclass(frozen=True)
class Stage:
    title: str
    version: int  # raised when the same inputs would give other rows
    module: str  # its `build(run)` writes the tables, and returns what it found
    writes: tuple[Table, ...]
    reads: tuple[Table, ...] = ()
    files: tuple[str, ...] = ()  # keys of `input`
    settings: tuple[str, ...] = ()  # keys of the config, such as regions.count
    task_modules: tuple[str, ...] = ()  # slow imports of its Spark tasks, which the embedded engine starts on early
