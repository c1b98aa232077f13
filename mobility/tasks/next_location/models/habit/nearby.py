"""Finds, among all places, those that may draw someone most: near ones, and further ones that attract more."""

import numpy as np
from scipy.spatial import KDTree

from .population import SHARED_BY, Population

_NEAREST_SHARED, _NEAREST_OF_TIER = 48, 24
_TIER_RATIO = 3


class Nearby:
    """Each tier has the places of three times the attraction of the last, so a search costs little per place."""

    def __init__(self, population: Population) -> None:
        located = ~np.isnan(population.position[:, 0])
        tiers = [(located & (population.users > 0), _NEAREST_SHARED)]
        for attraction, least in ((population.users, SHARED_BY * _TIER_RATIO), (population.public_draw, 1e-9)):
            while (members := located & (attraction >= least)).any():
                tiers.append((members, _NEAREST_OF_TIER))
                least = _TIER_RATIO * attraction[members].min() if members.sum() > _NEAREST_OF_TIER else np.inf
        # A search that runs out of places gives the index after the last.
        self._tiers = [
            (KDTree(population.position[members]), np.append(np.flatnonzero(members), -1), count)
            for members, count in tiers
        ]

    def around(self, position: np.ndarray) -> np.ndarray:
        """[positions, places], padded with -1 and with repeats. The shared places come first, nearest first."""
        located = ~np.isnan(position[:, 0])
        found = np.hstack([places[tree.query(position[located], count)[1]] for tree, places, count in self._tiers])
        nearby = np.full((len(position), found.shape[1]), -1)
        nearby[located] = found
        return nearby
