"""Steps replayed as CUDA graphs against the same steps run one kernel at a time."""

import shutil

import numpy as np
import pytest
import torch
from torch import nn

from mobility.learning.job import Worker
from mobility.learning.loop import fit
from mobility.learning.replay import StagedLoss, padded
from mobility.learning.settings import ModelSettings

GPU = torch.device("cuda")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def train(replayed, **options):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1))
    x = np.linspace(-1, 1, 203, dtype=np.float32)[:, None]  # batches of two sizes
    staged = StagedLoss(lambda rows: [x[rows]], lambda x: (network(x) - x.sin()).square().mean(), GPU)
    settings = ModelSettings(
        name="sine", epochs=6, precision="fp32", schedule="one-cycle", clip_norm=0.5, cuda_graphs=replayed
    )

    def validate():
        return {"score": -staged(np.arange(len(x))).item()}

    curves = fit(network, len(x), staged, validate, settings, Worker(device=GPU, **options), seed=0)
    return [*network.parameters(), torch.tensor([epoch["loss"] for epoch in curves])]


@needs_gpu
def test_replayed_steps_learn_what_eager_ones_do():
    torch.testing.assert_close(train(replayed=True), train(replayed=False))


@needs_gpu
def test_replayed_steps_resume_from_a_checkpoint(tmp_path):
    kept = []

    def keep(folder):
        kept.append(shutil.copytree(folder, tmp_path / str(len(kept))))

    unbroken = train(True, keep_checkpoint=keep, checkpoint_every_s=0)
    torch.testing.assert_close(train(True, resume_from=kept[2]), unbroken)


def test_padding_leaves_few_shapes_and_adds_at_most_a_quarter():
    sizes = range(1, 5000)
    assert all(size <= padded(size, True) <= 1.25 * size for size in sizes)
    assert {padded(size, True) for size in range(1025, 2049)} == {1280, 1536, 1792, 2048}
    assert [padded(size, False) for size in sizes] == list(sizes)
