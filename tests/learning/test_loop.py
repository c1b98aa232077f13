import copy
import shutil

import pytest
import torch
from torch import nn

from mobility import MobilityError
from mobility.learning.job import Worker
from mobility.learning.loop import batch_size, fit
from mobility.learning.optimizer import Adam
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


def test_a_validation_score_that_is_not_a_number_stops_the_run():
    with pytest.raises(MobilityError, match="scores that are not numbers"):
        train(cpu(), scores=[float("nan")])


@pytest.mark.parametrize("name", ["Adam", "AdamW"])
def test_the_optimizer_takes_the_steps_of_torchs_own(name):
    ours = nn.Linear(1, 2)
    theirs, settings = copy.deepcopy(ours), ModelSettings(name="any", optimizer=name.lower(), weight_decay=0.3)
    optimizer, reference = Adam(ours, settings), getattr(torch.optim, name)(theirs.parameters(), 0.1, weight_decay=0.3)
    for _ in range(5):
        (ours(X).square().sum() + theirs(X).square().sum()).backward()
        optimizer.step(100)
        reference.step()
        reference.zero_grad()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_cuda_graphs_learn_what_eager_steps_do():
    def learned(cuda_graphs):
        torch.manual_seed(0)
        network, x = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1)), X.cuda()
        settings = ModelSettings(name="sine", epochs=3, precision="fp32", cuda_graphs=cuda_graphs)

        def loss_of(rows):
            return (network(x[rows]) - x[rows].sin()).square().mean()

        fit(network, len(x), loss_of, lambda: {"score": -loss_of(slice(None)).item()}, settings, Worker(), seed=0)
        return network.state_dict()

    torch.testing.assert_close(learned(True), learned(False), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("examples", "size"), [(10, 32), (10_000, 128), (120_000, 1024)])
def test_the_batch_shrinks_for_small_data(examples, size):
    assert batch_size(ModelSettings(name="any"), examples) == size
