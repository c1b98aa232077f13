"""Wall time and peak memory of a command and all its processes."""

import math
import subprocess
import time
from contextlib import suppress

import psutil


class StoppedError(Exception):
    """The command reached a limit, which the message names."""


def end(process: psutil.Process) -> None:
    family = [process, *process.children(recursive=True)]
    for member in family:
        with suppress(psutil.Error):
            member.kill()
    psutil.wait_procs(family)


def measure(*command: object, limit_s: float = math.inf, **options) -> tuple[float, float]:
    """Seconds, and the peak in GB of the summed resident memory. It stops a command before memory runs out."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(list(map(str, command)), **options)
    while True:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
        with suppress(psutil.TimeoutExpired):
            if code := process.wait(0.1):
                raise subprocess.CalledProcessError(code, process.args)
            return time.perf_counter() - started, peak / 1e9
        if (seconds := time.perf_counter() - started) > limit_s or psutil.virtual_memory().percent > 90:
            end(process)
            raise StoppedError(f"stopped after {seconds:.0f} s, at {peak / 1e9:.1f} GB")
