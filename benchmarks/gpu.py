"""Training samples a second beside plain eager PyTorch, and whether the CPU and a GPU agree.

python benchmarks/gpu.py CONFIG:MODEL ...     after `mobility prepare` of each config

It needs no JVM, Ray or MLflow. Without a GPU it gives the CPU's figures.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from plain_remvl import PlainRemvlNet

import mobility
from mobility.learning.job import Worker
from mobility.project.training import job_of
from mobility.tasks import load_predictor

EPOCHS = 4  # the first warms up


@contextmanager
def plainly() -> Iterator[None]:
    """torch's default optimizer, and remvl as the paper writes it."""

    class Optimizer:
        def __init__(self, network, settings):
            kind = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
            self.inner = kind(network.parameters(), settings.learning_rate, weight_decay=settings.weight_decay)

        def step(self, rate_factor):
            self.inner.param_groups[0]["lr"] = self.inner.defaults["lr"] * rate_factor
            self.inner.step()
            self.inner.zero_grad()

    with (
        patch("mobility.learning.loop.Adam", Optimizer),
        patch("mobility.tasks.next_location.models.remvl.RemvlNet", PlainRemvlNet),
    ):
        yield


def compare(config: str, name: str) -> None:
    project = mobility.open(config, f"model={name}", f"model.epochs={EPOCHS}")
    training, job, worker = project.task.training, job_of(project.config, project.workspace), Worker()
    plan, plain_rate = training.plan(job), None
    ways = {"plain": {"precision": "fp32", "cuda_graphs": False}, "ours": {"cuda_graphs": False}}
    if worker.device.type == "cuda":
        ways["ours, with CUDA graphs"] = {"cuda_graphs": True}
    for way, changes in ways.items():
        with TemporaryDirectory() as out:
            with plainly() if way == "plain" else nullcontext():
                started, model = time.perf_counter(), job.model.model_copy(update=changes)
                result = training.train(replace(job, model=model), plan, worker, Path(out))
                seconds = time.perf_counter() - started
            # The stored model always runs on the CPU, so this scores the same weights on the other device.
            sums = list(map(load_predictor(Path(out, "model")).score_validation, training.validation_rows(job.tables)))
        scores, rate = result.metrics["validation"][name], median(e["samples_per_s"] for e in result.curves[1:])
        if "rmse" in scores:  # its backtest is on the CPU already, so what the device did shows in the curves
            plain_rate = plain_rate or rate
            score = result.curves[-1]["score"]
            print(
                f"{project.config.name}, {name}, {way}: {rate:,.0f} samples/s ({rate / plain_rate:.1f}x), "
                f"{seconds:.1f} s in all; validation {score:.5f} on {worker.device.type}",
                flush=True,
            )
            continue
        on_device = scores["mrr"] if "mrr" in scores else -scores["log_loss"]
        on_cpu, plain_rate = sum(total for total, _ in sums) / sum(count for _, count in sums), plain_rate or rate
        print(
            f"{project.config.name}, {name}, {way}: {rate:,.0f} samples/s ({rate / plain_rate:.1f}x), "
            f"{seconds:.1f} s in all; loss {result.curves[-1]['loss']:.4f}; "
            f"validation {on_device:.5f} on {worker.device.type}, {on_cpu:.5f} served",
            flush=True,
        )
        if abs(on_device - on_cpu) > 1e-3:
            sys.exit("The two devices disagree.")


if __name__ == "__main__":
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "No GPU: these are CPU figures"
    print(f"{device}; torch {torch.__version__}")
    for case in sys.argv[1:]:
        compare(*case.rsplit(":", 1))
