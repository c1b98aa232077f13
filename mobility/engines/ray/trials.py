"""Runs many small trainings side by side on Ray."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ...core.workspace import Workspace
from ...errors import MobilityError
from .connection import connected, settle_worker
from .local import worker_threads
from .placement import takes_gpus, wait_for_room
from .settings import RaySettings


def _call(function: Callable[..., Any], arguments: tuple[Any, ...], home: Path | None, threads: int) -> Any:
    settle_worker(home, threads)
    try:
        return function(*arguments)
    except MobilityError as error:
        return error


def side_by_side(
    function: Callable[..., Any],
    calls: Mapping[str, tuple[Any, ...]],
    settings: RaySettings,
    per_gpu: int,
    workspace: Workspace,
) -> Iterator[tuple[str, Any]]:
    """Yield each call's key and result as it ends. A call that fails does not stop the others.

    `function` takes a call's arguments and then whether to use a GPU, where None leaves that to it.
    """
    if settings.workers == 0:
        with worker_threads(settings):
            yield from ((key, function(*arguments, settings.use_gpu)) for key, arguments in calls.items())
        return
    with connected(settings, workspace) as home:
        import ray

        cpus, failures = settings.cpus_per_worker or 1, []
        use_gpu = takes_gpus(settings, 1, is_private=home is not None)
        wait_for_room(settings, 1, {"CPU": cpus, "GPU": use_gpu})
        # max_calls=0 keeps GPU workers alive between trials too, with their imports and rows.
        options: dict[str, Any] = {
            "num_cpus": cpus,
            "num_gpus": use_gpu / per_gpu,
            "max_retries": settings.max_failures,
            "max_calls": 0,
        }
        remote = ray.remote(**options)(_call)
        running = {remote.remote(function, (*arguments, use_gpu), home, cpus): key for key, arguments in calls.items()}
        while running:
            (ended,), _ = ray.wait(list(running))
            key = running.pop(ended)
            try:
                result = ray.get(ended)
            except ray.exceptions.RayError as error:
                result = error
            if isinstance(result, Exception):
                failures.append(result)
            else:
                yield key, result
    if failures:
        raise MobilityError(
            f"{len(failures)} of {len(calls)} trials failed, and the rest are kept. The first: {failures[0]}"
        )
