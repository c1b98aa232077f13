"""Small files that are replaced only if no one else has changed them."""

import os
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from ..errors import MobilityError
from . import storage

_REFUSALS = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")


class Stored(NamedTuple):
    content: bytes
    etag: str = ""  # on S3


def read(location: str) -> Stored | None:
    if storage.is_remote(location):
        found = _ask_s3("get_object", location)
        return Stored(found["Body"].read(), found["ETag"]) if found else None
    try:
        return Stored(Path(location).read_bytes())
    except FileNotFoundError:
        return None


def replace(location: str, known: Stored | None, content: bytes) -> Stored | None:
    """What is now stored, or None if it was no longer `known`. With None for that, it must not exist."""
    if storage.is_remote(location):
        condition = {"IfMatch": known.etag} if known else {"IfNoneMatch": "*"}
        if written := _ask_s3("put_object", location, Body=content, **condition):
            return Stored(content, written["ETag"])
        # A request that was sent again, for want of an answer, is refused because of its own first try.
        return found if (found := read(location)) and found.content == content else None
    # A file system has no such write. It creates a name for one caller only, and renames at once.
    path = Path(location)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid4().hex}-{path.name}")
    try:
        draft.write_bytes(content)
        if not (read(location) == known if known else _linked(draft, path)):
            return None
        draft.replace(path)
        return Stored(content)
    finally:
        draft.unlink(missing_ok=True)


def _linked(draft: Path, path: Path) -> bool:
    try:
        path.hardlink_to(draft)
    except FileExistsError:
        return False
    except OSError:  # a mounted bucket has no links
        return not path.exists()
    return True


def _ask_s3(method: str, location: str, **arguments: Any) -> dict[str, Any] | None:
    """None where the object is absent or has changed. Arrow's client cannot state a condition."""
    from botocore.exceptions import BotoCoreError, ClientError

    bucket, _, key = storage.ready(location).removeprefix("s3://").partition("/")
    try:
        client = _s3_client(frozenset(item for item in os.environ.items() if item[0].startswith("AWS_")))
        return getattr(client, method)(Bucket=bucket, Key=key, **arguments)
    except (BotoCoreError, ClientError) as error:
        if isinstance(error, ClientError) and error.response["Error"].get("Code") in _REFUSALS:
            return None
        raise MobilityError(f"{location} cannot be used: {error}") from OSError(error)  # which training tries again


@cache
def _s3_client(variables: frozenset[tuple[str, str]]) -> Any:
    from boto3 import Session

    return Session().client("s3", region_name=dict(variables).get("AWS_REGION"))
