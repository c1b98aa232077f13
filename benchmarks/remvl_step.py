"""Seconds for ten of ReMVL-Net's training steps at the paper's size, beside plain padded PyTorch in fp32.

python benchmarks/remvl_step.py CONFIG [plain] [fp32] [auto]     after `mobility prepare CONFIG`
"""

import os
import sys

import numpy as np
import torch
from parts import timed
from plain_remvl import plain_copy

import mobility
from mobility.learning.job import Worker
from mobility.learning.loop import autocast
from mobility.learning.optimizer import Adam
from mobility.project.training import job_of
from mobility.tasks.next_location.models.remvl import Remvl
from mobility.tasks.next_location.samples import Histories

STEPS = 10


def main(config: str, *ways: str) -> None:
    project = mobility.open(config, "model=remvl", "model.walks=1", "model.walk_length=2")
    job, device = job_of(project.config, project.workspace), Worker().device
    torch.set_num_threads(project.config.ray.threads(os.cpu_count()))
    model = Remvl(Remvl.fit_knowledge(job), job.model)  # short walks, since the vectors' values cost a step nothing
    histories = Histories.of_table(project.tables.read("visits"), job.timezone, model.places)
    ours, samples = model.network.to(device), histories.samples("train")
    first, *batches = np.random.default_rng(0).choice(len(samples), (STEPS + 1, job.model.batch_size))
    for way in ways:
        model.network = plain_copy(ours, model.knowledge).to(device) if way == "plain" else ours
        settings = job.model.model_copy(update={"precision": "fp32" if way == "plain" else way})
        optimizer, (_, loss_of) = Adam(model.network, settings), model.examples(histories, samples)

        def step(rows: np.ndarray, optimizer=optimizer, settings=settings, loss_of=loss_of) -> None:
            with autocast(settings, device):
                loss = loss_of(rows)
            loss.backward()
            optimizer.step()
            loss.item()

        step(first)
        with timed(f"{STEPS} steps"):
            for rows in batches:
                step(rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
