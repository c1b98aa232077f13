"""The paper's LinearRegression, read as multinomial logistic regression."""

import numpy as np
from torch import Tensor, nn

from ....learning.job import Epoch
from ..dataset import Dataset
from ..regions import Regions
from ..samples import History, Trips
from ..settings import LinearSettings
from ..slots import SLOT_NAMES
from .features import Classifier
from .neural import NeuralForecaster


class Linear(Classifier, NeuralForecaster):
    def __init__(self, regions: Regions, settings: LinearSettings) -> None:
        super().__init__(regions, settings, np.eye(len(SLOT_NAMES[settings.slots])))
        self.out = nn.Linear(self.feature_count, len(regions))
        nn.init.zeros_(self.out.weight)

    def logits(self, trips: Trips, history: History) -> Tensor:
        return self.out(self.tensor(self.features(trips, history.latest_destination(trips))))

    def fit(self, dataset: Dataset) -> list[Epoch]:
        def loss(trips: Trips, previous: np.ndarray) -> Tensor:
            logits = self.out(self.tensor(self.features(trips, previous)))
            return nn.functional.cross_entropy(logits, self.tensor(trips.destination))

        return self.fit_single_trips(dataset, self.out.bias, loss)
