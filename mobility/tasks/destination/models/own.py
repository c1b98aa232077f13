"""A user's own network, over single trips."""

import numpy as np
from torch import Tensor, nn

from ....learning.job import Epoch
from ....learning.own import own_network
from ..dataset import Dataset
from ..regions import Regions, mixtures
from ..samples import History, Trips
from ..settings import OwnSettings
from .neural import NeuralForecaster


class Own(NeuralForecaster):
    """docs/destination.md lists the batch's fields."""

    reads_history = True
    settings: OwnSettings
    network: nn.Module

    @classmethod
    def fit_knowledge(cls, regions: Regions, settings: OwnSettings) -> dict[str, np.ndarray]:
        knowledge = {"source": np.frombuffer(settings.source().encode(), np.uint8)}
        cls(regions, settings).know(knowledge)  # so that a fault in the file shows before any worker starts
        return knowledge

    def load(self, weights: dict[str, np.ndarray]) -> None:
        self.know(weights)
        super().load({name: values for name, values in weights.items() if name != "source"})

    def know(self, knowledge: dict[str, np.ndarray]) -> None:
        super().know(knowledge)
        regions, source = self.regions, knowledge["source"].tobytes().decode()
        sizes = {"regions": len(regions), "categories": len(regions.categories)}
        offered = {
            "coordinates": np.column_stack([regions.lon, regions.lat]),
            "pois": mixtures(regions.destination_pois),
        }
        self.network = own_network(source, self.settings, sizes, offered)

    def batch(self, trips: Trips, previous: np.ndarray) -> dict[str, Tensor]:
        fields = {
            **{"origin": trips.origin, "started_at": trips.started_s},
            **{"weekday": trips.hour // 24, "hour": trips.hour % 24},
            "previous": np.minimum(previous, len(self.regions)),
        }
        whole = {name: self.tensor(values).long() for name, values in fields.items()}
        return {**whole, "lon": self.tensor(trips.lon), "lat": self.tensor(trips.lat)}

    def logits(self, trips: Trips, history: History) -> Tensor:
        return self.network(self.batch(trips, history.latest_destination(trips)))

    def fit(self, dataset: Dataset) -> list[Epoch]:
        def loss(trips: Trips, previous: np.ndarray) -> Tensor:
            batch, destination = self.batch(trips, previous), self.tensor(trips.destination)
            if own_loss := getattr(self.network, "loss", None):
                return own_loss(batch, {"destination": destination})
            return nn.functional.cross_entropy(self.network(batch), destination)

        return self.fit_single_trips(dataset, None, loss)
