"""The one training loop: data-parallel steps, early stopping on validation, and checkpoints."""

import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from ..errors import MobilityError
from .checkpoint import Progress, load_checkpoint, save_checkpoint
from .job import Epoch, Worker
from .replay import Replayer, StagedLoss, can_replay
from .settings import ModelSettings

_SMALLEST_BATCH = 32
_WATCHED_ROWS = 50_000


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

    `loss_of` gives the mean loss of some of this worker's `examples`, by their indices; a lone GPU
    can replay a `StagedLoss`. `validate` gives figures that are equal on all workers; the highest "score" wins.
    A network may define `parameter_groups()` to give some weights their own rate or decay.
    """
    network.to(worker.device)
    everyones = int(worker.total(examples))
    drawn = math.ceil(examples * min(1, (settings.epoch_examples or everyones) / everyones))
    total = int(worker.total(drawn))
    steps = math.ceil(total / batch_size(settings, total))
    replays = isinstance(loss_of, StagedLoss) and can_replay(settings, worker.device) and worker.count == 1
    optimizer = make_optimizer(network, settings, replays)
    rates = [float(group["lr"]) for group in optimizer.param_groups]
    progress = load_checkpoint(worker.resume_from, network, optimizer) if worker.resume_from else Progress()
    _share([*network.parameters(), *network.buffers()], worker)
    saved_at = time.monotonic()
    loss_sum = torch.zeros((), device=worker.device)

    def learn(mean_loss: Callable[[], Tensor], count: int) -> None:
        optimizer.zero_grad()
        if count:
            with autocast(settings, worker.device):
                loss = mean_loss()
            (loss * (drawn / total)).backward()
            loss_sum.add_(loss.detach(), alpha=count)
        _add_up_gradients(network, worker)
        if settings.clip_norm:
            nn.utils.clip_grad_norm_(network.parameters(), settings.clip_norm)
        optimizer.step()

    def eagerly(rows: np.ndarray) -> None:
        learn(partial(loss_of, rows), len(rows))

    learn_from = Replayer(cast(StagedLoss, loss_of), learn) if replays else eagerly

    while len(progress.curves) < settings.epochs and progress.stale < settings.patience:
        epoch, started = len(progress.curves), time.perf_counter()
        # Seeding each epoch makes a resumed run repeat an unbroken one.
        random = np.random.default_rng([seed, epoch, worker.rank])
        torch.manual_seed(int(random.integers(2**63)))
        network.train()
        loss_sum.zero_()
        for step, rows in enumerate(np.array_split(random.permutation(examples)[:drawn], steps)):
            factor = _rate_factor(settings, epoch + (step + 1) / steps, progress.slowdowns)
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = group["lr"].fill_(rate * factor) if replays else rate * factor
            learn_from(rows)

        record = {"epoch": epoch + 1, "loss": float(worker.total(loss_sum.item())) / total}
        if not math.isfinite(record["loss"]):
            raise MobilityError(f"The loss of {settings.name} is not a number. Lower model.learning_rate.")
        record["samples_per_s"] = total / (time.perf_counter() - started)
        _share(list(network.buffers()), worker)
        network.eval()
        with torch.no_grad():
            record.update(validate())
        progress.add(record, network)
        if worker.on_epoch and worker.rank == 0:
            worker.on_epoch(record)
        if worker.keep_checkpoint and worker.total(time.monotonic() - saved_at >= worker.checkpoint_every_s):
            with TemporaryDirectory() as folder:
                if worker.rank == 0:
                    save_checkpoint(Path(folder), network, optimizer, progress)
                worker.keep_checkpoint(Path(folder))
            saved_at = time.monotonic()

    network.load_state_dict(progress.best_weights)
    network.eval()
    return progress.curves


def watched_rows(keys: np.ndarray, everyones: float | np.ndarray) -> np.ndarray:
    """Which validation rows to score after each epoch. Keys, such as times, pick the same on any workers."""
    return keys * 2654435761 // 2**16 % int(everyones // _WATCHED_ROWS + 1) == 0


def batch_size(settings: ModelSettings, examples: int) -> int:
    size = settings.batch_size
    while size // 2 >= _SMALLEST_BATCH and examples < size * settings.min_steps:
        size //= 2
    return size


def make_optimizer(network: nn.Module, settings: ModelSettings, replays: bool = False) -> torch.optim.Optimizer:
    groups = getattr(network, "parameter_groups", network.parameters)()
    kind = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    optimizer = kind(groups, settings.learning_rate, weight_decay=settings.weight_decay, fused=True, capturable=replays)
    if replays:  # a number would be recorded with the step, and never change
        for group in optimizer.param_groups:
            group["lr"] = torch.tensor(group["lr"], device=group["params"][0].device)
    return optimizer


def has_bf16(device: torch.device) -> bool:
    """Elsewhere bf16 is emulated, and slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported())


def autocast(settings: ModelSettings, device: torch.device) -> torch.autocast:
    wanted = has_bf16(device) if settings.precision == "auto" else settings.precision == "bf16"
    return torch.autocast(device.type, torch.bfloat16, enabled=wanted)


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
            dist.broadcast(tensor.data, 0)


def _add_up_gradients(network: nn.Module, worker: Worker) -> None:
    if worker.count == 1:
        return
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    flat = torch.cat([(torch.zeros_like(w) if w.grad is None else w.grad).flatten() for w in weights])
    dist.all_reduce(flat)
    for weight, gradient in zip(weights, flat.split([w.numel() for w in weights]), strict=True):
        weight.grad = gradient.view_as(weight)
