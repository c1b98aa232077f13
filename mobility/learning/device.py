"""The device that torch can really use. That a GPU is listed, by Ray or by torch, does not mean that it works."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch

from ..core.progress import say
from ..core.telemetry import set_defaults
from ..errors import MobilityError

NO_GPU = "torch finds no GPU that it can use"
_NVIDIA_CARDS = Path("/proc/driver/nvidia/gpus")


def gpu_fault() -> str | None:
    """Why this process cannot train on a GPU, or None if it can."""
    set_defaults({"CUBLAS_WORKSPACE_CONFIG": ":4096:8"})  # cuBLAS repeats its results only if started with this
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")  # a driver that is too old is only warned of
        try:
            if torch.cuda.is_available():
                # A card that this build has no kernels for is available, and fails at its first one.
                ones = torch.ones(2, 2, device="cuda")
                (ones @ ones).sum().item()
                return None
        except (RuntimeError, AssertionError) as error:
            return f"{NO_GPU} ({_first_line(error)})"
    if complaints:
        return f"{NO_GPU} ({_first_line(complaints[0].message)})"
    if sys.platform == "darwin" and torch.backends.mps.is_available():
        return f"{NO_GPU} (Apple's lacks the 64-bit floats that scores need)"
    if not torch.backends.cuda.is_built() and _NVIDIA_CARDS.exists():
        return f"{NO_GPU} (this torch was built without CUDA)"
    return NO_GPU


def _first_line(problem: object) -> str:
    return str(problem).strip().partition("\n")[0][:200]


def fall_back(fault: str, use_gpu: bool | None) -> None:
    """Say that the CPU takes over, unless a GPU was demanded."""
    if use_gpu:
        raise MobilityError(f"ray.use_gpu is true, and {fault}. Leave it unset to train on the CPU.")
    _say_once(f"Training on the CPU, since {fault}.")


_say_once = cache(say)


def usable_device(use_gpu: bool | None = None) -> torch.device:
    if use_gpu is not False:
        if (fault := gpu_fault()) is None:
            return torch.device("cuda", torch.cuda.current_device())
        if use_gpu or fault != NO_GPU:  # a machine without one needs no remark
            fall_back(fault, use_gpu)
    return torch.device("cpu")


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """A seed alone repeats a run on the CPU. A GPU's default kernels add in any order."""
    if device.type == "cpu" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    torch.use_deterministic_algorithms(True, warn_only=True)  # a user's own model may need one that has no such form
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
