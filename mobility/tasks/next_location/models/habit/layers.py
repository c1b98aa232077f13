"""The layers of habit's two networks, for NumPy and torch alike."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType

from .....serving.arrays import Array


@dataclass(frozen=True)
class Layers:
    xp: ModuleType
    weights: Mapping[str, Array]
    training: bool

    def linear(self, name: str, x: Array) -> Array:
        return self.xp.linear(x, self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias"))

    def standardised(self, name: str, x: Array) -> Array:
        weights = self.weights
        if not self.training:
            x = x.clip(weights[f"{name}.low"], weights[f"{name}.high"])  # what training never saw is not extrapolated
        # Scaling the weights is far less work than scaling the rows.
        weight = weights[f"{name}.weight"] * weights[f"{name}.scale"]
        return self.xp.linear(x, weight, weights[f"{name}.bias"] - (weight * weights[f"{name}.mean"]).sum(1))
