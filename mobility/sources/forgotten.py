"""The people whom a workspace must leave out. Only salted digests of their ids are written."""

import csv
import hashlib
import json
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from filelock import FileLock

from ..core import storage
from ..core.schemas import ids_in
from ..core.telemetry import without_credentials
from ..core.workspace import Workspace, write_text
from ..errors import MobilityError
from .rows import REASON
from .values import keep_where

FORGOTTEN = "forgotten"
_FILE = "forgotten.json"
_DIGEST = "sha256:"  # in a shared list, the start of a line that goes on SALT:DIGEST


@dataclass(frozen=True)
class Forgotten:
    salt: str = ""
    digests: list[str] = field(default_factory=list)  # of those who were erased from this workspace
    listed: Mapping[str, set[str]] = field(default_factory=dict)  # by salt, of those on `privacy.forget_list`

    @classmethod
    def of(cls, workspace: Workspace, forget_list: str | None = None) -> "Forgotten":
        location = f"{workspace.location}/{_FILE}"
        own = json.loads(storage.read_bytes(location)) if storage.exists(location) else {}
        return cls(**own, listed=_listed(forget_list) if forget_list else {})

    def __bool__(self) -> bool:
        return bool(self.digests or self.listed)

    def among(self, user_ids: Iterable[str]) -> list[str]:
        return _among(user_ids, [(self.salt, set(self.digests))] * bool(self.digests) + [*self.listed.items()])

    def remember(self, user_ids: Collection[str], workspace: Workspace) -> None:
        salt = self.salt or secrets.token_hex(16)
        digests = sorted({*self.digests, *(_digest(salt, user_id) for user_id in user_ids)})
        workspace.save(workspace.root / _FILE, json.dumps({"salt": salt, "digests": digests}))

    def blank(self, rows: pa.Table) -> pa.Table:
        """Their rows lose their id and are rejected, so that they are counted and nothing more."""
        if not self:
            return rows
        users = rows["user_id"].cast(pa.string())
        theirs = pc.is_in(users, pa.array(self.among(users.unique().drop_null().to_pylist()), pa.string()))
        changed = {
            "user_id": keep_where(pc.invert(theirs), users).cast(rows["user_id"].type),
            REASON: pc.if_else(theirs, FORGOTTEN, rows[REASON]),
        }
        return pa.table({name: changed.get(name, rows[name]) for name in rows.column_names})

    def named_by(self, file_name: str) -> bool:
        return bool(self and self.among(ids_in(file_name)))


def add_to_list(forget_list: str, user_id: str) -> None:
    """Other workspaces may be adding to it too."""
    try:
        with nullcontext() if storage.is_remote(forget_list) else FileLock(f"{forget_list}.lock"):
            listed = _listed(forget_list)
            if _among([user_id], listed.items()):
                return
            salt = next(filter(None, listed), secrets.token_hex(16))
            earlier = _text(forget_list).rstrip()
            line = f"{_DIGEST}{salt}:{_digest(salt, user_id)}"
            write_text(forget_list, "".join(f"{part}\n" for part in (earlier, line) if part))
    except OSError as error:
        raise MobilityError(f"privacy.forget_list, {forget_list}, cannot be written: {error.strerror}.") from None


def _text(forget_list: str) -> str:
    """A list that is not there yet has no one on it. A folder that is not there is a mistake, or not mounted."""
    if not storage.exists(forget_list) and (storage.is_remote(forget_list) or Path(forget_list).parent.is_dir()):
        return ""
    stored = storage.read_bytes(forget_list)
    return stored.decode("utf-16" if stored[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")


def _listed(forget_list: str) -> dict[str, set[str]]:
    listed = defaultdict(set)
    for entry in _entries(forget_list):
        salt, _, digest = entry.removeprefix(_DIGEST).rpartition(":")
        salt, digest = (salt, digest) if entry.startswith(_DIGEST) else ("", _digest("", entry))
        listed[salt].add(digest)
    return dict(listed)


def _entries(forget_list: str) -> Iterator[str]:
    """Anything but one id to a line is refused, since it would match no one and so erase no one."""
    for number, line in enumerate(_text(forget_list).splitlines(), 1):
        line = line.strip().rstrip(",;")
        is_quoted = line.startswith('"') and line.endswith('"') and '"' not in line[1:-1].replace('""', "")
        if line.startswith(("[", "{")) or set(line) & set("\0\ufffd" + ",;\t" * (not is_quoted)):
            raise MobilityError(
                f"privacy.forget_list, {without_credentials(forget_list)}, must be UTF-8 text with one id to a line, "
                f"and line {number} is not. Put an id that holds a comma in double quotes."
            )
        if line:
            yield next(csv.reader([line]))[0].strip()


def _among(user_ids: Iterable[str], by_salt: Collection[tuple[str, set[str]]]) -> list[str]:
    return [user for user in user_ids if any(_digest(salt, user) in digests for salt, digests in by_salt)]


def _digest(salt: str, user_id: str) -> str:
    return hashlib.sha256(f"{salt}{user_id}".encode(errors="surrogateescape")).hexdigest()
