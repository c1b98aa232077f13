"""Ends a local cluster's agents with its driver. After a kill -9 they would try to report it for a minute."""

import subprocess
import sys
from contextlib import suppress

import psutil


def start_reaper() -> "subprocess.Popen[bytes]":
    """It acts when its input closes, which the system sees to if this process dies."""
    raylets = [child for child in psutil.Process().children() if child.name() == "raylet"]
    agents = [str(agent.pid) for raylet in raylets for agent in raylet.children()]
    return subprocess.Popen([sys.executable, "-P", __file__, *agents], stdin=subprocess.PIPE, start_new_session=True)


if __name__ == "__main__":
    watched = [process for process in psutil.process_iter() if str(process.pid) in sys.argv[1:]]
    sys.stdin.read()
    for process in watched:
        with suppress(psutil.Error):  # psutil also refuses an id that has been used again
            process.kill()
