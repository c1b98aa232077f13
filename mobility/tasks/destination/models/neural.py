"""The base of destination models that are torch modules."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ....learning.checkpoint import load_into, weights_of
from ....learning.job import Epoch
from ..dataset import Dataset
from ..forecaster import Forecaster
from ..regions import Regions
from ..samples import History, Trips
from ..slots import SLOT_OF_HOUR


class NeuralForecaster(Forecaster, nn.Module):
    slot_of_hour: Tensor

    def __init__(self, regions: Regions, settings: Any) -> None:
        super().__init__(regions, settings)
        self.register_buffer("slot_of_hour", torch.tensor(SLOT_OF_HOUR[settings.slots]), persistent=False)

    def load(self, weights: dict[str, np.ndarray]) -> None:
        super().load(weights)
        load_into(self, {name: values for name, values in weights.items() if name != "popularity"})

    def train_on(self, dataset: Dataset) -> list[Epoch]:
        self.to(dataset.worker.device)
        curves = super().train_on(dataset)
        self.weights |= weights_of(self)
        return curves

    @torch.no_grad()
    def log_probabilities(self, trips: Trips, history: History) -> np.ndarray:
        return self.logits(trips, history).float().log_softmax(dim=1).cpu().numpy()

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(values)).to(self.slot_of_hour.device)

    def overall_logits(self) -> Tensor:
        """[regions]: where trips end at any time, for a bias to start from."""
        return self.tensor(self.popularity).exp().mean(dim=0).log()
