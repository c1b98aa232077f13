"""A user's own network, over a window of visits."""

import numpy as np
from torch import nn

from ....learning.job import Job
from ....learning.own import own_network
from ..forecaster import Knowledge
from ..settings import OwnSettings
from ..windows import WindowForecaster


class Own(WindowForecaster):
    settings: OwnSettings

    @classmethod
    def fit_knowledge(cls, job: Job) -> Knowledge:
        assert isinstance(job.model, OwnSettings)
        knowledge = {**super().fit_knowledge(job), "source": np.array([job.model.source()], object)}
        cls(knowledge, job.model)  # so that a fault in the file shows before any worker starts
        return knowledge

    def build(self) -> nn.Module:
        sizes = {"places": len(self.places), "users": len(self.users), "categories": self.category_count}
        coordinates = np.column_stack([self.knowledge["place_lon"], self.knowledge["place_lat"]])
        return own_network(self.knowledge["source"][0], self.settings, sizes, {"coordinates": coordinates})
