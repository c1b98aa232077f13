"""Where training stands, stored without pickles."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from .job import Epoch


def weights_of(network: nn.Module) -> dict[str, Tensor]:
    """A copy on the CPU that safetensors accepts, tied weights included."""
    return {name: value.detach().to("cpu", copy=True).contiguous() for name, value in network.state_dict().items()}


@dataclass
class Progress:
    curves: list[Epoch] = field(default_factory=list)
    stale: int = 0  # epochs since the best
    slowdowns: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def add(self, record: Epoch, network: nn.Module) -> None:
        if all(record["score"] > earlier["score"] for earlier in self.curves):
            self.stale, self.best_weights = 0, weights_of(network)
        else:
            self.stale += 1
            self.slowdowns += self.stale % 2 == 0
        self.curves.append(record)


def save_checkpoint(folder: Path, network: nn.Module, optimizer: torch.optim.Optimizer, progress: Progress) -> None:
    moments = optimizer.state_dict()["state"]
    save_file(weights_of(network), folder / "latest.safetensors")
    save_file(progress.best_weights, folder / "best.safetensors")
    save_file(
        {f"{index}.{name}": value.cpu() for index, state in moments.items() for name, value in state.items()},
        folder / "optimizer.safetensors",
    )
    (folder / "progress.json").write_text(json.dumps([progress.curves, progress.stale, progress.slowdowns]))


def load_checkpoint(folder: Path, network: nn.Module, optimizer: torch.optim.Optimizer) -> Progress:
    network.load_state_dict(load_file(folder / "latest.safetensors"))
    moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, value in load_file(folder / "optimizer.safetensors").items():
        index, name = key.split(".")
        moments[int(index)][name] = value.clone()
    optimizer.load_state_dict({**optimizer.state_dict(), "state": moments})
    curves, stale, slowdowns = json.loads((folder / "progress.json").read_text())
    return Progress(curves, stale, slowdowns, {k: v.clone() for k, v in load_file(folder / "best.safetensors").items()})
