"""Training in this process, with the threads and checkpoints that a Ray worker would have."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from ...core import storage
from ...core.task import Task
from ...learning.device import usable_device
from ...learning.job import Epoch, Job, Result, Worker
from .settings import RaySettings


@contextmanager
def worker_threads(settings: RaySettings) -> Iterator[None]:
    """As many as on Ray, so that the result is the same."""
    before = torch.get_num_threads()
    torch.set_num_threads(settings.threads(os.cpu_count() or 1))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def train_here(
    task: Task, job: Job, plan: object, settings: RaySettings, kept: str, on_epoch: Callable[[Epoch], None], out: Path
) -> Result:
    """The checkpoint is the one file `kept`, so a kill leaves the earlier one or the later one."""
    storage.remove(out)
    with TemporaryDirectory() as scratch, worker_threads(settings):
        archive, resume_from = Path(scratch, "checkpoint.tar"), None

        def keep(folder: Path) -> None:
            shutil.make_archive(str(archive.with_suffix("")), "tar", folder)
            storage.copy(archive, f"{kept}.part")
            with storage.reaching(kept) as (system, path):
                system.move(f"{path}.part", path)

        if storage.exists(kept):
            storage.copy(kept, archive)
            shutil.unpack_archive(archive, resume_from := Path(scratch, "last"), filter="data")
        worker = Worker(
            device=usable_device(settings.use_gpu),
            on_epoch=on_epoch,
            keep_checkpoint=keep,
            checkpoint_every_s=settings.checkpoint_every.total_seconds(),
            resume_from=resume_from,
        )
        return task.training.train(job, plan, worker, out)
