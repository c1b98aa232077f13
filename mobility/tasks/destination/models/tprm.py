"""The time-aware POI regional model: a recurrent pass over each origin's trips in time order."""

import numpy as np
import torch
from torch import Tensor, nn

from ....learning.job import Epoch
from ..dataset import Dataset, validation_record
from ..regions import Regions, mixtures
from ..samples import History, Trips
from ..settings import TprmSettings
from ..slots import SLOT_NAMES, SLOT_OF_HOUR
from .neural import NeuralForecaster

_POI_SCALE = 5  # of W_poi, beside the free parts of W_reg


class Equation3(torch.autograd.Function):
    """The summed binary cross-entropy of a softmax against the one-hot truth.

    It is nearly all of the model's cost, and its gradient written out takes fewer passes than autograd's.
    """

    @staticmethod
    def forward(context: torch.autograd.function.FunctionCtx, logits: Tensor, truth: Tensor) -> Tensor:
        truth = truth[:, None]
        p = logits.softmax(dim=1)
        others = torch.rsub(p, 1).clamp_min_(1e-7).scatter_(1, truth, 1.0)
        pull = (p / others).scatter_(1, truth, -1.0)  # p times the loss's derivative by p
        context.save_for_backward(pull.addcmul_(p, pull.sum(dim=1, keepdim=True), value=-1))
        return -p.gather(1, truth).clamp_min(1e-30).log().sum() - others.log_().sum()

    @staticmethod
    def backward(context: torch.autograd.function.FunctionCtx, outer: Tensor) -> tuple[Tensor, None]:
        return context.saved_tensors[0] * outer, None  # type: ignore[attr-defined]


class Tprm(NeuralForecaster):
    reads_history = True
    z: Tensor  # [regions + 2, categories]: POI mixtures; none for "other" and for "no trip yet"

    def __init__(self, regions: Regions, settings: TprmSettings) -> None:
        super().__init__(regions, settings)
        size, slots, width = len(regions), len(SLOT_NAMES[settings.slots]), settings.width
        z = np.pad(mixtures(regions.destination_pois), ((0, 2), (0, 0)))
        self.register_buffer("z", torch.tensor(z), persistent=False)
        # W_reg adds these three to the region's own Z · W_poi, so that dimension k is function k in both.
        # Most pairs of a region and a slot have few trips of their own.
        self.of_region = nn.Parameter(torch.zeros(size, 1, width))
        self.of_slot = nn.Parameter(0.1 * torch.randn(1, slots, width))
        self.of_both = nn.Parameter(torch.zeros(size, slots, width))
        self.of_category = nn.Parameter(0.1 * torch.randn(len(regions.categories), width))
        self.of_destination = nn.Parameter(torch.zeros(size + 2, width))
        self.start = nn.Parameter(torch.zeros(width))
        self.entry = nn.Linear(2 * width, width)
        self.recurrence = nn.Linear(width, width, bias=False)
        self.out = nn.Linear(width, size)  # equation 2

    @property
    def w_poi(self) -> Tensor:  # [categories, width]: each category is shared out among the functions
        return _POI_SCALE * self.of_category.softmax(dim=1)

    @property
    def w_reg(self) -> Tensor:  # [regions, slots, width]
        return (self.z[:-2] @ self.w_poi)[:, None] + self.of_region + self.of_slot + self.of_both

    def parameter_groups(self) -> list[dict[str, object]]:
        thin = [self.of_region, self.of_both, self.of_destination]
        rest = [weight for weight in self.parameters() if not any(weight is other for other in thin)]
        return [{"params": thin}, {"params": rest, "weight_decay": 0.0}]

    def forward(self, origin: Tensor, hour: Tensor, previous: Tensor, real: Tensor) -> Tensor:
        """[batch] and three of [batch, steps] -> states [batch, steps, width]. Padding is skipped."""
        slot, origin = self.slot_of_hour[hour], origin[:, None]
        of_pois = self.z @ self.w_poi
        w_reg = of_pois[origin] + self.of_region[origin, 0] + self.of_slot[0, slot] + self.of_both[origin, slot]
        entries = self.entry(torch.cat([w_reg, (of_pois + self.of_destination)[previous]], dim=2))
        states = [self.start.expand(len(origin), -1)]
        for entry, is_real in zip(entries.unbind(1), real[:, :, None].unbind(1), strict=True):
            states.append(torch.where(is_real, torch.tanh(entry + self.recurrence(states[-1])), states[-1]))
        return torch.stack(states[1:], dim=1)

    def logits(self, trips: Trips, history: History) -> Tensor:
        rows = history.earlier(trips, self.settings.steps - 1)
        real = np.column_stack([rows >= 0, np.ones(len(trips), bool)])
        hour, previous = np.zeros((2, *real.shape), np.int64)
        hour[:, :-1][rows >= 0], hour[:, -1] = history.trips.hour[rows[rows >= 0]], trips.hour
        previous[:, :-1][rows >= 0], previous[:, -1] = (
            history.previous[rows[rows >= 0]],
            history.latest_destination(trips),
        )
        return self.out(self(*map(self.tensor, (trips.origin, hour, previous, real)))[:, -1])

    def fit(self, dataset: Dataset) -> list[Epoch]:
        train, sampled, history = dataset.histories()
        trips, steps = train.trips, self.settings.steps
        turn = np.arange(len(trips)) - np.searchsorted(trips.origin, trips.origin)
        firsts = np.flatnonzero(turn % steps == 0)
        ends = np.append(firsts[1:], len(trips))
        is_target = trips.between_regions(len(self.regions))
        targets, sequences = dataset.worker.total([is_target.sum(), len(firsts)])

        def loss_of(chosen: np.ndarray) -> Tensor:
            rows = firsts[chosen, None] + np.arange(steps)
            real = rows < ends[chosen, None]
            rows = np.where(real, rows, 0)
            told = torch.rand(rows.shape).numpy() >= self.settings.forget
            inputs = (
                trips.origin[rows[:, 0]],
                trips.hour[rows],
                np.where(told, train.previous[rows], train.no_trip),
                real,
            )
            scored = real & is_target[rows]
            logits = self.out(self(*map(self.tensor, inputs))[self.tensor(scored)])
            loss = Equation3.apply(logits.float(), self.tensor(trips.destination[rows[scored]]))
            return loss / (len(chosen) * targets / sequences)

        before = {"w_reg": self.w_reg.detach(), "w_poi": self.w_poi.detach().clone()}

        def validate() -> dict[str, float]:
            record = validation_record(
                self.true_log_probabilities(sampled, history).sum(), len(sampled), dataset.worker
            )
            for name, earlier in before.items():  # the paper's Figure 3
                before[name] = getattr(self, name).detach().clone()
                record[f"{name}_change"] = float((before[name] - earlier).norm() / earlier.norm().clamp_min(1e-12))
            return record

        return self.fit_weights(dataset, self.out.bias, len(firsts), loss_of, validate)

    def vectors(self) -> list[np.ndarray]:
        return [vectors.detach().cpu().numpy() for vectors in (self.w_reg.mean(dim=1), self.out.weight)]

    def functions(self, slots: str) -> tuple[np.ndarray, np.ndarray]:
        # A dimension's zero could as well be in the entry layer's bias, so it is taken out.
        w_reg, common = (self.w_reg - self.w_reg.mean(dim=0)).detach(), self.z[:-2].mean(dim=0)
        hourly = (w_reg / w_reg.std().clamp_min(1e-9)).softmax(dim=2)[:, self.slot_of_hour].cpu().numpy()
        # Beyond an even share, and less for a rare category, whose shares are mostly noise.
        w_poi = (self.w_poi - self.w_poi.mean()).detach() * common[:, None].sqrt()
        members = mixtures(np.eye(len(SLOT_NAMES[slots]))[SLOT_OF_HOUR[slots]].T)
        return w_poi.cpu().numpy().T, members @ hourly
