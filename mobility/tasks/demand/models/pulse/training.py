"""Fits the negative binomial likelihood of a fixed number of examples, however many series and steps there are."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .....learning import tensors
from .....learning.checkpoint import load_into, weights_of
from .....learning.job import Epoch
from .....learning.levels import level
from .....learning.loop import fit, refit
from ...dataset import VALIDATION_EXAMPLES, Dataset
from ...distribution import Forecast
from ...forecaster import Problem
from ...settings import PulseSettings
from .features import CONTEXT, OWN_RATIOS, PER_COVARIATE, RATIOS_PER_RELATED, Evidence, Features
from .model import OCTAVES, Pulse, forward, octave

_VECTOR_WIDTH = 8
_AS_NEW = 0.15  # of the examples hide which regions they are of, so that a new region is no surprise
_SCALE_PRIOR_TRIPS = 1000
_AT_ONCE = 32_768


class Network(nn.Module):
    """Holds the weights that `model.forward` reads."""

    noise: Tensor  # [2, trusted features]: its deviation one step ahead, and how that grows with the log of the steps

    def __init__(self, problem: Problem, settings: PulseSettings) -> None:
        super().__init__()
        # What the whole city shares has only as many examples as there are steps, so it is the easiest to memorise.
        ratios = np.repeat([1, 2, 1], [OWN_RATIOS, 2 * RATIOS_PER_RELATED, RATIOS_PER_RELATED])
        covariates = np.ones(PER_COVARIATE * len(problem.covariates))
        noise = settings.noise * np.stack([np.append(ratios, 2 * covariates), np.append(2 * ratios, 0 * covariates)])
        self.register_buffer("noise", torch.tensor(noise, dtype=torch.float32), persistent=False)
        self.origins, self.destinations = (
            nn.Parameter(0.05 * torch.randn(len(problem.regions) + 1, _VECTOR_WIDTH)) for _ in range(2)
        )
        self.first = nn.Linear(noise.shape[1] + CONTEXT, settings.width)
        self.ends = nn.Linear(2 * _VECTOR_WIDTH, settings.width, bias=False)
        self.second = nn.Linear(settings.width, settings.width)
        self.trust, self.out = nn.Linear(settings.width, noise.shape[1]), nn.Linear(settings.width, 2)
        for weight in (*self.trust.parameters(), *self.out.parameters()):
            nn.init.zeros_(weight)  # it starts as `usual`

    def forward(self, evidence: Evidence) -> tuple[Tensor, Tensor]:
        seen = features = evidence.features.float()
        if self.training:
            deviation = torch.addcmul(self.noise[0], evidence.ahead.log()[:, None], self.noise[1])
            seen = features + F.pad(deviation * torch.randn_like(deviation), (0, CONTEXT))
            kept = torch.rand_like(evidence.usual) > _AS_NEW
            evidence = evidence._replace(origin=evidence.origin * kept, destination=evidence.destination * kept)
        return forward(tensors, dict(self.named_parameters()), evidence._replace(features=features), seen)

    def loss(self, evidence: Evidence, actual: Tensor) -> Tensor:
        log_mean, log_shape = self(evidence)
        shape, odds = log_shape.exp(), log_mean - log_shape
        ways = torch.lgamma(actual + shape) - torch.lgamma(shape) - torch.lgamma(actual + 1)
        return (shape * F.softplus(odds) + actual * F.softplus(-odds) - ways).mean()


class TrainablePulse(Pulse):
    def train_on(self, dataset: Dataset) -> list[Epoch]:
        worker, settings, network = dataset.worker, self.settings, Network(self.problem, self.settings)
        training, validation = self._examples(dataset)

        def loss(rows: np.ndarray) -> Tensor:
            chosen = torch.from_numpy(rows).to(worker.device)
            *evidence, actual = (column.index_select(0, chosen) for column in training)
            return network.loss(Evidence(*evidence), actual)

        @torch.no_grad()
        def forecasts(examples: list[Tensor]) -> tuple[Forecast, np.ndarray, np.ndarray]:
            """With their outcomes and steps ahead."""
            rows = [np.empty((4, 0))]
            for *fields, actual in zip(*(column.split(_AT_ONCE) for column in examples), strict=True):
                log_mean, log_shape = network(evidence := Evidence(*fields))
                rows.append(torch.stack([log_mean.exp(), log_shape.exp(), actual, evidence.ahead]).cpu().numpy())
            mean, shape, outcomes, ahead = np.concatenate(rows, axis=1)
            return Forecast(mean, shape), outcomes, ahead

        def validate() -> dict[str, float]:
            forecast, actual, _ = forecasts(validation)
            score = worker.means({"score": forecast.log_likelihood(actual)})["score"]
            return {"score": score, "validation_log_loss": -score}

        curves, size = [], len(training[0]) if training else 0
        if dataset.is_refit:
            load_into(network, {name: values for name, values in self.weights.items() if name != "scales"})
            refit(network, size, loss, settings, worker, dataset.job.seed)
        else:
            curves = fit(network, size, loss, validate, settings, worker, dataset.job.seed)
        # Without the noise the means are a few percent off, and they carry on the training period's growth. So they are
        # scaled to add up, on some training examples and half as many of validation.
        some = [column[:: size // (2 * VALIDATION_EXAMPLES) + 1] for column in training]
        forecast, actual, ahead = forecasts(
            [torch.cat(both) for both in zip(*filter(None, (some, validation)), strict=True)]
        )
        came, due = worker.total([np.bincount(octave(ahead), trips, OCTAVES) for trips in (actual, forecast.mean)])
        self.weights = weights_of(network) | {"scales": level(came, due, _SCALE_PRIOR_TRIPS).astype(np.float32)}
        return curves

    def _examples(self, dataset: Dataset) -> list[list[Tensor]]:
        """For training and for validation: the fields of Evidence, and then the outcomes."""
        found: list[list[list[np.ndarray]]] = [[], []]
        for history, *periods in dataset.questions(self.settings.examples):
            features = Features(history, self.problem, self.settings.without)
            for rows, asked in zip(found, periods, strict=True):
                for first in range(0, len(asked.series), _AT_ONCE):
                    evidence = features(some := asked[first : first + _AT_ONCE])
                    halved = evidence._replace(features=evidence.features.astype(np.float16, "C"))
                    rows.append([*halved, history.outcomes(some)])
        device = dataset.worker.device
        return [[torch.from_numpy(np.concatenate(x)).to(device) for x in zip(*rows, strict=True)] for rows in found]
