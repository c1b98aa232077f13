"""The paper's random guess. All regions tie, so it scores its expected value exactly."""

import numpy as np

from ....learning.job import Epoch
from ..dataset import Dataset
from ..forecaster import Forecaster
from ..samples import History, Trips


class Random(Forecaster):
    served = False

    def fit(self, dataset: Dataset) -> list[Epoch]:
        self.popularity.fill(-np.log(len(self.regions)))
        return []

    def logits(self, trips: Trips, history: History) -> np.ndarray:
        return self.popularity[trips.hour]
