"""What the paper's three classifiers are told about a trip."""

import numpy as np

from ..forecaster import Forecaster
from ..regions import Regions, mixtures, principal_components
from ..samples import Trips
from ..settings import FeatureSettings
from ..slots import SLOT_OF_HOUR


class Classifier(Forecaster):
    """Reads the origin's position and POI mixture, the slot, and the POI mixture of the last trip's end."""

    served = False
    reads_history = True

    def __init__(self, regions: Regions, settings: FeatureSettings, of_slot: np.ndarray) -> None:
        super().__init__(regions, settings)
        position = principal_components(np.nan_to_num(regions.plane_m), 2)
        here, there = (
            principal_components(np.sqrt(mixtures(pois)), settings.poi_components)
            for pois in (regions.origin_pois, regions.destination_pois)
        )
        tables = (
            np.hstack([position, here]),
            of_slot[SLOT_OF_HOUR[settings.slots]],
            np.pad(there, ((0, 2), (0, 0))),
        )
        self._tables = [table.astype(np.float32) for table in tables]
        self.feature_count = sum(table.shape[1] for table in tables)

    def features(self, trips: Trips, previous: np.ndarray) -> np.ndarray:  # [trips, features]
        keys = trips.origin, trips.hour, previous
        return np.hstack([table[key] for table, key in zip(self._tables, keys, strict=True)])
