"""Runs a task's training on Ray Train."""

import json
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ...core import storage
from ...core.task import Task
from ...core.workspace import Workspace
from ...errors import MobilityError
from ...learning.job import Epoch, Job, Result, Worker
from .connection import connected, settle_worker
from .settings import RaySettings

_RESULT = "result.json"


@dataclass(frozen=True)
class _Assignment:
    task: Task
    job: Job
    plan: Any
    epochs: Any  # a queue to the driver
    home: Path | None
    meeting_file: Path | None
    threads: int
    checkpoint_every_s: float


def train_on_ray(
    task: Task,
    job: Job,
    plan: Any,
    settings: RaySettings,
    workspace: Workspace,
    name: str,
    on_epoch: Callable[[Epoch], None],
    out: Path,
) -> Result:
    """Fills `out`. A run that was cut short under the same `name` carries on from its last checkpoint."""
    storage.remove(out)
    with (
        connected(settings, workspace) as home,
        _relayed(on_epoch) as epochs,
        TemporaryDirectory() as scratch,
    ):
        import ray
        from ray.train import CheckpointConfig, FailureConfig, RunConfig, ScalingConfig, WorkerGroupError
        from ray.train.backend import BackendConfig
        from ray.train.torch import TorchConfig
        from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

        from .placement import cpus_each, node_resources, takes_gpus, wait_for_room

        use_gpu = takes_gpus(settings, settings.workers, is_private=home is not None)
        cpus = settings.cpus_per_worker or cpus_each(node_resources(), settings.workers, use_gpu)
        wait_for_room(settings, settings.workers, {"CPU": cpus, "GPU": use_gpu})
        # torch's usual meeting point listens on every interface, so local workers meet through a file.
        own_group = home is not None or settings.workers == 1
        meeting_file = Path(scratch) if own_group and settings.workers > 1 else None
        every_s = settings.checkpoint_every.total_seconds()
        assignment = _Assignment(task, job, plan, epochs, home, meeting_file, settings.threads(cpus), every_s)
        system, path = storage.file_system(workspace.checkpoints)
        trainer = DataParallelTrainer(
            _work,
            # By reference, so that Ray's controller need not import torch to pass it on.
            train_loop_config={"assignment": ray.put(assignment)},
            backend_config=BackendConfig() if own_group else TorchConfig(),
            scaling_config=ScalingConfig(
                num_workers=settings.workers, use_gpu=use_gpu, resources_per_worker={"CPU": cpus}
            ),
            run_config=RunConfig(
                name=name,
                storage_filesystem=system,
                storage_path=path,
                checkpoint_config=CheckpointConfig(num_to_keep=1),
                failure_config=FailureConfig(max_failures=settings.max_failures),
            ),
        )
        try:
            checkpoint = trainer.fit().checkpoint
        except WorkerGroupError as error:
            if plain := re.search(r"MobilityError: (.+)", str(error)):
                raise MobilityError(plain[1]) from None
            raise
    assert checkpoint is not None
    checkpoint.to_directory(out)
    return Result(**json.loads((out / _RESULT).read_text()))


@contextmanager
def _relayed(on_epoch: Callable[[Epoch], None]) -> Iterator[Any]:
    """A queue that workers put epochs on, and that a thread here hands to `on_epoch`."""
    from ray.util.queue import Queue

    queue = Queue(actor_options={"num_cpus": 0})

    def relay() -> None:
        while (epoch := queue.get()) is not None:
            on_epoch(epoch)

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    try:
        yield queue
    finally:
        queue.put(None)
        thread.join()


def _work(config: dict[str, Any]) -> None:
    import ray.train
    import torch
    import torch.distributed as dist
    from ray.train import Checkpoint
    from ray.train.torch import get_device

    assignment: _Assignment = ray.get(config["assignment"])
    context = ray.train.get_context()
    settle_worker(assignment.home, assignment.threads)
    rank, count, device = context.get_world_rank(), context.get_world_size(), get_device()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if assignment.meeting_file:
        from ray.train.collective import broadcast_from_rank_zero

        # A new file for each attempt: one left by workers that died would mislead these.
        meeting = assignment.meeting_file / broadcast_from_rank_zero(str(os.getpid()))
        dist.init_process_group(
            "nccl" if device.type == "cuda" else "gloo", meeting.as_uri(), world_size=count, rank=rank
        )

    def keep(folder: Path) -> None:
        ray.train.report({}, Checkpoint.from_directory(folder))

    with ExitStack() as cleanup:
        last = ray.train.get_checkpoint()
        resume_from = Path(cleanup.enter_context(last.as_directory())) if last else None
        if resume_from and (resume_from / _RESULT).exists():
            return
        worker = Worker(rank, count, device, assignment.epochs.put, keep, assignment.checkpoint_every_s, resume_from)
        out = Path(cleanup.enter_context(TemporaryDirectory()))
        result = assignment.task.training.train(assignment.job, assignment.plan, worker, out)
        if rank == 0:
            (out / _RESULT).write_text(json.dumps(asdict(result)))
        keep(out)
