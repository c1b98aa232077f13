import numpy as np
import pytest
import torch

from mobility.learning import tensors
from mobility.serving import arrays

X = np.linspace(-90, 90, 6000, dtype=np.float32).reshape(6, -1)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *((name, ()) for name in ("silu", "gelu", "log_sigmoid", "log_sum_exp", "relu_")),
        ("linear", (X[:2] / 1e4, X[0, :2])),
        ("take_in_rows", (np.arange(12, dtype=np.int32).reshape(6, 2),)),
        ("sum_groups", (np.array([0, 0, 0, 1, 2, 2]), 3)),
    ],
)
def test_numpy_computes_what_torch_does(name, arguments):
    theirs = getattr(tensors, name)(*(torch.tensor(x) if isinstance(x, np.ndarray) else x for x in (X, *arguments)))
    np.testing.assert_allclose(getattr(arrays, name)(X.copy(), *arguments), theirs, rtol=1e-5, atol=1e-6)
