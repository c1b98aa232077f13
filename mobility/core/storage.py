"""Local paths and object-store URIs alike. s3a:// is another spelling of s3://."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from pyarrow import fs

from ..errors import MobilityError
from .telemetry import set_defaults, without_credentials


def is_remote(location: object) -> bool:
    return "://" in str(location) and not str(location).startswith("file://")


def ready(location: str | Path) -> str:
    """The location as Arrow and deltalake spell it, with the environment that they need for it."""
    text = str(location).replace("s3a://", "s3://", 1)
    if text.startswith("s3://"):
        if "AWS_ACCESS_KEY_ID" in os.environ:  # so there is no need to ask a cloud's metadata address
            set_defaults({"AWS_EC2_METADATA_DISABLED": "true"})
        if endpoint := os.environ.get("AWS_ENDPOINT_URL"):
            region = os.environ.get("AWS_DEFAULT_REGION", "us-east-1")
            set_defaults({"AWS_REGION": region, "AWS_ALLOW_HTTP": str(endpoint.startswith("http:")).lower()})
            set_defaults({"AWS_REQUEST_CHECKSUM_CALCULATION": "when_required"})  # many other stores refuse boto3's
            if "AWS_ACCESS_KEY_ID" not in os.environ:  # deltalake looks for a profile only on Amazon's own endpoint
                set_defaults({"AWS_FORCE_CREDENTIAL_LOAD": "true"})
    return text


def file_system(given: str | Path) -> tuple[fs.FileSystem, str]:
    location = ready(given)
    if "://" not in location:
        return fs.LocalFileSystem(), str(Path(location).absolute())
    if location.startswith("s3://") and (endpoint := os.environ.get("AWS_ENDPOINT_URL")):
        # Stated outright: Arrow does not always read the variable, and would then call Amazon.
        system = fs.S3FileSystem(endpoint_override=endpoint, region=os.environ["AWS_REGION"])
        return system, location.removeprefix("s3://").rstrip("/")
    # Only the start is a URI: a key may hold #, ? or %.
    scheme, _, rest = location.partition("://")
    host, _, key = rest.partition("/")
    return fs.FileSystem.from_uri(f"{scheme}://{host}/{quote(key)}")


@contextmanager
def reaching(location: str | Path) -> Iterator[tuple[fs.FileSystem, str]]:
    """Yield the file system and the path within it; a failure there names the location."""
    try:
        yield file_system(location)
    except (OSError, ValueError) as error:
        raise MobilityError(without_credentials(f"{location} cannot be used: {error}")) from error


def store_of(location: str) -> str:
    """The start of a URI up to its key, without a password; nothing for a local path."""
    scheme, _, rest = ready(location).partition("://")
    return f"{scheme}://{re.sub('.*:.*@', '', rest.partition('/')[0])}" if is_remote(location) else ""


def exists(location: str | Path) -> bool:
    with reaching(location) as (system, path):
        return system.get_file_info(path).type != fs.FileType.NotFound


def listing(location: str | Path, recursive: bool = False) -> list[fs.FileInfo]:
    with reaching(location) as (system, path):
        return system.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=recursive))


def read_bytes(location: str | Path) -> bytes:
    with reaching(location) as (system, path), system.open_input_stream(path) as stream:
        return stream.read()


def copy(source: str | Path, destination: str | Path) -> None:
    """A file, or all that is in a folder."""
    with reaching(source) as (origin, from_path), reaching(destination) as (target, to_path):
        if not is_remote(destination):
            Path(to_path).parent.mkdir(parents=True, exist_ok=True)
        fs.copy_files(from_path, to_path, source_filesystem=origin, destination_filesystem=target)


def remove(location: str | Path) -> None:
    """A file or a folder, if it is there."""
    with reaching(location) as (system, path), suppress(FileNotFoundError):
        (system.delete_file if system.get_file_info(path).is_file else system.delete_dir)(path)
