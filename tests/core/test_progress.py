import os
import pty
import subprocess
import sys
from contextlib import suppress
from itertools import count

from mobility.core.progress import step

AT_A_TERMINAL = """
import time
from mobility.core.progress import step

with step("Reading [x]") as update:
    for done in (1, 2):
        time.sleep(0.05)
        update(done=done, total=4)
"""


def test_a_log_gets_each_detail_and_an_estimate_now_and_then(capsys, monkeypatch):
    monkeypatch.setattr("time.monotonic", count().__next__)  # a second for each update
    with step("Reading") as update:
        for done in range(1, 26):
            update(done=done, total=25)
        update("the last file")
    monkeypatch.undo()
    lines = capsys.readouterr().err.splitlines()
    assert lines[:-1] == ["Reading ...", "  40%, about 0:00:15 left", "  80%, about 0:00:05 left", "  the last file"]


def test_a_terminal_gets_a_bar_with_an_estimate():
    screen, terminal = pty.openpty()
    subprocess.run([sys.executable, "-c", AT_A_TERMINAL], stderr=terminal, env={"TERM": "xterm"}, check=True)
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while part := os.read(screen, 4096):
            shown += part
    for expected in ("Reading [x]", "━", "50%", "0:00:01"):
        assert expected in shown.decode()
