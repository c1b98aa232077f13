"""The base of destination models that are torch modules."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ....learning.checkpoint import load_into, weights_of
from ....learning.job import Epoch
from ....learning.loop import fit, refit
from ..dataset import Dataset, validation_record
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

    def fit_weights(
        self,
        dataset: Dataset,
        bias: Tensor | None,
        examples: int,
        loss_of: Callable[[np.ndarray], Tensor],
        validate: Callable[[], dict[str, float]],
    ) -> list[Epoch]:
        """`bias` starts from where trips end at any time. A refit carries on from the weights as they are."""
        if dataset.is_refit:
            refit(self, examples, loss_of, self.settings, dataset.worker, dataset.job.seed)
            return []
        if bias is not None:
            bias.data.copy_(self.tensor(self.popularity).exp().mean(dim=0).log())
        return fit(self, examples, loss_of, validate, self.settings, dataset.worker, dataset.job.seed)

    def fit_single_trips(
        self, dataset: Dataset, bias: Tensor | None, loss: Callable[[Trips, np.ndarray], Tensor]
    ) -> list[Epoch]:
        """`loss` is given trips between regions, and where each origin's latest finished trip had gone."""
        train, sampled, history = dataset.histories()
        targets = np.flatnonzero(train.trips.between_regions(len(self.regions)))

        def loss_of(chosen: np.ndarray) -> Tensor:
            return loss(train.trips[targets[chosen]], train.previous[targets[chosen]])

        def validate() -> dict[str, float]:
            return validation_record(self.true_log_probabilities(sampled, history).sum(), len(sampled), dataset.worker)

        return self.fit_weights(dataset, bias, len(targets), loss_of, validate)

    @torch.no_grad()
    def log_probabilities(self, trips: Trips, history: History) -> np.ndarray:
        return self.logits(trips, history).float().log_softmax(dim=1).cpu().numpy()

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(values)).to(self.slot_of_hour.device)
