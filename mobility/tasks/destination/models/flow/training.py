"""Fits the multinomial likelihood of (origin, hour, destination) counts, at a fixed cost an epoch."""

import math

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from .....core.clock import WEEK_HOURS
from .....core.splits import TRAIN, VALIDATION
from .....learning import tensors
from .....learning.job import Epoch
from ...dataset import Dataset, validation_record
from ...regions import Regions, mixtures, principal_components
from ...samples import History, Trips
from ...settings import FlowSettings
from ..neural import NeuralForecaster
from .model import fixed_inputs, forward, patches, region_vectors
from .pairs import pair_corrections

_WAVES = 128
_WAVELENGTHS_M = (2500, 40_000)
_POI_COMPONENTS = 32
_TREND_PRIOR_TRIPS = 10
_VALIDATED_ROWS = 20_000


class RegionVectors(nn.Module):
    def __init__(self, regions: int, features: int, width: int) -> None:
        super().__init__()
        self.free = nn.Parameter(0.02 * torch.randn(regions, width))
        self.known = nn.Linear(features, width)


class TrainableFlow(NeuralForecaster):
    """Holds the weights that `model.forward` reads."""

    holds_user_data = False
    features: Tensor  # [regions, features]
    clock: Tensor
    spread: Tensor
    patch: Tensor
    pair: Tensor  # [origins, destinations]: set once the weights are learned

    def __init__(self, regions: Regions, settings: FlowSettings) -> None:
        super().__init__(regions, settings)
        width, without = settings.width, settings.without
        self.register_buffer("features", _region_features(regions, without))
        fixed = {**fixed_inputs(settings), "patch": patches(regions.plane_m, np.arange(len(regions)))}
        for name, values in fixed.items():
            self.register_buffer(name, torch.from_numpy(values), persistent=False)
        self.register_buffer("pair", torch.zeros(len(regions), len(regions)))
        self.origins = RegionVectors(len(regions), self.features.shape[1], width)
        self.destinations = RegionVectors(len(regions), self.features.shape[1], width)
        self.time = nn.Sequential(nn.Linear(self.clock.shape[1], 2 * width), nn.GELU(), nn.Linear(2 * width, width))
        self.mix = nn.Sequential(nn.Linear(3 * width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
        self.curve = nn.Linear(width, len(self.spread))
        self.bias = nn.Parameter(torch.zeros(len(regions)))
        nn.init.zeros_(self.curve.weight)

    def forward(self, origin: Tensor, hour: Tensor) -> Tensor:  # [batch] twice -> [batch, regions]
        weights = {**self.state_dict(keep_vars=True), "clock": self.clock, "spread": self.spread}
        return forward(tensors, weights, origin, self.slot_of_hour[hour], self.patch[origin])

    def logits(self, trips: Trips, history: History) -> Tensor:
        origin = self.tensor(trips.origin)
        return self(origin, self.tensor(trips.hour)) + self.pair[origin]

    def vectors(self) -> list[np.ndarray]:
        return [region_vectors(tensors, self.state_dict(), side).cpu().numpy() for side in ("origins", "destinations")]

    def fit(self, dataset: Dataset) -> list[Epoch]:
        flows, worker, settings = dataset.flows, dataset.worker, self.settings
        counts = flows.train
        trips, sent = flows.totals[TRAIN].sent.sum(), counts.sum(axis=1, dtype=np.float64)
        trend = self.tensor(_trend(dataset)) * ("recency" not in settings.without)
        self.bias.data -= trend * dataset.is_refit
        # Busy origin-hours are drawn more often, and weighted so that every trip still counts the same.
        chance = np.sqrt(sent)
        reached = np.cumsum(chance)
        all_chance, all_sent, rows = worker.total([reached[-1], sent.sum(), np.count_nonzero(sent)])
        draws = math.ceil(min(settings.draws, 4 * rows) * reached[-1] / all_chance)

        def loss(strata: np.ndarray) -> Tensor:
            # One draw from each equal stretch of `reached`: an epoch covers the city evenly.
            within = torch.rand(len(strata), dtype=torch.float64).numpy()
            drawn = np.searchsorted(reached, (strata + within) / draws * reached[-1], side="right")
            likelihood = self._log_likelihood(counts, drawn, all_chance / all_sent / chance[drawn])
            free = self.origins.free.square().sum() + self.destinations.free.square().sum()
            return settings.prior * free / trips - likelihood / len(drawn)

        every = np.count_nonzero(flows.totals[VALIDATION].sent) // _VALIDATED_ROWS + 1
        held_out = flows.validation.sum(axis=1)
        sampled = np.flatnonzero(flows.totals[VALIDATION].sent)[::every]
        sampled = sampled[held_out[sampled] > 0]

        def validate() -> dict[str, float]:
            batches = (sampled[start : start + 1024] for start in range(0, len(sampled), 1024))
            total = sum(float(self._log_likelihood(flows.validation, rows, np.ones(len(rows)))) for rows in batches)
            return validation_record(total, held_out[sampled].sum(), worker)

        curves = self.fit_weights(dataset, self.bias, draws, loss, validate)
        if "pairs" not in settings.without:
            periods, shared = (flows.totals[TRAIN], flows.totals[VALIDATION]), dataset.shared_pairs()
            pair = pair_corrections(lambda *asked: self(*map(self.tensor, asked)), *periods, shared, dataset.choices)
            self.pair.copy_(self.tensor(pair))
        self.bias.data += trend
        return curves

    def _log_likelihood(self, counts: sparse.csr_array, rows: np.ndarray, weights: np.ndarray) -> Tensor:
        """Of the trips in some rows of `counts`, each row with a weight."""
        seen = counts[rows]
        row = np.repeat(np.arange(len(rows)), np.diff(seen.indptr))
        cells, trips = row * len(self.regions) + seen.indices, (seen.data * weights[row]).astype(np.float32)
        log_probabilities = self(*map(self.tensor, np.divmod(rows, WEEK_HOURS))).float().log_softmax(dim=1)
        return log_probabilities.flatten().index_select(0, self.tensor(cells)).dot(self.tensor(trips))


def _trend(dataset: Dataset) -> np.ndarray:
    """The log of how much more popular each destination has lately been than over the whole period."""
    regions = dataset.job.tables.read("regions", ["rank", "train_arrivals", "recent_arrivals"]).sort_by("rank")
    recent = np.asarray(regions["recent_arrivals"])
    steady = mixtures(np.asarray(regions["train_arrivals"])) * recent.sum()
    return np.log((recent + _TREND_PRIOR_TRIPS) / (steady + _TREND_PRIOR_TRIPS)).astype(np.float32)


def _region_features(regions: Regions, without: tuple[str, ...]) -> Tensor:
    """Fourier features of position, and the main components of the POIs at both ends of its trips."""
    wave = np.arange(_WAVES)
    heading = wave * np.pi * (3 - np.sqrt(5))  # the golden angle spreads headings evenly
    per_m = 2 * np.pi / np.geomspace(*_WAVELENGTHS_M, _WAVES) * np.stack([np.cos(heading), np.sin(heading)])
    phase = regions.plane_m @ per_m
    position = np.nan_to_num(np.hstack([np.sin(phase), np.cos(phase)])) / np.sqrt(_WAVES)
    pois = np.hstack([regions.origin_pois, regions.destination_pois])
    kinds = principal_components(np.hstack([np.sqrt(mixtures(pois)) * 10, np.log1p(pois)]), _POI_COMPONENTS)
    parts = position * ("position" not in without), kinds * ("pois" not in without) / np.sqrt(_POI_COMPONENTS)
    return torch.tensor(np.hstack(parts), dtype=torch.float32)
