"""Destination counts smoothed over nearby origins, times each destination's ratio for the slot."""

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from ....core.splits import TRAIN, VALIDATION
from ....learning.job import Epoch
from ..dataset import Dataset
from ..forecaster import Forecaster
from ..regions import mixtures
from ..samples import History, Trips
from ..slots import SLOT_OF_HOUR, by_slot

# Validation chooses among these. Priors are in trips.
_RADII_M = (1, 100, 200, 400)
_ORIGIN_PRIORS = (3, 10, 30, 100, 300, 1000, 3000)
_SLOT_PRIORS = (1, 3, 10, 30, 100)


class Counts(Forecaster):
    def fit(self, dataset: Dataset) -> list[Epoch]:
        train, held_out = dataset.flows.totals[TRAIN], dataset.flows.totals[VALIDATION]
        overall = mixtures(train.pairs.sum(axis=0) + 1).astype(np.float32)
        apart_m = np.nan_to_num(cdist(self.regions.plane_m, self.regions.plane_m), nan=np.inf)
        np.fill_diagonal(apart_m, 0)

        def shares_within(radius_m: float) -> list[np.ndarray]:
            kernel = sparse.csr_array(np.exp(-((apart_m / radius_m) ** 2) / 2) * (apart_m < 3 * radius_m))
            near = (kernel @ train.pairs).astype(np.float32)
            return [mixtures(near + prior * overall) for prior in _ORIGIN_PRIORS]

        shares = (share for radius_m in _RADII_M for share in shares_within(radius_m))
        share = dataset.choices.best("shares", shares, lambda share: np.vdot(held_out.pairs, np.log(share)))

        sent, received, later_sent, later_received = (
            by_slot(counts, self.settings.slots).T
            for period in (train, held_out)
            for counts in (period.sent, period.received)
        )
        # Against what each slot's own origins lead one to expect, so that nothing is counted twice.
        expected = sent @ share
        ratio = dataset.choices.best(
            "slots",
            ((received + prior) / (expected + prior) for prior in _SLOT_PRIORS),
            lambda ratio: np.vdot(later_received, np.log(ratio)) - np.vdot(later_sent, np.log(ratio @ share.T)),
        )
        self.weights["log_share"] = np.log(share, dtype=np.float32)  # [origins, destinations]
        self.weights["log_ratio"] = np.log(ratio, dtype=np.float32)  # [slots, destinations]
        return []

    def logits(self, trips: Trips, history: History) -> np.ndarray:
        slot = SLOT_OF_HOUR[self.settings.slots][trips.hour]
        return self.weights["log_share"][trips.origin] + self.weights["log_ratio"][slot]
