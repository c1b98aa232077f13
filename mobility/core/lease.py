"""One writer to a workspace, from whichever machine.

The holder rewrites a file every few seconds. Others watch it: if it changes they are refused, and if it stays as it
is they take over. So no two clocks have to agree.
"""

from __future__ import annotations

import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Lock, Thread
from uuid import uuid4

from ..errors import MobilityError
from . import conditional, storage
from .conditional import Stored
from .progress import say
from .telemetry import without_credentials

RENEW_EVERY_S, EXPIRES_AFTER_S = 3.0, 45.0
_held: dict[str, Lease] = {}  # by the manifest's location


class Lease:
    def __init__(self, location: str, manifest: str, lock_scope: str) -> None:
        """The caller holds a file lock, which keeps out all others who have the same `lock_scope`."""
        self._location, self._manifest, self._lock_scope = location, manifest, lock_scope
        self._workspace = without_credentials(location.rsplit("/", 2)[0])
        self._stored: Stored | None = None
        self._committed: Stored | None = None
        self._id, self._renewals, self._renewing = uuid4().hex, 0, Lock()

    @contextmanager
    def held(self) -> Iterator[None]:
        self._take()
        ended = Event()
        renewer = Thread(target=self._keep, args=[ended], daemon=True)
        renewer.start()
        try:
            self._committed = conditional.read(self._manifest)
            _held[self._manifest] = self
            yield
        finally:
            _held.pop(self._manifest, None)
            ended.set()
            renewer.join()
            with suppress(MobilityError, OSError):  # then it expires
                if self.is_ours():
                    storage.remove(self._location)

    def is_ours(self) -> bool:
        return _holder(conditional.read(self._location)).get("id") == self._id

    def renew(self) -> None:
        with self._renewing:
            renewed = self._write_over(self._stored)
            if not renewed and _holder(found := conditional.read(self._location)).get("id") == self._id:
                renewed = self._write_over(found)  # the last renewal arrived, and its answer did not
            if not renewed:
                raise MobilityError(
                    f"Another run has taken over {self._workspace}, after this one was silent for "
                    f"{EXPIRES_AFTER_S:g} s, or its lease was deleted. This one commits nothing more."
                )
            self._stored = renewed

    def commit(self, text: str) -> None:
        self.renew()
        if not (committed := conditional.replace(self._manifest, self._committed, text.encode())):
            raise MobilityError(f"Something else has changed {self._manifest} during this run. Run the command again.")
        self._committed = committed

    def _take(self) -> None:
        found = conditional.read(self._location)
        if found and _holder(found).get("lock_scope") != self._lock_scope:
            found = self._once_given_up(found)
        self._stored = self._write_over(found)
        if not self._stored:
            raise self._refusal(conditional.read(self._location))
        if storage.is_remote(self._location) and self._write_over(None):
            storage.remove(self._location)
            raise MobilityError(
                f"The store of {self._workspace} ignores conditional writes (If-None-Match), so two runs could "
                "spoil each other's tables. Upgrade it, or use a mounted folder."
            )

    def _once_given_up(self, first: Stored) -> Stored | None:
        started, has_said = time.monotonic(), False
        while (waited_s := time.monotonic() - started) < EXPIRES_AFTER_S:
            if waited_s > 2 * RENEW_EVERY_S and not has_said:
                has_said = True
                say(f"The last run on {self._workspace} is silent. Its lease expires within {EXPIRES_AFTER_S:g} s.")
            time.sleep(RENEW_EVERY_S / 6)
            if (now := conditional.read(self._location)) is None:
                return None
            if now != first:
                raise self._refusal(now)
        return first

    def _write_over(self, known: Stored | None) -> Stored | None:
        self._renewals += 1
        holder = {"id": self._id, "host": socket.gethostname(), "process": os.getpid(), "lock_scope": self._lock_scope}
        return conditional.replace(self._location, known, json.dumps({**holder, "renewals": self._renewals}).encode())

    def _keep(self, ended: Event) -> None:
        while not ended.wait(RENEW_EVERY_S):
            with suppress(MobilityError, OSError):  # the next write to the tables finds out
                self.renew()

    def _refusal(self, found: Stored | None) -> MobilityError:
        who = " (process {process} on {host})".format(**holder) if (holder := _holder(found)) else ""
        return MobilityError(f"Another run{who} is using {self._workspace}. Wait for it, or choose another workspace.")


def _holder(lease: Stored | None) -> dict[str, object]:
    with suppress(ValueError):  # a crash may leave an empty file
        return json.loads(lease.content) if lease else {}
    return {}


def lease_of(manifest: str) -> Lease | None:
    """The one that this process holds. Tables in a scratch folder have none."""
    return _held.get(manifest)
