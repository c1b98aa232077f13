"""Sail, a Spark Connect server with no Java, in a child process that no other user of the machine can reach."""

from __future__ import annotations

import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, ClassVar

from ...core.workspace import Workspace, fingerprint
from ...errors import MobilityError
from .settings import SparkSettings

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

CONNECT_MODE = "SPARK_CONNECT_MODE_ENABLED"  # how pyspark's functions know which kind of column to make
_FIRST_PERSON, _NOBODY = (500 if sys.platform == "darwin" else 1000), 65534


class SharedMachineError(MobilityError):
    """Sail would have to listen where another person could reach it."""


def is_connect(spark: SparkSession) -> bool:
    return "connect" in type(spark).__module__


class Server:
    running: ClassVar[Server | None] = None

    def __init__(self, process: subprocess.Popen[bytes], address: Path, cleanup: ExitStack) -> None:
        self.process, self.address, self._cleanup = process, address, cleanup

    def plain_path(self, path: str) -> str:
        """The same place through a link, since Sail would write a Delta table in `my runs` to `my%20runs`."""
        folder = Path(path).parent
        folder.mkdir(parents=True, exist_ok=True)
        if not (link := self.address.with_name(fingerprint(str(folder)))).is_symlink():
            link.symlink_to(folder)
        return str(link / Path(path).name)

    @cached_property
    def session(self) -> SparkSession:
        import grpc
        from pyspark.sql.connect.client import ChannelBuilder
        from pyspark.sql.connect.session import SparkSession

        target = f"unix:{self.address}"

        class UnixChannel(ChannelBuilder):
            host = "localhost"

            def toChannel(self) -> grpc.Channel:
                limits = [(f"grpc.max_{way}_message_length", -1) for way in ("send", "receive")]
                # Sail refuses a path as the authority, and its errors, with their tracebacks, come as metadata.
                options = [*limits, ("grpc.default_authority", self.host), ("grpc.max_metadata_size", 1 << 24)]
                return grpc.insecure_channel(target, options)

        if CONNECT_MODE not in os.environ:
            os.environ[CONNECT_MODE] = "1"
            self._cleanup.callback(os.environ.pop, CONNECT_MODE, None)
        builder: Any = SparkSession.builder
        session = builder.channelBuilder(UnixChannel()).create()
        # A local server that does not answer is gone, so there is nothing to wait for or attach to again.
        session.client.set_retry_policies([])
        session.client.disable_reattachable_execute()
        self._cleanup.callback(session.stop)
        self._cleanup.callback(self.process.kill)  # first, or stopping would wait for a query that Ctrl-C left
        return session


@contextmanager
def sail_server(
    settings: SparkSettings, workspace: Workspace, needs_network: bool = False, modules: Sequence[str] = ()
) -> Iterator[Server]:
    """Returns at once, while the server gets ready. Within another such block, it gives that one's server."""
    if Server.running:
        yield Server.running
        return
    if not find_spec("pysail"):
        raise MobilityError("This install has no embedded engine. Use spark-submit, or install the whole package.")
    with ExitStack() as cleanup:
        address = Path(cleanup.enter_context(TemporaryDirectory()), "sail")  # only its owner may enter the folder
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(address))
            listener.listen()
            may_isolate = sys.platform == "linux" and not needs_network
            process = _start(listener, "isolated", modules, settings, workspace) if may_isolate else None
            if process is None:
                _check_alone("it needs the network for remote files" if needs_network else "this system allows none")
                process = _start(listener, "loopback", modules, settings, workspace)
        if process is None:
            raise MobilityError(f"The embedded engine did not start; see {workspace.log}. Or set spark.engine: jvm.")
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        Server.running = Server(process, address, cleanup)
        try:
            yield Server.running
        except Exception as error:
            if "UNAVAILABLE" in str(error):
                with suppress(subprocess.TimeoutExpired):
                    process.wait(5)  # its socket closes a moment before it has ended
            if process.poll() is not None:
                raise MobilityError(
                    f"The embedded engine ended with status {process.returncode}, perhaps for lack of memory; "
                    f"see {workspace.log}. Lower spark.memory, or set spark.engine: jvm."
                ) from error
            if "Resources exhausted" in str(error):
                raise MobilityError(f"This needs more than spark.memory, {settings.memory}. Raise it.") from error
            raise
        finally:
            Server.running = None


def _start(
    listener: socket.socket, network: str, modules: Sequence[str], settings: SparkSettings, workspace: Workspace
) -> subprocess.Popen[bytes] | None:
    defaults = {
        "SAIL_RUNTIME__MEMORY_POOL__TYPE": "fair",
        "SAIL_RUNTIME__MEMORY_POOL__FAIR__MAX_SIZE": str(settings.memory_bytes * 3 // 4),  # the rest is for tasks
        "SAIL_RUNTIME__TEMPORARY_FILES__PATHS": json.dumps([str(workspace.local_scratch)], ensure_ascii=False),
        "SAIL_SPARK__SESSION_TIMEOUT_SECS": str(10**8),
        "SAIL_PARQUET__COMPRESSION": "snappy",
        "OMP_NUM_THREADS": "1",  # there is a task on every core already
        "RUST_LOG": "warn",
        # Otherwise glibc gives each batch's memory back to the system, and faults it in again for the next.
        "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
        "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    }
    environment = {
        **defaults,
        **os.environ,
        "PYTHONPATH": os.pathsep.join(str(Path(folder).absolute()) for folder in sys.path if folder),
    }
    command = [sys.executable, "-P", "-m", f"{__package__}.sail_server", str(listener.fileno()), network, *modules]
    with workspace.log.open("ab") as log:
        process = subprocess.Popen(
            command,
            env=environment,
            cwd=workspace.local_scratch,  # as an executor has, a folder that is cleared afterwards
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            pass_fds=[listener.fileno()],
            process_group=0,  # Ctrl-C is for the parent, which then ends it
        )
    if process.stdout and process.stdout.readline():
        return process
    process.communicate()
    return None


def _check_alone(why_no_namespace: str) -> None:
    import psutil

    owners = {uids.real for process in psutil.process_iter(["uids"]) if (uids := process.info["uids"])}
    others = {owner for owner in owners if _FIRST_PERSON <= owner < 2**31} - {os.getuid(), _NOBODY}
    # Where others' processes are hidden, as the system's first then is, there is no telling.
    if others or 1 not in psutil.pids():
        raise SharedMachineError(
            f"The embedded engine cannot have a network namespace of its own, since {why_no_namespace}, "
            "and other people use this machine, who could then reach it."
        )
