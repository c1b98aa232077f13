"""The paper's random guess. All regions tie, so it scores its expected value exactly."""

from torch import Tensor

from ....learning.job import Epoch
from ..forecaster import Forecaster, Lessons
from ..samples import History, Trips


class Random(Forecaster):
    served = False

    def fit(self, lessons: Lessons) -> list[Epoch]:
        self.popularity.zero_()
        return []

    def logits(self, trips: Trips, history: History) -> Tensor:
        return self.popularity[self.tensor(trips.hour)]
