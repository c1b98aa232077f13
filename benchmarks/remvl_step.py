"""Samples a second of ReMVL-Net's training step at the paper's size, beside plain padded PyTorch.

python benchmarks/remvl_step.py CONFIG [key=value ...]     after `mobility prepare CONFIG`
"""

import sys
import time

import numpy as np
import torch
from plain_remvl import plain_copy

import mobility
from mobility.learning.job import Job, Worker
from mobility.learning.loop import autocast, has_bf16, make_optimizer
from mobility.next_location.histories import Histories
from mobility.next_location.models.remvl import Remvl
from mobility.next_location.windows import Windows

STEPS = 5


def main(config: str, *overrides: str) -> None:
    project = mobility.open(config, "model=remvl", *overrides)
    settings, timezone, device = project.config.model, project.config.timezone, Worker().device
    model = Remvl(Remvl.learn(Job(project.tables, settings, timezone, 0, project.workspace.cache)), settings)
    tuned, plain = model.network.to(device), plain_copy(model.network, model.knowledge).to(device)
    histories = Histories.of_table(project.tables.read("visits"), timezone, model.places)
    windows, samples = Windows(model, histories), histories.samples("train")
    random = np.random.default_rng(0)
    batches = [samples[random.choice(len(samples), settings.batch_size)] for _ in range(STEPS + 1)]
    lengths = [windows.batch(batch)["length"].float() for batch in batches]
    print(f"{device}, {torch.get_num_threads()} thread(s), batch {settings.batch_size}; ", end="")
    print(
        f"windows of {np.mean([x.mean().item() for x in lengths]):.1f} visits, "
        f"padded to {np.mean([x.max().item() for x in lengths]):.0f}"
    )

    def samples_per_s(network: torch.nn.Module, precision: str) -> float:
        optimizer, ends = make_optimizer(network, settings), []
        for batch in batches:
            optimizer.zero_grad()
            with autocast(settings.model_copy(update={"precision": precision}), device):
                loss = network.loss(windows.batch(batch), windows.target(batch))
            loss.backward()
            optimizer.step()
            loss.item()
            ends.append(time.perf_counter())
        return STEPS * settings.batch_size / (ends[-1] - ends[0])  # the first step only warms up

    base = samples_per_s(plain, "fp32")
    print(f"plain fp32: {base:,.0f} samples/s")
    for precision in ["fp32", "bf16"][: 1 + has_bf16(device)]:
        rate = samples_per_s(tuned, precision)
        print(f"tuned {precision}: {rate:,.0f} samples/s, {rate / base:.1f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
