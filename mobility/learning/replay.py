"""Training steps replayed as CUDA graphs. Our steps are small, so launching their kernels one by one costs most."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .settings import ModelSettings


@dataclass(frozen=True)
class StagedLoss:
    """A loss in two halves. `cut` picks a batch on the host, in few different shapes (see `padded`).

    `loss` takes those arrays on the device. It reads no value back, so its work depends on their shapes alone.
    """

    cut: Callable[[np.ndarray], Sequence[np.ndarray]]
    loss: Callable[..., Tensor]
    device: torch.device

    def __call__(self, rows: np.ndarray) -> Tensor:
        return self.loss(*on_device(self.cut(rows), self.device))


def on_device(arrays: Sequence[np.ndarray], device: torch.device) -> list[Tensor]:
    return [torch.from_numpy(array).to(device) for array in arrays]


def can_replay(settings: ModelSettings, device: torch.device) -> bool:
    return settings.cuda_graphs and device.type == "cuda"


def padded(size: int, replays: bool) -> int:
    """Each shape needs its own graph, so where steps are replayed a size grows to one of four in its octave."""
    step = 1 << max(size.bit_length() - 3, 0) if replays else 1
    return -(-size // step) * step


class Replayer:
    """Takes `step(loss, examples)` on batches: the first of each shape is run and recorded, the rest replayed."""

    def __init__(self, staged: StagedLoss, step: Callable[[Callable[[], Tensor], int], None]) -> None:
        self._staged, self._step = staged, step
        self._stream, self._pool = torch.cuda.Stream(staged.device), torch.cuda.graph_pool_handle()
        self._recorded: dict[tuple[object, ...], tuple[list[Tensor], torch.cuda.CUDAGraph]] = {}

    def __call__(self, rows: np.ndarray) -> None:
        arrays = self._staged.cut(rows)
        shapes = len(rows), *(array.shape for array in arrays)
        if shapes not in self._recorded:
            inputs = on_device(arrays, self._staged.device)
            self._recorded[shapes] = inputs, self._run_and_record(inputs, len(rows))
            return
        inputs, graph = self._recorded[shapes]
        for tensor, array in zip(inputs, arrays, strict=True):
            tensor.copy_(torch.from_numpy(array), non_blocking=True)
        graph.replay()

    def _run_and_record(self, inputs: list[Tensor], examples: int) -> torch.cuda.CUDAGraph:
        def step() -> None:
            self._step(lambda: self._staged.loss(*inputs), examples)

        # Running first makes the optimizer's state, which has to outlive the graphs' shared memory.
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            step()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, self._stream):
            step()
        return graph
