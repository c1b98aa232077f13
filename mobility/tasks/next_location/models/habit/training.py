"""habit as it is trained, with torch."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .....learning import tensors
from .....learning.job import Job
from ...forecaster import Knowledge, TrainableForecaster
from ...samples import Histories, Samples
from ...settings import HabitSettings
from .dataset import CachedDataset, Dataset, on_device, with_ongoing
from .features import CONTEXT, EVIDENCE, Features
from .model import Habit
from .network import UNLISTED, forward
from .population import shared_knowledge, with_validation

_SAMPLES_TO_SCALE = 2048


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
        rows = torch.from_numpy(inputs)
        spread, mean = torch.std_mean(rows, 0, correction=0)
        self.mean.copy_(mean)
        self.low.copy_(rows.amin(0))
        self.high.copy_(rows.amax(0))
        self.scale.copy_(torch.tensor(self.used) * (spread > 1e-6) / spread.clamp(min=0.25))


class HabitNet(nn.Module):
    """The weights that `network.forward` reads."""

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

    def measure(self, features: Features) -> None:
        """Fit the inputs' scales to some training samples."""
        self.evidence.measure(features.evidence.reshape(-1, len(EVIDENCE)))
        self.here.measure(features.evidence[features.first_block, 0])
        self.context.measure(features.context)

    def forward(self, features: Features) -> Tensor:
        return forward(tensors, self.state_dict(keep_vars=True), features, self.training)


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
        return shared_knowledge(job.tables)

    @classmethod
    def refit_knowledge(cls, job: Job, knowledge: Knowledge) -> Knowledge:
        return with_validation(job.tables, knowledge)

    def examples(self, histories: Histories, samples: Samples) -> tuple[int, Callable[[np.ndarray], Tensor]]:
        if len(samples):  # a worker may have none
            samples = with_ongoing(histories, samples, self.settings.ongoing_share, torch.initial_seed())
        dataset = Dataset(self.builder, histories, samples, self.device)
        batch = dataset.batch
        if len(samples):
            some = dataset.build(samples[:: len(samples) // _SAMPLES_TO_SCALE + 1])[0]
            self.network.measure(some)
            if CachedDataset.bytes_each(some) * len(samples) <= self.settings.cache_gb * 1e9:
                batch = CachedDataset(dataset).batch

        def loss(rows: np.ndarray) -> Tensor:
            features, outcome = batch(rows)
            return F.nll_loss(self.network(features), outcome)

        return len(samples), loss

    @torch.no_grad()
    def log_probabilities(self, features: Features) -> np.ndarray:
        return self.network(on_device(features, self.device)).cpu().numpy()
