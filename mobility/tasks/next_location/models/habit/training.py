"""habit as it is trained, with torch."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .....core.splits import VALIDATION
from .....learning import tensors
from .....learning.job import Job, Worker
from ...forecaster import Knowledge, TrainableForecaster, in_batches
from ...leaving import arrivals
from ...samples import Histories, Samples
from ...settings import HabitSettings
from .dataset import CachedDataset, Dataset, on_device, with_ongoing
from .features import CONTEXT, EVIDENCE, Features
from .leaving import LEVELS, StayFeatures, leaving_odds, levels_of
from .model import Habit
from .network import UNLISTED, forward
from .population import kind_of_visits, shared_knowledge, with_validation
from .stay_counts import STAY_CONTEXT, STAY_COUNTS

_SAMPLES_TO_SCALE = 2048
_LEVEL_BINS = 500
_STAYS_ASSUMED_CALIBRATED = 100  # so that a few validation stays move the interval little


class Standardised(nn.Linear):
    """A linear layer over standardised inputs. It ignores those that are switched off or never varied."""

    mean: Tensor
    scale: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, inputs: dict[str, str], width: int, without: tuple[str, ...]) -> None:
        super().__init__(len(inputs), width)
        self.used = [not set(groups.split()) & set(without) for groups in inputs.values()]
        self.register_buffer("mean", torch.zeros(len(inputs)))
        self.register_buffer("scale", torch.tensor(self.used).float())
        self.register_buffer("low", torch.full([len(inputs)], -torch.inf))
        self.register_buffer("high", torch.full([len(inputs)], torch.inf))

    def measure(self, inputs: np.ndarray) -> None:
        if not len(rows := torch.from_numpy(inputs)):
            return
        spread, mean = torch.std_mean(rows, 0, correction=0)
        self.mean.copy_(mean)
        self.low.copy_(rows.amin(0))
        self.high.copy_(rows.amax(0))
        self.scale.copy_(torch.tensor(self.used) * (spread > 1e-6) / spread.clamp(min=0.25))


class LeavingNet(nn.Module):
    """The weights that `leaving.leaving_odds` reads."""

    levels: Tensor

    def __init__(self, categories: int, settings: HabitSettings) -> None:
        super().__init__()
        width = -(-settings.width // 2)
        self.evidence = Standardised(STAY_COUNTS, width, settings.without)
        self.context = Standardised(STAY_CONTEXT, width, settings.without)
        self.category = nn.Embedding(categories + 1, width, padding_idx=categories)
        nn.init.zeros_(self.category.weight)
        self.first = nn.Linear(width, width)
        self.hidden = nn.Linear(width, width)
        self.odds = nn.Linear(width, 1)
        nn.init.constant_(self.odds.bias, -2.5)  # few stays end in any one interval
        self.register_buffer("levels", torch.tensor(LEVELS))


class HabitNet(nn.Module):
    """Those, and the weights that `network.forward` reads."""

    def __init__(self, categories: int, settings: HabitSettings) -> None:
        super().__init__()
        width = settings.width
        self.evidence = Standardised(EVIDENCE, width, settings.without)
        self.context = Standardised(CONTEXT, width, settings.without)
        self.here = Standardised(EVIDENCE, width, settings.without)
        self.category = nn.Embedding(categories + 1, 16, padding_idx=categories)
        nn.init.normal_(self.category.weight[:categories], std=0.1)
        self.here_category = nn.Linear(16, width, bias=False)
        self.wanted = nn.Linear(width, 16)
        self.first = nn.Linear(width, width)
        self.pooled = nn.Sequential(nn.Linear(2 * width, width))
        self.second = nn.Linear(width, width)
        self.hidden = nn.Linear(width, width, bias=False)
        self.score = nn.Linear(width, width)
        self.unlisted = nn.Linear(width, UNLISTED)
        self.explore = nn.Linear(width, 1)
        self.leaving = LeavingNet(categories, settings)

    def measure(self, features: Features, stays: StayFeatures) -> None:
        """Fit the inputs' scales to some training samples."""
        self.evidence.measure(features.evidence.reshape(-1, len(EVIDENCE)))
        self.here.measure(features.evidence[features.first_block, 0])
        self.context.measure(features.context)
        self.leaving.evidence.measure(stays.evidence)
        self.leaving.context.measure(stays.context)

    def forward(self, features: Features) -> Tensor:
        return forward(tensors, self.state_dict(keep_vars=True), features, self.training)

    def leaving_odds(self, stays: StayFeatures) -> Tensor:
        return leaving_odds(tensors, self.state_dict(keep_vars=True), stays, self.training)


class TrainableHabit(Habit, TrainableForecaster):
    holds_user_data = False
    chosen_by_likelihood = True
    network: HabitNet

    def __init__(self, knowledge: Knowledge, settings: HabitSettings) -> None:
        super().__init__(knowledge, settings)
        self.network = HabitNet(len(knowledge["category"]), settings)

    @property
    def device(self) -> torch.device:
        return self.network.unlisted.weight.device

    @classmethod
    def fit_knowledge(cls, job: Job) -> Knowledge:
        return {**shared_knowledge(job.tables), **kind_of_visits(job.tables)}

    @classmethod
    def refit_knowledge(cls, job: Job, knowledge: Knowledge) -> Knowledge:
        return {**knowledge, **with_validation(job.tables, knowledge)}

    def examples(self, histories: Histories, samples: Samples) -> tuple[int, Callable[[np.ndarray], Tensor]]:
        if len(samples):  # a worker may have none
            samples = with_ongoing(histories, samples, self.settings.ongoing_share, torch.initial_seed())
        dataset = Dataset(self.builder, histories, samples, self.device)
        batch = dataset.batch
        if len(samples):
            some = dataset.build(samples[:: len(samples) // _SAMPLES_TO_SCALE + 1])
            self.network.measure(some.features, some.stays)
            if CachedDataset.bytes_each(some) * len(samples) <= self.settings.cache_gb * 1e9:
                batch = CachedDataset(dataset).batch

        def loss(rows: np.ndarray) -> Tensor:
            features, outcome, stays, left = batch(rows)
            when = F.binary_cross_entropy_with_logits(self.network.leaving_odds(stays), left, reduction="sum")
            return F.nll_loss(self.network(features), outcome) + when / len(rows)

        return len(samples), loss

    def calibrate(self, histories: Histories, worker: Worker) -> None:
        """Move the ends of the leaving interval to the levels that a tenth of the validation stays fell beyond."""
        if not self.builder.have_ends:
            return
        past, stays = self.builder.read(histories), np.zeros(_LEVEL_BINS)
        for samples in in_batches(arrivals(histories, VALIDATION, self.builder.from_fixes)):
            levels = levels_of(self._chances_gone(past, samples), past.length_s[samples.current])
            stays += np.histogram(levels, _LEVEL_BINS, (0, 1))[0]
        below = np.cumsum(worker.total(stays) + _STAYS_ASSUMED_CALIBRATED / _LEVEL_BINS)
        ends = np.interp(LEVELS[1:3], np.append(0, below) / below[-1], np.linspace(0, 1, _LEVEL_BINS + 1))
        self.network.leaving.levels[1:3] = torch.tensor([min(ends[0], LEVELS[3]), max(ends[1], LEVELS[4])])

    def levels(self) -> np.ndarray:
        return self.network.leaving.levels.cpu().numpy()

    @torch.no_grad()
    def log_probabilities(self, features: Features) -> np.ndarray:
        return self.network(on_device(features, self.device)).cpu().numpy()

    @torch.no_grad()
    def leaving_odds(self, stays: StayFeatures) -> np.ndarray:
        return self.network.leaving_odds(on_device(stays, self.device)).cpu().numpy()
