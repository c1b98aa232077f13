"""Wall time and peak memory of a command and all its processes."""

import subprocess
import time
from contextlib import suppress

import psutil


def measure(*command: object, **options) -> tuple[float, float]:
    """Seconds, and the peak in GB of the summed resident memory."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(list(map(str, command)), **options)
    while True:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
        with suppress(psutil.TimeoutExpired):
            if code := process.wait(0.25):
                raise subprocess.CalledProcessError(code, process.args)
            return time.perf_counter() - started, peak / 1e9
