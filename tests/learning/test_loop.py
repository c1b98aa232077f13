import shutil

import pytest
import torch
from torch import nn

from mobility import MobilityError
from mobility.learning.job import Worker
from mobility.learning.loop import batch_size, fit
from mobility.learning.settings import ModelSettings

X = torch.linspace(-1, 1, 200)[:, None]


def train(worker, scores=None, target=3 * X, **settings):
    torch.manual_seed(0)
    network, seen = nn.Sequential(nn.Linear(1, 8), nn.Dropout(0.2), nn.Linear(8, 1)), []

    def validate():
        seen.append(network(X))
        return {"score": scores[len(seen) - 1] if scores else -float((seen[-1] - target).square().mean())}

    def loss_of(rows):
        return (network(X[rows]) - target[rows]).square().mean()

    options = ModelSettings(**{"name": "line", "epochs": 6, "precision": "fp32", **settings})
    curves = fit(network, len(X), loss_of, validate, options, worker, seed=0)
    return network(X), curves, seen


def cpu(**options):
    return Worker(device=torch.device("cpu"), **options)


def test_training_stops_early_and_keeps_the_best_epoch():
    output, curves, seen = train(cpu(), scores=[1, 3, 2, 3, 9, 9], patience=2)
    assert len(curves) == 4
    assert torch.equal(output, seen[1])


def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path):
    kept = []

    def keep(folder):
        kept.append(shutil.copytree(folder, tmp_path / str(len(kept))))

    unbroken, _, _ = train(cpu(keep_checkpoint=keep, checkpoint_every_s=0), schedule="one-cycle")
    resumed, curves, seen = train(cpu(resume_from=kept[2]), schedule="one-cycle")
    assert (len(curves), len(seen)) == (6, 3)
    assert torch.equal(resumed, unbroken)


def test_a_capped_epoch_draws_other_examples_each_time():
    network, drawn = nn.Linear(1, 1), []

    def loss_of(rows):
        drawn.extend(rows.tolist())
        return network(X[rows]).mean()

    settings = ModelSettings(name="capped", epochs=2, epoch_examples=50, precision="fp32")
    fit(network, len(X), loss_of, lambda: {"score": 0}, settings, cpu(), seed=0)
    assert (len(drawn), len(set(drawn[:50]))) == (100, 50)
    assert len(set(drawn)) > 75


def test_a_loss_that_is_not_a_number_stops_the_run():
    with pytest.raises(MobilityError, match="not a number"):
        train(cpu(), target=X * torch.nan)


@pytest.mark.parametrize(("examples", "size"), [(10, 32), (10_000, 128), (120_000, 1024)])
def test_the_batch_shrinks_for_small_data(examples, size):
    assert batch_size(ModelSettings(name="any"), examples) == size
