import numpy as np
import pytest
import torch
from plain_remvl import plain_copy

from mobility.learning.job import Job
from mobility.tasks.next_location.models.layers import Dropout
from mobility.tasks.next_location.models.remvl import Remvl
from mobility.tasks.next_location.samples import Histories
from mobility.tasks.next_location.settings import RemvlSettings
from mobility.tasks.next_location.windows import Windows

SMALL = {"name": "remvl", "width": 32, "feed_forward": 32, "window": "7d"}
NO_DROPOUT = {"fusion_dropout": 0, "residual_dropout": 0, "encoder_dropout": 0}
FIELDS = {
    "week": "weekday",
    "day": "hour",
    "hour": "quarter",
    "duration": "duration_h",
    "activity": "activity",
    "user": "user",
}


@pytest.fixture(scope="module")
def build(prepared, tmp_path_factory):
    timezone = prepared.config.timezone
    knowledge = Remvl.fit_knowledge(
        Job(prepared.tables, RemvlSettings(**SMALL), timezone, 0, tmp_path_factory.mktemp("cache"))
    )

    def model_and_batch(**settings):
        torch.manual_seed(0)
        model = Remvl(knowledge, RemvlSettings(**SMALL, **NO_DROPOUT, **settings))
        histories = Histories.of_table(prepared.tables.read("visits"), timezone, model.places)
        windows, samples = Windows(model, histories), histories.samples("train")[:400]
        return model, windows.batch(samples), windows.visits(samples.current + 1)

    return model_and_batch


@pytest.mark.parametrize("layers", [1, 2, 3])
def test_the_tuned_step_gives_the_plain_loss_and_gradients(build, layers):
    model, batch, target = build(layers=layers)
    for weight in model.network.parameters():
        weight.data += torch.randn_like(weight) / 20  # biases start at zero, which would hide a misplaced one
    tuned, plain = model.network, plain_copy(model.network, model.knowledge)
    losses = [network.loss(batch, target) for network in (tuned, plain)]
    torch.testing.assert_close(*losses)
    sum(losses).backward()
    for ours, theirs in zip(tuned.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-5, rtol=1e-3)


def test_the_default_network_is_the_papers():
    paper = {
        "batch_size": 1024,
        "width": 256,
        "layers": 2,
        "heads": 4,
    }
    paper |= {
        "feed_forward": 256,
        "fusion_dropout": 0.3,
        "residual_dropout": 0.2,
        "p": 0.2,
        "q": 0.2,
        "window": "2d",
    }
    assert paper.items() <= RemvlSettings(name="remvl").model_dump().items()


@pytest.mark.parametrize("name", FIELDS)
def test_an_input_matters_until_it_is_ablated(build, name):
    def matters(**settings):
        model, batch, _ = build(**settings)
        return not torch.equal(model.network(batch), model.network({**batch, FIELDS[name]: batch[FIELDS[name]] * 0}))

    assert matters()
    assert not matters(without_inputs=[name])


@pytest.mark.parametrize(("head", "field"), [("time", "hour"), ("activity", "activity")])
def test_a_head_adds_to_the_loss_until_it_is_ablated(build, head, field):
    def matters(**settings):
        model, batch, target = build(**settings)
        return model.network.loss(batch, target) != model.network.loss(batch, {**target, field: target[field] * 0})

    assert matters()
    assert not matters(without_heads=[head])


@pytest.mark.parametrize(
    ("setting", "gone"),
    [
        ({"encoder": "lstm"}, "self_attn"),
        ({"gated_residual": False}, "residual"),
        ({"time2vec": False}, "frequency"),
        ({"without_heads": ["community"]}, "heads.community"),
        ({"without_inputs": ["community"]}, "fuse.community"),
    ],
)
def test_an_ablated_part_is_gone_and_the_rest_still_learns(build, setting, gone):
    model, batch, target = build(**setting)
    assert any(gone in name for name in build()[0].network.state_dict())
    assert not any(gone in name for name in model.network.state_dict())
    model.network.loss(batch, target).backward()
    assert all(weight.grad is not None for weight in model.network.parameters() if weight.requires_grad)


def test_node2vec_vectors_are_frozen_and_their_ablation_is_trained(build):
    model, _, _ = build()
    assert not model.network.place.weight.requires_grad
    np.testing.assert_array_equal(model.network.place.weight[:-1], model.knowledge["place_vectors"])
    assert build(node2vec=False)[0].network.place.weight.requires_grad


def test_the_fast_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.3)(torch.ones(1001, 333))
    assert float((dropped == 0).float().mean()) == pytest.approx(0.3, abs=0.004)
    assert float(dropped.mean()) == pytest.approx(1, abs=0.006)
