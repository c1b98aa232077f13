"""`serving.arrays`, for torch."""

import torch
from torch import Tensor
from torch.nn import functional as F

concat, tanh, where, relu_, float32 = torch.cat, torch.tanh, torch.where, torch.relu_, Tensor.float
linear, silu, gelu, log_sigmoid = F.linear, F.silu, F.gelu, F.logsigmoid


def take(x: Tensor, rows: Tensor) -> Tensor:
    return x.index_select(0, rows)  # whose gradient is far quicker than that of x[rows]


def take_in_rows(x: Tensor, columns: Tensor) -> Tensor:
    return x.gather(1, columns.long())


def sum_groups(x: Tensor, group: Tensor, groups: int) -> Tensor:
    return x.new_zeros(groups, x.shape[1]).index_add_(0, group, x)


def log_sum_exp(x: Tensor) -> Tensor:
    return x.logsumexp(1, keepdim=True)
