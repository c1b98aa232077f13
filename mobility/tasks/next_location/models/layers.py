"""Layers that several sequence models share."""

import math
from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..windows import Batch

# Below this many padded visits, another pass through the network costs more than the padding it saves.
_SPLIT_SAVES = 256


def by_length(encode: Callable[[Batch], Tensor], batch: Batch) -> Tensor:
    """`encode(batch)`, computed in groups of similar length so that little of the work is padding."""
    length = batch["length"]
    if not length.is_cpu or len(length) == 1:
        return encode(batch)
    longest_first, order = length.sort(descending=True, stable=True)
    starts, sizes = [0], longest_first.tolist()
    for row, size in enumerate(sizes):
        if size * 1.3 <= sizes[starts[-1]] and (sizes[starts[-1]] - size) * (len(sizes) - row) > _SPLIT_SAVES:
            starts.append(row)
    groups = []
    for start, rows in zip(starts, order.tensor_split(starts[1:]), strict=True):
        trimmed = {name: x[rows] if x.ndim == 1 else x[rows, : sizes[start]] for name, x in batch.items()}
        groups.append(encode(trimmed))
    return torch.cat(groups)[order.argsort()]


def last_step(states: Tensor, length: Tensor) -> Tensor:  # [batch, steps, width] -> [batch, width]
    return states.gather(1, (length - 1)[:, None, None].expand(-1, 1, states.shape[2]))[:, 0]


def embedding(known: int, width: int) -> nn.Embedding:
    """With one more row, of zeros, for whatever training did not see."""
    return nn.Embedding(known + 1, width, padding_idx=known)


def positions(steps: int, width: int) -> Tensor:
    """Sinusoidal position vectors, [steps, width]."""
    angle = torch.arange(steps)[:, None] * torch.exp(torch.arange(0, width, 2) * (-math.log(10_000) / width))
    return torch.stack([angle.sin(), angle.cos()], -1).flatten(1)[:, :width]


class Time2vec(nn.Module):
    """One linear term, then sines, of a learned frequency and phase each."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.frequency = nn.Parameter(torch.randn(width) / 2)
        self.phase = nn.Parameter(torch.rand(width) * 2 * math.pi)
        with torch.no_grad():
            self.frequency[0], self.phase[0] = 0.05, 0  # so that a long stay does not drown the rest

    def forward(self, time: Tensor) -> Tensor:  # [...] -> [..., width]
        angle = torch.addcmul(self.phase, time[..., None].float(), self.frequency)
        return torch.cat([angle[..., :1], angle[..., 1:].sin()], -1)


class Dropout(nn.Dropout):
    """The same as torch's, which on a CPU spends longer drawing its mask than the layers take."""

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu or not self.training or self.p in (0, 1):
            return super().forward(x)
        # One 64-bit draw serves four elements.
        draws = torch.empty(x.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        keep = draws[: x.numel()].view(x.shape) >= round(self.p * 2**16) - 2**15
        return x * keep.to(x.dtype).mul_(1 / (1 - self.p))


class LastStepEncoder(nn.Module):
    """torch's post-norm transformer encoder, read at each sequence's last real step.

    Nothing reads the last layer's other steps, so they are not computed.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        feed_forward: int,
        layers: int,
        dropout: float,
        causal: bool = False,
        activation: str = "relu",
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, heads, feed_forward, dropout, activation, batch_first=True)
            for _ in range(layers)
        )
        self.heads, self.causal = heads, causal
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, length: Tensor) -> Tensor:  # [batch, steps, width] -> [batch, width]
        step = torch.arange(x.shape[1], device=x.device)
        padding = (step >= length[:, None])[:, None, None]  # [batch, 1, 1, steps]
        hidden = step > step[:, None] if self.causal else padding
        *earlier, final = cast(list[nn.TransformerEncoderLayer], self.layers)
        for layer in earlier:
            x = self._finish(layer, x, self._attend_all(layer.self_attn, x, hidden))
        last = last_step(x, length)
        return self._finish(final, last, self._attend_last(final.self_attn, last, x, padding[:, 0]))

    def _weights(self, logits: Tensor, hidden: Tensor) -> Tensor:
        return self.dropout(logits.masked_fill(hidden, -math.inf).softmax(-1))

    def _attend_all(self, attention: nn.MultiheadAttention, x: Tensor, hidden: Tensor) -> Tensor:
        projected = F.linear(x, attention.in_proj_weight, attention.in_proj_bias)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in projected.chunk(3, -1))
        weights = self._weights(query @ key.mT / math.sqrt(attention.head_dim), hidden)
        return (weights @ value).transpose(1, 2).flatten(2)

    def _attend_last(self, attention: nn.MultiheadAttention, last: Tensor, x: Tensor, hidden: Tensor) -> Tensor:
        """With one query, the key and value matrices can be applied once a sample and not once a step."""
        to_query, to_key, to_value = attention.in_proj_weight.unflatten(0, (3, self.heads, -1))
        query_bias, _, value_bias = attention.in_proj_bias.unflatten(0, (3, self.heads, -1))
        query = F.linear(last, to_query.flatten(0, 1), query_bias.flatten()).unflatten(-1, (self.heads, -1))
        probe = torch.einsum("bhd,hdw->bhw", query / math.sqrt(attention.head_dim), to_key)
        weights = self._weights(probe @ x.mT, hidden)  # [batch, heads, steps]
        values = torch.einsum("bhw,hdw->bhd", weights @ x, to_value)
        return (values + weights.sum(-1, keepdim=True) * value_bias.to(values.dtype)).flatten(1)

    def _finish(self, layer: nn.TransformerEncoderLayer, x: Tensor, attended: Tensor) -> Tensor:
        x = layer.norm1(x + self.dropout(layer.self_attn.out_proj(attended)))
        inner = self.dropout(layer.activation(layer.linear1(x)))
        return layer.norm2(x + self.dropout(layer.linear2(inner)))
