"""Finds the files that a path, folder, glob or URI names."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from zipfile import BadZipFile

from fsspec.implementations.zip import ZipFileSystem
from pyarrow import fs

from ..core import storage
from ..core.telemetry import without_credentials
from ..errors import MobilityError

COMPRESSIONS = {".gz", ".bz2", ".zst"}
DELTA = ".delta"
_ZIP = ".zip"
_HIDDEN = r"(^|/)[._]"


@dataclass(frozen=True)
class File:
    system: fs.FileSystem
    path: str
    relative: str  # below the folder that was asked for
    size: int
    modified_ns: int
    format: str  # the suffix, without any compression's
    archive: str = ""  # the URI of the .zip file that `system` looks into

    @property
    def uri(self) -> str:
        if self.archive:
            return f"{self.archive}/{self.path}"
        return self.path if self.system.type_name == "local" else f"{self.system.type_name}://{self.path}"

    @property
    def stem(self) -> str:
        name = self.path.rpartition("/")[2]
        return name[: name.lower().rindex(self.format)] if self.format in name.lower() else name


def _format(path: str) -> str:
    suffixes = [f".{suffix}" for suffix in path.rpartition("/")[2].lower().split(".")[1:]]
    return next((suffix for suffix in reversed(suffixes) if suffix not in COMPRESSIONS), "")


def _matches(parts: list[str], pattern: list[str]) -> bool:
    """Whether the path, or a folder that it lies in, fits a glob."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


class _Archive(ZipFileSystem):
    """Opened again by whichever process receives it."""

    def __init__(self, file: File) -> None:
        super().__init__(file.system.open_input_file(file.path))
        self.file = file

    def __reduce__(self) -> tuple[type, tuple[File]]:
        return _Archive, (self.file,)


def find_files(location: str, formats: Collection[str]) -> list[File]:
    """The files of these formats, sorted, also inside .zip archives. A Delta table counts as one file."""
    with storage.reaching(location) as (system, path):
        found = _find(location, system, path, [*formats, _ZIP])
        files = (
            found
            if _ZIP in formats
            else [member for file in found for member in _unpacked(file, formats, len(found) == 1)]
        )
    if not files:
        raise MobilityError(
            f"{without_credentials(location)} has no files that can be read here: {', '.join(formats)}."
        )
    return files


def _unpacked(file: File, formats: Collection[str], alone: bool) -> Iterator[File]:
    if file.format != _ZIP:
        yield file
        return
    try:
        archive = _Archive(file)
    except BadZipFile as error:
        raise MobilityError(f"{file.uri} cannot be read: {error}.") from None
    system = fs.PyFileSystem(fs.FSSpecHandler(archive))
    sizes = {entry.filename: entry.file_size for entry in archive.zip.infolist()}
    names = sorted(name for name in sizes if _format(name) in (*formats, _ZIP) and not re.search(_HIDDEN, name))
    # A folder that all the members share says nothing about whose they are.
    shared = len(os.path.commonprefix(names).rpartition("/")[0])
    for name in names:
        relative = f"{file.relative.removesuffix(_ZIP)}/" * (not alone) + name[shared:].lstrip("/")
        member = File(system, name, relative, sizes[name], file.modified_ns, _format(name), file.uri)
        yield from _unpacked(member, formats, False)


def _find(location: str, system: fs.FileSystem, path: str, formats: Collection[str]) -> list[File]:
    shown = without_credentials(location)
    info = system.get_file_info(path)
    if info.is_file:
        if _format(path) not in formats:
            raise MobilityError(f"{shown} is not a kind of file that can be read here: {', '.join(formats)}.")
        return [File(system, path, info.base_name, info.size, info.mtime_ns or 0, _format(path))]

    parts, pattern = list(PurePosixPath(path).parts), []
    if info.type == fs.FileType.NotFound:
        wild = next((index for index, part in enumerate(parts) if re.search(r"[*?[]", part)), None)
        if wild is None:
            raise MobilityError(f"{shown} does not exist.")
        parts, pattern = parts[:wild], parts[wild:]
    root = str(PurePosixPath(*parts))
    listed = system.get_file_info(fs.FileSelector(root, recursive=True, allow_not_found=True))
    below = {entry.path[len(root) :].lstrip("/"): entry for entry in listed if entry.is_file}

    commits = [entry.mtime_ns or 0 for name, entry in below.items() if name.startswith("_delta_log/")]
    if commits and not pattern and DELTA in formats:
        return [File(system, root, parts[-1], sum(entry.size for entry in below.values()), max(commits), DELTA)]
    if any("_delta_log/" in name for name in below if _matches(name.split("/"), pattern[:1])):
        # Its Parquet files include deleted rows.
        raise MobilityError(f"{shown} holds a Delta table. Name the table's own folder, with no pattern.")
    return [
        File(system, entry.path, name, entry.size, entry.mtime_ns or 0, _format(name))
        for name, entry in sorted(below.items())
        if _format(name) in formats and not re.search(_HIDDEN, name) and _matches(name.split("/"), pattern)
    ]


def signature(files: Collection[File]) -> list[tuple[str, int, int]]:
    """Changes when a file is added, removed or edited."""
    return [(file.relative, file.size, file.modified_ns) for file in files]
