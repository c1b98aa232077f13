"""Whether the CPU and a GPU agree, and training samples a second, for remvl, habit and flow.

python benchmarks/gpu.py NEXT_LOCATION_CONFIG DESTINATION_CONFIG     after `mobility prepare` of both

It needs no JVM, Ray or MLflow. Without a GPU it gives the CPU's rows alone.
"""

import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from plain_remvl import PlainRemvlNet

import mobility
from mobility.learning import loop
from mobility.learning.job import Job, Worker
from mobility.tasks import PREPARED, load_predictor, training_of

EPOCHS = 3


def compiling(network, settings, make_optimizer=loop.make_optimizer):
    """Batches differ in shape and are cut in Python, so each part is compiled and not the whole step."""
    for part in network.children():
        part.compile(dynamic=True)
    return make_optimizer(network, settings)


def report(config: str, name: str) -> None:
    project = mobility.open(config, f"model={name}", f"model.epochs={EPOCHS}")
    task, training = project.config.task, training_of(project.config.task)
    job = Job(
        project.tables.pinned(*PREPARED[task]),
        project.config.model,
        project.config.timezone,
        0,
        project.workspace.cache,
    )
    plan, device = training.plan(job), Worker().device
    plain = patch("mobility.next_location.models.remvl.RemvlNet", PlainRemvlNet) if name == "remvl" else nullcontext()
    ways = {"plain eager fp32": ("fp32", plain), "default": (job.model.precision, nullcontext())}
    if device.type == "cuda":
        ways["bf16, compiled"] = "bf16", patch.object(loop, "make_optimizer", compiling)
    base = None
    for way, (precision, change) in ways.items():
        with change, TemporaryDirectory() as out:
            tuned = replace(job, model=job.model.model_copy(update={"precision": precision}))
            result = training.train(tuned, plan, Worker(device=device), Path(out))
            # The stored model always runs on the CPU, so this scores the same weights on the other device.
            sums = list(map(load_predictor(Path(out, "model")).score_validation, training.validation_rows(job.tables)))
        scores, rate = result.metrics["validation"][name], result.curves[-1]["samples_per_s"]
        on_device = scores["mrr"] if "mrr" in scores else -scores["log_loss"]
        on_cpu, base = sum(total for total, _ in sums) / sum(count for _, count in sums), base or rate
        print(
            f"{name}, {way}: {rate:,.0f} samples/s ({rate / base:.1f}x); "
            f"validation {on_device:.5f} on {device.type}, {on_cpu:.5f} served"
        )
        if abs(on_device - on_cpu) > 1e-3:
            sys.exit("The two devices disagree.")


if __name__ == "__main__":
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else "No GPU: these are CPU figures.")
    for config, name in ((sys.argv[1], "remvl"), (sys.argv[1], "habit"), (sys.argv[2], "flow")):
        report(config, name)
