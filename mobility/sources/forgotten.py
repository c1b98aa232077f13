"""The people whom a workspace must leave out. Only salted digests of their ids are kept."""

import hashlib
import json
import secrets
from dataclasses import asdict, dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from ..core import storage
from ..core.schemas import ids_in
from ..core.workspace import Workspace
from .rows import REASON
from .values import keep_where

FORGOTTEN = "forgotten"
_FILE = "forgotten.json"


@dataclass(frozen=True)
class Forgotten:
    salt: str = ""
    digests: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, workspace: Workspace) -> "Forgotten":
        location = f"{workspace.location}/{_FILE}"
        return cls(**json.loads(storage.read_bytes(location))) if storage.exists(location) else cls()

    def remember(self, user_id: str, workspace: Workspace) -> None:
        salted = Forgotten(self.salt or secrets.token_hex(16))
        longer = Forgotten(salted.salt, sorted({*self.digests, salted._digest(user_id)}))
        workspace.save(workspace.root / _FILE, json.dumps(asdict(longer)))

    def blank(self, rows: pa.Table) -> pa.Table:
        """Their rows lose their id and are rejected, so that they are counted and nothing more."""
        if not self.digests:
            return rows
        digests = set(self.digests)
        users = rows["user_id"].cast(pa.string())
        gone = [user for user in users.unique().drop_null().to_pylist() if self._digest(user) in digests]
        theirs = pc.is_in(users, pa.array(gone, pa.string()))
        changed = {
            "user_id": keep_where(pc.invert(theirs), users).cast(rows["user_id"].type),
            REASON: pc.if_else(theirs, FORGOTTEN, rows[REASON]),
        }
        return pa.table({name: changed.get(name, rows[name]) for name in rows.column_names})

    def named_by(self, file_name: str) -> bool:
        return bool(self.digests) and not set(self.digests).isdisjoint(map(self._digest, ids_in(file_name)))

    def _digest(self, user_id: str) -> str:
        return hashlib.sha256(f"{self.salt}{user_id}".encode()).hexdigest()
