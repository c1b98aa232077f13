"""Where training stands, stored without pickles."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file, save_file
from torch import Tensor, nn

from .job import Epoch
from .optimizer import Adam


def _copies(tensors: dict[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: value.detach().cpu().numpy().copy() for name, value in tensors.items()}


def weights_of(network: nn.Module) -> dict[str, np.ndarray]:
    return _copies(network.state_dict())


def load_into(network: nn.Module, weights: dict[str, np.ndarray]) -> None:
    """Leaves the network in eval mode."""
    network.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
    network.eval()


@dataclass
class Progress:
    curves: list[Epoch] = field(default_factory=list)
    stale: int = 0  # epochs since the best
    slowdowns: int = 0
    best_weights: dict[str, np.ndarray] = field(default_factory=dict)

    def add(self, record: Epoch, network: nn.Module) -> None:
        if all(record["score"] > earlier["score"] for earlier in self.curves):
            self.stale, self.best_weights = 0, weights_of(network)
        else:
            self.stale += 1
            self.slowdowns += self.stale % 2 == 0
        self.curves.append(record)


def save_checkpoint(folder: Path, network: nn.Module, optimizer: Adam, progress: Progress) -> None:
    save_file(weights_of(network), folder / "latest.safetensors")
    save_file(progress.best_weights, folder / "best.safetensors")
    save_file(_copies(optimizer.state()), folder / "optimizer.safetensors")
    (folder / "progress.json").write_text(json.dumps([progress.curves, progress.stale, progress.slowdowns]))


def load_checkpoint(folder: Path, network: nn.Module, optimizer: Adam) -> Progress:
    load_into(network, load_file(folder / "latest.safetensors"))
    state = optimizer.state()
    for name, values in load_file(folder / "optimizer.safetensors").items():
        state[name].copy_(torch.tensor(values))
    curves, stale, slowdowns = json.loads((folder / "progress.json").read_text())
    return Progress(curves, stale, slowdowns, load_file(folder / "best.safetensors"))
