"""What a network needs beyond the methods that NumPy and torch share. `learning.tensors` has the same for torch.

A forward pass takes either module as `xp`, so it is written once, trained with torch and served without.
"""

from typing import Any

import numpy as np

Array = Any  # of NumPy or of torch

concat, tanh, where = np.concatenate, np.tanh, np.where
_ERF = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def float32(x: Array) -> Array:
    return x.astype(np.float32, copy=False)


def linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    out = (x.reshape(-1, x.shape[-1]) @ weight.T).reshape(*x.shape[:-1], len(weight))
    return out if bias is None else np.add(out, bias, out=out)


def take(x: Array, rows: Array) -> Array:
    return x[rows]


def take_in_rows(x: Array, columns: Array) -> Array:
    return np.take_along_axis(x, columns, 1)


def sum_groups(x: Array, group: Array, groups: int) -> Array:
    """Add up rows by their `group`, which is sorted and leaves none out."""
    return np.add.reduceat(x, np.searchsorted(group, np.arange(groups)))


def relu_(x: Array) -> Array:
    return np.maximum(x, 0, out=x)


def silu(x: Array) -> Array:
    return x * (1 + np.tanh(x / 2)) / 2


def gelu(x: Array) -> Array:
    """NumPy has no erf. Abramowitz and Stegun's 7.1.26 is as exact as float32."""
    size = np.abs(x)
    t, tail = 1 / (1 + 0.3275911 * 0.5**0.5 * size), np.zeros_like(x)
    for coefficient in _ERF:
        tail = (tail + coefficient) * t
    return np.maximum(x, 0) - size * tail * np.exp(-x * x / 2) / 2


def log_sigmoid(x: Array) -> Array:
    return -np.logaddexp(0, -x)


def log_sum_exp(x: Array) -> Array:  # [rows, columns] -> [rows, 1]
    most = x.max(1, keepdims=True)
    shifted = x - most
    return most + np.log(np.exp(shifted, out=shifted).sum(1, keepdims=True))


def log_softmax(x: Array) -> Array:
    return x - log_sum_exp(x)
