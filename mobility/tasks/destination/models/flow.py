"""Fits the multinomial likelihood of (origin, hour, destination) counts, at a fixed cost an epoch."""

import math

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from ....core.clock import WEEK_HOURS
from ....core.splits import TRAIN, VALIDATION
from ....learning.job import Epoch
from ....learning.loop import fit
from ....learning.replay import StagedLoss, can_replay, padded
from ..forecaster import Forecaster, Lessons, validation_record
from ..regions import Regions, mixtures, principal_components
from ..samples import History, Trips
from ..settings import FlowSettings
from ..slots import SLOT_NAMES, SLOT_OF_HOUR
from .pairs import pair_corrections

_WAVES = 128
_WAVELENGTHS_M = (2500, 40_000)
_POI_COMPONENTS = 32
_RINGS, _SECTORS, _NEAREST_RING_M, _FARTHEST_RING_M = 32, 16, 120, 40_000
_TREND_PRIOR_TRIPS = 10
_WATCHED_ROWS = 20_000


class RegionVectors(nn.Module):
    """A free part, plus a linear map of what is known about the region, which rare regions lean on."""

    def __init__(self, regions: int, features: int, width: int) -> None:
        super().__init__()
        self.free = nn.Parameter(0.02 * torch.randn(regions, width))
        self.known = nn.Linear(features, width)

    def forward(self, features: Tensor) -> Tensor:  # [regions, width]
        return self.free + self.known(features)


class Flow(Forecaster):
    features: Tensor  # [regions, features]
    clock: Tensor  # [slots, features]
    patch: Tensor  # [origins, destinations]: the ring and sector in which the one sees the other
    spread: Tensor  # [curves, patches]
    pair: Tensor  # [origins, destinations]: set once the weights are learned

    def __init__(self, regions: Regions, settings: FlowSettings) -> None:
        super().__init__(regions, settings)
        width, without = settings.width, settings.without
        self.register_buffer("features", _region_features(regions, without))
        self.register_buffer("clock", _clock_features(settings.slots) * ("time" not in without), persistent=False)
        self.register_buffer("patch", _patches(regions.plane_m), persistent=False)
        self.register_buffer("spread", _smooth_curves(without), persistent=False)
        self.register_buffer("pair", torch.zeros(len(regions), len(regions)))
        self.origins = RegionVectors(len(regions), self.features.shape[1], width)
        self.destinations = RegionVectors(len(regions), self.features.shape[1], width)
        self.time = nn.Sequential(nn.Linear(self.clock.shape[1], 2 * width), nn.GELU(), nn.Linear(2 * width, width))
        self.mix = nn.Sequential(nn.Linear(3 * width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
        self.curve = nn.Linear(width, len(self.spread))
        self.bias = nn.Parameter(torch.zeros(len(regions)))
        nn.init.zeros_(self.curve.weight)

    def forward(self, origin: Tensor, hour: Tensor) -> Tensor:  # [batch] twice -> [batch, regions]
        here = self.origins(self.features).index_select(0, origin)
        now = self.time(self.clock).index_select(0, self.slot_of_hour[hour])
        wish = here + now + self.mix(torch.cat([here, now, here * now], dim=1))
        reach = (self.curve(wish) @ self.spread).gather(1, self.patch[origin].long())
        there = self.destinations(self.features) / math.sqrt(self.settings.width)
        return torch.addmm(reach + self.bias, wish, there.T)

    def logits(self, trips: Trips, history: History) -> Tensor:
        origin = self.tensor(trips.origin)
        return self(origin, self.tensor(trips.hour)) + self.pair[origin]

    def vectors(self) -> list[np.ndarray]:
        return [side(self.features).detach().cpu().numpy() for side in (self.origins, self.destinations)]

    def fit(self, lessons: Lessons) -> list[Epoch]:
        flows, worker, settings = lessons.flows, lessons.worker, self.settings
        counts = flows.train
        trips, sent = flows.totals[TRAIN].sent.sum(), counts.sum(axis=1, dtype=np.float64)
        self.bias.data.copy_(self.popularity.exp().mean(dim=0).log())
        # Busy origin-hours are drawn more often, and weighted so that every trip still counts the same.
        chance = np.sqrt(sent)
        reached = np.cumsum(chance)
        all_chance, all_sent, rows = worker.total([reached[-1], sent.sum(), np.count_nonzero(sent)])
        draws = math.ceil(min(settings.draws, 4 * rows) * reached[-1] / all_chance)

        def cut(strata: np.ndarray) -> list[np.ndarray]:
            # One draw from each equal stretch of `reached`: an epoch covers the city evenly.
            within = torch.rand(len(strata), dtype=torch.float64).numpy()
            drawn = np.searchsorted(reached, (strata + within) / draws * reached[-1], side="right")
            return self._cut(counts, drawn, all_chance / all_sent / chance[drawn])

        def loss(drawn: Tensor, cells: Tensor, weights: Tensor) -> Tensor:
            free = self.origins.free.square().sum() + self.destinations.free.square().sum()
            return settings.prior * free / trips - self._log_likelihood(drawn, cells, weights) / len(drawn)

        every = np.count_nonzero(flows.totals[VALIDATION].sent) // _WATCHED_ROWS + 1
        held_out = flows.validation.sum(axis=1)
        watched = np.flatnonzero(flows.totals[VALIDATION].sent)[::every]
        watched = watched[held_out[watched] > 0]

        def validate() -> dict[str, float]:
            batches = (watched[start : start + 1024] for start in range(0, len(watched), 1024))
            cuts = (self._cut(flows.validation, rows, np.ones(len(rows))) for rows in batches)
            total = sum(float(self._log_likelihood(*map(self.tensor, arrays))) for arrays in cuts)
            return validation_record(total, held_out[watched].sum(), worker)

        curves = fit(self, draws, StagedLoss(cut, loss, worker.device), validate, settings, worker, lessons.job.seed)
        if "pairs" not in settings.without:
            periods = flows.totals[TRAIN], flows.totals[VALIDATION]
            self.pair.copy_(self.tensor(pair_corrections(lambda *asked: self(*map(self.tensor, asked)), *periods)))
        if "recency" not in settings.without:
            self.bias.data += self.tensor(_trend(lessons))
        return curves

    def _cut(self, counts: sparse.csr_array, rows: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        """The rows; then their trips, as cells of [rows, regions] and weighted counts, padded with zeros."""
        seen = counts[rows]
        row = np.repeat(np.arange(len(rows)), np.diff(seen.indptr))
        size = padded(len(row), can_replay(self.settings, self.bias.device))
        cells, trips = np.zeros(size, np.int64), np.zeros(size, np.float32)
        cells[: len(row)], trips[: len(row)] = row * len(self.regions) + seen.indices, seen.data * weights[row]
        return [rows, cells, trips]

    def _log_likelihood(self, rows: Tensor, cells: Tensor, trips: Tensor) -> Tensor:
        log_probabilities = self(rows // WEEK_HOURS, rows % WEEK_HOURS).float().log_softmax(dim=1)
        return log_probabilities.flatten().index_select(0, cells).dot(trips)


def _trend(lessons: Lessons) -> np.ndarray:
    """The log of how much more popular each destination has lately been than over the whole period."""
    regions = lessons.job.tables.read("regions", ["rank", "train_arrivals", "recent_arrivals"]).sort_by("rank")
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


def _clock_features(slots: str) -> Tensor:
    """Each slot's mean of smooth features of its hours, so that a thin slot borrows from its neighbours."""
    hour = np.arange(WEEK_HOURS)
    daily, weekly = (2 * np.pi * hour[:, None] * np.arange(1, 5) / period for period in (24, WEEK_HOURS))
    # A night belongs to the day before it.
    day = np.eye(7)[(hour - 5) // 24 % 7]
    features = np.hstack([np.sin(daily), np.cos(daily), np.sin(weekly), np.cos(weekly), day])
    members = mixtures(np.eye(len(SLOT_NAMES[slots]))[SLOT_OF_HOUR[slots]].T)
    return torch.tensor(members @ features, dtype=torch.float32)


def _patches(plane_m: np.ndarray) -> Tensor:
    """Rings widen with distance. Two more patches hold the origin itself, and pairs with no known offset."""
    east, north = (axis[None, :] - axis[:, None] for axis in plane_m.T.astype(np.float32))
    edges_m = np.geomspace(_NEAREST_RING_M, _FARTHEST_RING_M, _RINGS - 1)
    ring = np.searchsorted(edges_m, np.hypot(east, north))
    sector = np.nan_to_num(np.arctan2(north, east) / (2 * np.pi) * _SECTORS).round() % _SECTORS
    patch = np.where(np.isnan(east + north), _RINGS * _SECTORS + 1, ring * _SECTORS + sector)
    np.fill_diagonal(patch, _RINGS * _SECTORS)
    return torch.from_numpy(patch.astype(np.int32))


def _smooth_curves(without: tuple[str, ...]) -> Tensor:
    """Smooth functions of distance, alone and times smooth functions of direction, on the patches."""
    ring, sector = np.divmod(np.arange(_RINGS * _SECTORS), _SECTORS)

    def bumps(count: int) -> np.ndarray:
        return np.exp(-((ring / (_RINGS - 1) * (count - 1) - np.arange(count)[:, None]) ** 2))

    turns = [wave(2 * np.pi * times * sector / _SECTORS) for times in (1, 2, 3, 4) for wave in (np.sin, np.cos)]
    by_distance = np.vstack([bumps(16), 4 * (ring / _RINGS - 0.5)]) * ("distance" not in without)
    by_direction = np.vstack([bumps(6) * turn for turn in turns]) * ("direction" not in without)
    curves = sparse.block_diag([np.vstack([by_distance, 0.3 * by_direction]), np.eye(2)]).toarray()
    return torch.tensor(curves, dtype=torch.float32)
