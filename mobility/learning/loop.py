"""The one training loop: data-parallel steps, early stopping on validation, and checkpoints."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from ..errors import MobilityError
from .checkpoint import Progress, load_checkpoint, load_into, save_checkpoint
from .device import repeatable
from .job import Epoch, Worker
from .metrics import check_scores
from .optimizer import Adam
from .settings import ModelSettings

_SMALLEST_BATCH = 32
_MOST_REFIT_EPOCHS = 3


def fit(
    network: nn.Module,
    examples: int,
    loss_of: Callable[[np.ndarray], Tensor],
    validate: Callable[[], dict[str, float]],
    settings: ModelSettings,
    worker: Worker,
    seed: int,
) -> list[Epoch]:
    """Train `network`, leave it in eval mode with its best epoch's weights, and return the curves.

    `loss_of` gives the mean loss of some of this worker's `examples`, by their indices.
    `validate` gives figures that are equal on all workers; the highest "score" wins.
    """
    network.to(worker.device)
    everyones = int(worker.total(examples))
    drawn = math.ceil(examples * min(1, (settings.epoch_examples or everyones) / everyones))
    total = int(worker.total(drawn))
    steps = math.ceil(total / batch_size(settings, total))
    optimizer = Adam(network, settings)
    progress = load_checkpoint(worker.resume_from, network, optimizer) if worker.resume_from else Progress()
    _share([*network.parameters(), *network.buffers()], worker)
    saved_at = time.monotonic()
    loss_sum = torch.zeros((), device=worker.device)

    compiled = settings.cuda_graphs and worker.device.type == "cuda"
    if compiled:
        ask_for_cuda_graphs(network)

    while len(progress.curves) < settings.epochs and progress.stale < settings.patience:
        epoch, started = len(progress.curves), time.perf_counter()
        # Seeding each epoch makes a resumed run repeat an unbroken one.
        random = np.random.default_rng([seed, epoch, worker.rank])
        torch.manual_seed(int(random.integers(2**63)))
        network.train()
        loss_sum.zero_()
        with repeatable(worker.device):
            for step, rows in enumerate(np.array_split(random.permutation(examples)[:drawn], steps)):
                if compiled:
                    torch.compiler.cudagraph_mark_step_begin()
                if len(rows):
                    with autocast(settings, worker.device):
                        loss = loss_of(rows)
                    (loss * (drawn / total)).backward()
                    loss_sum.add_(loss.detach(), alpha=len(rows))
                _add_up_gradients(network, worker)
                if settings.clip_norm:
                    nn.utils.clip_grad_norm_(network.parameters(), settings.clip_norm)
                optimizer.step(_rate_factor(settings, epoch + (step + 1) / steps, progress.slowdowns))

        record = {"epoch": epoch + 1, "loss": float(worker.total(loss_sum.item())) / total}
        if not math.isfinite(record["loss"]):
            raise MobilityError(f"The loss of {settings.name} is not a number. Lower model.learning_rate.")
        record["samples_per_s"] = total / (time.perf_counter() - started)
        _share(list(network.buffers()), worker)
        network.eval()
        with torch.no_grad(), repeatable(worker.device):
            record.update(validate())
        check_scores(np.array(record["score"]))
        progress.add(record, network)
        if worker.on_epoch and worker.rank == 0:
            worker.on_epoch(record)
        if worker.keep_checkpoint and worker.total(time.monotonic() - saved_at >= worker.checkpoint_every_s):
            with TemporaryDirectory() as folder:
                if worker.rank == 0:
                    save_checkpoint(Path(folder), network, optimizer, progress)
                worker.keep_checkpoint(Path(folder))
            saved_at = time.monotonic()

    load_into(network, progress.best_weights)
    return progress.curves


def refit(
    network: nn.Module,
    examples: int,
    loss_of: Callable[[np.ndarray], Tensor],
    settings: ModelSettings,
    worker: Worker,
    seed: int,
) -> None:
    """Carry on from trained weights, briefly and gently, since nothing is held out to say when to stop."""
    epochs, later = min(math.ceil(settings.epochs / 4), _MOST_REFIT_EPOCHS), count()
    brief = {"epochs": epochs, "learning_rate": settings.learning_rate / 4, "schedule": "one-cycle"}
    settings = settings.model_copy(update={**brief, "cuda_graphs": False})
    # It keeps no checkpoint: after a kill, the main training's last one leads here again.
    quiet = replace(worker, on_epoch=None, keep_checkpoint=None, resume_from=None)
    fit(network, examples, loss_of, lambda: {"score": next(later)}, settings, quiet, seed + 1)


def ask_for_cuda_graphs(network: nn.Module) -> None:
    """Our steps are small, so on a GPU launching their kernels one by one costs most."""
    network.compile(mode="reduce-overhead")
    if hasattr(network, "loss"):
        network.loss = torch.compile(network.loss, mode="reduce-overhead")  # type: ignore[arg-type, assignment]


def batch_size(settings: ModelSettings, examples: int) -> int:
    size = settings.batch_size
    while size // 2 >= _SMALLEST_BATCH and examples < size * settings.min_steps:
        size //= 2
    return size


def has_bf16(device: torch.device) -> bool:
    """Elsewhere bf16 is emulated, and slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def autocast(settings: ModelSettings, device: torch.device) -> AbstractContextManager[object]:
    wanted = has_bf16(device) if settings.precision == "auto" else settings.precision == "bf16"
    return torch.autocast(device.type, torch.bfloat16) if wanted else nullcontext()


def _rate_factor(settings: ModelSettings, epochs_done: float, slowdowns: int) -> float:
    if settings.schedule == "plateau":
        return min(1.0, epochs_done) / 3**slowdowns
    if settings.schedule == "one-cycle":
        done, rise = epochs_done / settings.epochs, 0.15
        return done / rise if done < rise else (1 + math.cos(math.pi * (done - rise) / (1 - rise))) / 2
    return 1.0


def _share(tensors: list[Tensor], worker: Worker) -> None:
    """Give every worker the first one's values."""
    if worker.count > 1:
        for tensor in tensors:
            dist.broadcast(values := tensor.data.contiguous(), 0)  # NCCL refuses any other
            tensor.data.copy_(values)


def _add_up_gradients(network: nn.Module, worker: Worker) -> None:
    if worker.count == 1:
        return
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    flat = torch.cat([(torch.zeros_like(w) if w.grad is None else w.grad).flatten() for w in weights])
    dist.all_reduce(flat)
    for weight, gradient in zip(weights, flat.split([w.numel() for w in weights]), strict=True):
        weight.grad = gradient.view_as(weight)
