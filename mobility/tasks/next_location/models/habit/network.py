"""A small MLP per candidate, one pooling step across them, and a softmax each for old and new places."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...settings import HabitSettings
from .cases import BLOCK, CONTEXT, EVIDENCE, Cases, most_blocks

# The outcomes that come before the candidates: a place that is not among them, new to the person or not.
UNLISTED_NEW, UNLISTED_OLD = range(2)
UNLISTED = 2
_CORRECTION = 3.0  # the most that the network can add to the log odds of exploring
_NEW, _EXPLORING = list(EVIDENCE).index("new"), list(CONTEXT).index("exploring")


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

    def measure(self, rows: Tensor) -> None:
        spread, mean = torch.std_mean(rows, 0, correction=0)
        self.mean.copy_(mean)
        self.low.copy_(rows.amin(0))
        self.high.copy_(rows.amax(0))
        self.scale.copy_(torch.tensor(self.used) * (spread > 1e-6) / spread.clamp(min=0.25))

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            x = x.clamp(self.low, self.high)  # what lies beyond training is not extrapolated
        # Scaling the weights is far less work than scaling the rows.
        weight = self.weight * self.scale
        return F.linear(x, weight, self.bias - (weight * self.mean).sum(1))


class HabitNet(nn.Module):
    def __init__(self, categories: int, settings: HabitSettings) -> None:
        super().__init__()
        width, self.most_blocks = settings.width, most_blocks(settings)
        self.evidence = Standardised(EVIDENCE, width, settings.without)
        self.context = Standardised(CONTEXT, width, settings.without)
        self.here = Standardised(EVIDENCE, width, settings.without)
        self.category = nn.Embedding(categories + 1, 16, padding_idx=categories)
        nn.init.normal_(self.category.weight[:categories], std=0.1)
        self.here_category = nn.Linear(16, width, bias=False)
        self.wanted = nn.Linear(width, 16)
        self.first = nn.Linear(width, width)
        self.pooled = nn.Sequential(nn.Linear(2 * width, width), nn.SiLU())
        self.second = nn.Linear(width, width)
        self.hidden = nn.Linear(width, width, bias=False)
        self.score = nn.Linear(width, width)
        self.unlisted = nn.Linear(width, UNLISTED)
        self.explore = nn.Linear(width, 1)

    def measure(self, cases: Cases) -> None:
        """Fit the inputs' scales to some training cases."""
        self.evidence.measure(cases.evidence.flatten(0, 1))
        self.here.measure(cases.evidence[cases.blocks.cumsum(0) - cases.blocks, 0])
        self.context.measure(cases.context)

    def forward(self, cases: Cases) -> Tensor:
        """Log probabilities, [samples, UNLISTED + candidates]; padding has -inf."""
        blocks = cases.blocks
        first, sample = blocks.cumsum(0) - blocks, torch.repeat_interleave(blocks, output_size=len(cases.evidence))
        block = torch.arange(len(sample), device=sample.device) - first[sample]
        real = block[:, None] * BLOCK + torch.arange(BLOCK, device=sample.device) < cases.count[sample, None]

        context = self.context(cases.context) + self.here(cases.evidence[first, 0])
        context = F.silu(context + self.here_category(self.category(cases.category[first, 0])))
        x = self.evidence(cases.evidence).add_(self.first(context).index_select(0, sample)[:, None]).relu_()
        sums = (real.to(x.dtype)[:, None] @ x)[:, 0].float()  # [blocks, width]
        mean = sums.new_zeros(context.shape).index_add_(0, sample, sums) / cases.count[:, None]
        summary = self.pooled(torch.cat([context, mean], -1))
        x = self.hidden(x).add_(self.second(summary).index_select(0, sample)[:, None]).relu_()
        scores = (x @ self.score(summary).index_select(0, sample)[..., None])[..., 0].float() / 4
        by_category = (self.wanted(summary) @ self.category.weight.T).float().flatten()
        wanted = sample[:, None] * self.category.num_embeddings + cases.category
        scores = scores + by_category.index_select(0, wanted.flatten()).view_as(scores)

        def per_sample(values: Tensor, padding: float) -> Tensor:
            if len(values) < len(blocks) * self.most_blocks:
                dense = values.new_full((len(blocks), self.most_blocks, BLOCK), padding)
                values = dense.index_put_((sample, block), values)
            return values.reshape(len(blocks), -1)

        scores = torch.cat(
            [self.unlisted(summary).float(), per_sample(scores.masked_fill(~real, -torch.inf), -torch.inf)], 1
        )
        is_new = F.pad(per_sample(cases.evidence[..., _NEW] > 0, False), (UNLISTED, 0))
        is_new[:, UNLISTED_NEW].fill_(True)
        # Whether to explore is a bounded correction to the person's own odds, so it is sane for anyone.
        odds = _CORRECTION * torch.tanh(self.explore(summary).float() / _CORRECTION)
        odds = odds + cases.context[:, _EXPLORING, None]
        new = F.logsigmoid(odds) - scores.masked_fill(~is_new, -torch.inf).logsumexp(1, keepdim=True)
        old = F.logsigmoid(-odds) - scores.masked_fill(is_new, -torch.inf).logsumexp(1, keepdim=True)
        return scores + torch.where(is_new, new, old)
