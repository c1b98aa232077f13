"""Where a project's files are stored."""

import hashlib
import json
import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic_core import to_jsonable_python

from ..errors import MobilityError
from . import storage
from .lease import Lease
from .telemetry import without_credentials

MANIFEST = "_manifest.json"
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_FULL_BYTES = 1 << 20
_OWN = ".mobility"  # what gets deleted lies apart, since a workspace may share its folder with the user's files
_SYNTAX = "[]{}*?#%|^\\"  # of globs and URIs, to the engines
# Format 1 kept its scratch files in folders that may also hold the user's own.
_DIGEST = "[0-9a-f]" * 20
_EARLIER_SCRATCH = (
    f"checkpoints/{_DIGEST}",
    f"cache/trials/{_DIGEST}.json",
    "cache/graph-*.npy",
    "cache/trained/tables/predictions",
    "cache/trained/model/texts.json",
)


def machine_cache() -> Path:
    """Java and the jars, shared by all projects on this machine."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mobility"
    return Path(os.environ.get("MOBILITY_CACHE") or default)


def fingerprint(*parts: object) -> str:
    """A short digest of settings and other plain values, equal in every process."""
    text = json.dumps(to_jsonable_python(parts), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft that takes the place of `path` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.getpid()}-{path.name}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(location: Path | str, text: str) -> None:
    """A reader finds all of it or none."""
    if storage.is_remote(location):
        with storage.reaching(location) as (system, path), system.open_output_stream(path) as stream:
            stream.write(text.encode())
    else:
        with replacing(Path(location)) as draft:
            draft.write_text(text, encoding="utf-8")


class Workspace:
    """A folder, or a prefix on S3. Then `root` is a local folder for what has to be local."""

    def __init__(self, location: str) -> None:
        self.location = location.rstrip("/")
        self.is_remote = storage.is_remote(location)
        if self.is_remote and not location.startswith(("s3://", "s3a://")):
            raise MobilityError(
                f"A workspace cannot be on {location.partition('://')[0]}://. Set `workspace` to an s3:// URI, or to a "
                "folder that every node mounts at the same path. The input files can stay where they are."
            )
        if odd := [mark for mark in _SYNTAX if mark in (location if self.is_remote else os.path.realpath(location))]:
            raise MobilityError(
                f"The workspace's path, {without_credentials(location)}, holds {odd[0]!r}, which Spark and Delta "
                f"would misread. Set `workspace` to a path without any of {_SYNTAX}"
            )
        mirror = machine_cache() / "workspaces" / fingerprint(storage.ready(self.location))
        self.root = root = mirror if self.is_remote else Path(location)
        self.tables = f"{self.location}/tables" if self.is_remote else root / "tables"
        self.checkpoints = f"{self.location}/{_OWN}/checkpoints"
        self.results = f"{self.location}/{_OWN}/results"  # per target, of every model and trial on the current tables
        self.cache = root / _OWN / "cache"
        self.scratch = f"{self.location}/{_OWN}/scratch"  # which every node reaches; it lasts as long as the lock
        self.local_scratch = root / _OWN / "scratch"
        self.metrics = root / "metrics.json"
        self.report = root / "report.html"
        self.studies = root / "studies"
        self.erasure = f"{self.location}/erasure.json"  # there while one is not finished
        self.trained_on = f"{self.location}/trained_on"  # by run, digests of the people in its tables
        self.log = root / "run.log"
        self._lock = FileLock(root / ".lock", timeout=0)

    def save(self, path: Path, text: str) -> None:
        """Write a file below `root`, and to the object store if the workspace is there."""
        write_text(path, text)
        if self.is_remote:
            write_text(f"{self.location}/{path.relative_to(self.root)}", text)

    def clear_derived(self) -> None:
        """Remove the files beside the tables that may show people's rows."""
        remote_report = f"{self.location}/{self.report.name}"
        earlier = (path for pattern in _EARLIER_SCRATCH for path in self.root.glob(pattern))
        for location in (self.cache, self.checkpoints, self.results, self.log, self.report, remote_report, *earlier):
            storage.remove(str(location))

    def check_writable(self) -> None:
        folder = next(folder for folder in (self.root, *self.root.parents) if folder.exists())
        if not os.access(folder, os.W_OK):
            raise MobilityError(f"{folder} is read-only, and this command writes there. Use a copy that you can write.")

    def create(self) -> None:
        self.check_writable()
        # Traces are personal data, so a new workspace is closed to the machine's other users.
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.create()
        try:
            self._lock.acquire()
        except Timeout:
            raise MobilityError(
                f"Another run is using {self.root}. Wait for it, or choose another workspace."
            ) from None
        try:
            with self._as_only_writer() if self._lock.lock_counter == 1 else nullcontext():
                yield
        except Exception as error:
            # Each engine reports a full disk in its own way.
            if shutil.disk_usage(self.root).free < _FULL_BYTES and not isinstance(error, MobilityError):
                raise MobilityError(
                    f"The disk that holds {self.root} is full. Free some space and run the same command again."
                ) from error
            raise
        finally:
            self._lock.release()

    @contextmanager
    def _as_only_writer(self) -> Iterator[None]:
        lease = Lease(f"{self.location}/{_OWN}/lease.json", f"{self.tables}/{MANIFEST}", self._lock_scope())
        with lease.held():
            self._clear_scratch()  # of a run that was killed
            self.local_scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                yield
            finally:
                with suppress(MobilityError):
                    if lease.is_ours():
                        self._clear_scratch()

    def _lock_scope(self) -> str:
        """Equal among the processes that the file lock is sure to keep apart: on one kernel, through one mount."""
        kernel, folder = _BOOT_ID.read_text() if _BOOT_ID.exists() else socket.gethostname(), self.root.stat()
        return fingerprint(kernel, folder.st_dev, folder.st_ino if self.is_remote else None)

    def _clear_scratch(self) -> None:
        for location in {self.scratch, str(self.local_scratch)}:
            storage.remove(location)
