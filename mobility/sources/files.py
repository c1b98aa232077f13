"""Finds and opens the files that a path, folder, glob or URI names. Listing them needs no heavy library."""

import lzma
import os
import re
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import PurePosixPath
from typing import TYPE_CHECKING
from zipfile import BadZipFile, ZipFile

import pyarrow as pa
from pyarrow import fs

from ..core import storage
from ..core.progress import say
from ..core.telemetry import without_credentials
from ..errors import MobilityError

if TYPE_CHECKING:
    from .layouts import Layout

DELTA, ZIP = ".delta", ".zip"
DELIMITED, JSON_LINES, SHEETS = (".csv", ".tsv", ".txt"), (".jsonl", ".ndjson", ".json"), (".xlsx", ".xls", ".ods")
TABLES = (*DELIMITED, *JSON_LINES, *SHEETS, ".parquet", DELTA)
TRACKS = (".plt", ".gpx")
OSM = (".pbf", ".osm")
MAPS = (*OSM, ".geojson", ".json", ".parquet", ".geoparquet", ".gpkg", ".shp", ZIP)
LAYER = "|layername="  # as QGIS names a layer of a file
_CODECS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".br": "brotli", ".xz": "xz"}
_HIDDEN = re.compile(r"(^|/)(\.|~\$|__MACOSX/)|(^|/)_[^/.]*$")
_SHAPEFILE_PARTS = (".dbf", ".shx", ".prj", ".cpg", ".sbn", ".sbx", ".qix", ".qpj", ".qmd")
_NOT_DATA = re.compile(
    r"(?i)(^|/)_|(^|/)((readme|licen[cs]e)(\.txt)?|thumbs\.db|desktop\.ini)$"
    r"|\.(md|rst|pdf|docx?|rtf|html?|png|jpe?g|ya?ml|toml|log|py|ipynb|r|sh|sql|crc|md5|sha256|shp\.xml)$"
)
_WORKSPACE = re.compile(r"(.*/|)(?:\.lock|tables/quality/_delta_log/.*)")
_TABLE_LOG = re.compile(r"(.*/|)(?:(_delta_log)/|\.hoodie/|metadata/[^/]*\.metadata\.json)")
_WHOLE_BYTES = 64 << 20
_SPAN_BYTES = 4096
_say_once = cache(say)


class NoFiles(MobilityError):
    """The folder is there, and empty."""


@dataclass(frozen=True)
class File:
    system: fs.FileSystem = field(compare=False)
    path: str
    relative: str  # below the folder that was asked for
    size: int
    modified_ns: int
    format: str  # the suffix, without any compression's
    archive: "File | None" = None  # the .zip file that `path` is a member of
    stored_in: tuple["File", ...] = ()  # a shapefile's parts, or a Delta table's last commit
    layer: str = ""
    store: str = ""  # such as gs://bucket, which Arrow's own name for it and `path` do not spell

    @property
    def uri(self) -> str:
        if self.archive:
            return f"{self.archive.uri}/{self.path}"
        return f"{self.store}/{self.path.partition('/')[2]}" if self.store else self.path

    @property
    def stem(self) -> str:
        name = self.path.rpartition("/")[2]
        return name[: name.lower().rindex(self.format)] if self.format in name.lower() else name

    @property
    def codec(self) -> str | None:
        return _CODECS.get(self.path[self.path.rfind(".") :].lower())

    def open(self) -> pa.NativeFile:
        """The bytes as stored, to be read in any order."""
        if self.archive:
            return pa.PythonFile(_opened(self.archive).open(self.path), "r")
        return self.system.open_input_file(self.path)

    def stream(self) -> pa.NativeFile:
        """The bytes from first to last, decompressed."""
        if self.codec == "xz":
            return pa.PythonFile(lzma.LZMAFile(self.open()), "r")
        return pa.input_stream(self.open(), self.codec)


@contextmanager
def naming(file: File) -> Iterator[None]:
    """Turn whatever goes wrong in reading a file into an error that names it."""
    try:
        yield
    except (pa.ArrowException, OSError, EOFError, ValueError, BadZipFile, zlib.error, lzma.LZMAError) as error:
        raise MobilityError(f"{file.uri} cannot be read: {error}") from error


def list_source(location: str, layout: "Layout") -> list[File]:
    return find_files(location, (*TABLES, *TRACKS) if layout.name == "fixes" else TABLES)


def list_shapes(location: str) -> list[File]:
    return find_files(location, MAPS)


def list_pois(location: str) -> list[File]:
    return find_files(location, (*TABLES, *MAPS))


def find_files(location: str, formats: Collection[str]) -> list[File]:
    """The files, sorted, also inside .zip archives. A Delta table counts as one. None is passed over in silence."""
    location, _, layer = location.partition(LAYER)
    shown = without_credentials(location)
    with storage.reaching(location) as (system, path):
        found, left_out = _find(shown, system, path)
    if store := storage.store_of(location):
        found = [replace(file, store=store) for file in found]
    files = []
    for file in (member for one in found for member in _unpacked(one, formats, len(found) == 1)):
        is_alone = len(found) == 1 and file.path == path
        if file.format in formats and (is_alone or not _NOT_DATA.search(file.relative)):
            files.append(replace(file, layer=layer) if layer else file)
        elif is_alone or not (_NOT_DATA.search(file.relative) or _is_other_input(file, formats)):
            raise MobilityError(
                f"{file.uri} is not a kind of file that can be read here: {', '.join(dict.fromkeys(formats))}."
                + " Convert it, move it away, or name the others with a pattern such as *.csv." * (not is_alone)
            )
        elif file.format not in (*_SHAPEFILE_PARTS, ".xml"):
            left_out.append(file.relative)
    if not files:
        raise NoFiles(f"{shown} has no files that can be read here: {', '.join(dict.fromkeys(formats))}.")
    say_left_out(left_out)
    return files


def say_left_out(names: Sequence[str]) -> None:
    if names:
        more = f" and {len(names) - 3:,} more" * (len(names) > 3)
        _say_once(f"Not read as data: {', '.join(names[:3])}{more}")


def _is_other_input(file: File, formats: Collection[str]) -> bool:
    """A map beside tables, or a table beside maps."""
    return file.format in (*_SHAPEFILE_PARTS, *(MAPS if ".csv" in formats else TABLES))


def _format(path: str) -> str:
    suffixes = [f".{suffix}" for suffix in path.rpartition("/")[2].lower().split(".")[1:]]
    # Hive and Athena give their Parquet files no suffix.
    return next((suffix for suffix in reversed(suffixes) if suffix not in _CODECS), "" if suffixes else ".parquet")


def _file(system: fs.FileSystem, entry: fs.FileInfo, relative: str) -> File:
    if not entry.is_file:
        raise MobilityError(f"{entry.path} is a link to nothing, or not a file.")
    file = File(system, entry.path, relative, entry.size, entry.mtime_ns or 0, _format(relative))
    if file.format != ".shp":
        return file
    names = [file.path[:-4] + spelling for suffix in _SHAPEFILE_PARTS[:4] for spelling in (suffix, suffix.upper())]
    parts = [_file(system, part, relative[:-4] + part.path[-4:]) for part in system.get_file_info(names) if part.size]
    return replace(file, stored_in=(file, *parts))


def _find(shown: str, system: fs.FileSystem, path: str) -> tuple[list[File], list[str]]:
    """The files, and the workspaces that lie among them."""
    # What exists is taken as it is spelled, so that a folder may be named `trips [2024]`.
    root = PurePosixPath(path)
    while (info := system.get_file_info(str(root))).type == fs.FileType.NotFound:
        if not re.search(r"[*?[]", str(root)):
            raise MobilityError(f"{shown} does not exist.")
        root = root.parent
    if info.is_file:
        return [_file(system, info, info.base_name)], []
    listed = system.get_file_info(fs.FileSelector(str(root), recursive=True))
    start = len(str(root).rstrip("/")) + 1
    below = {entry.path[start:]: entry for entry in listed if entry.type != fs.FileType.Directory}
    names, pattern = sorted(below), "/".join(PurePosixPath(path).relative_to(root).parts)
    if pattern:
        from wcmatch import glob

        names = glob.globfilter(names, [pattern, f"{pattern}/**"], flags=glob.GLOBSTAR | glob.DOTGLOB)

    marks = [name for name in below if name.endswith(".lock") or "tables/" in name]
    workspaces = tuple({mark[1] for name in marks if (mark := _WORKSPACE.fullmatch(name))} - {""})
    left_out = [folder for folder in sorted(workspaces) if any(name.startswith(folder) for name in names)]
    names = [name for name in names if not name.startswith(workspaces)]
    if ".lock" in names and not pattern:
        raise MobilityError(f"{shown} is the workspace itself. Name its data with a pattern such as *.csv.")
    # A table's Parquet files include its deleted rows.
    if root.name == "data":
        beside = system.get_file_info(fs.FileSelector(f"{root.parent}/metadata", allow_not_found=True))
        names += [f"metadata/{entry.base_name}" for entry in beside if entry.path.endswith(".metadata.json")]
    for log in filter(None, map(_TABLE_LOG.match, (n for n in {*below, *names} if ".hoodie" in n or ".json" in n))):
        if log[2] and not log[1] and not pattern:
            last = max(name for name in names if re.fullmatch(r"_delta_log/\d+\.json", name))
            size, commit = sum(entry.size for entry in below.values()), _file(system, below[last], last)
            return [File(system, str(root), root.name, size, commit.modified_ns, DELTA, stored_in=(commit,))], []
        if any(name.startswith(log[1]) for name in names):
            raise MobilityError(
                f"{shown} holds a Delta table. Name the table's own folder, with no pattern."
                if log[2]
                else f"{shown} holds an Iceberg or Hudi table, whose files include deleted rows. Export it as Parquet."
            )
    return [_file(system, below[name], name) for name in names if not _HIDDEN.search(name)], left_out


@lru_cache(8)
def _opened(archive: File) -> ZipFile:
    return ZipFile(archive.open())


def _unpacked(file: File, formats: Collection[str], alone: bool) -> Iterator[File]:
    if file.format != ZIP:
        yield file
        return
    with naming(file):
        sizes = {entry.filename: entry.file_size for entry in _opened(file).infolist() if not entry.is_dir()}
    names = sorted(name for name in sizes if not _HIDDEN.search(name))
    if ZIP in formats and not (".csv" in formats and any(_format(name) in DELIMITED[:2] for name in names)):
        yield file  # GDAL looks into it
        return
    # A folder that all the members share says nothing about whose they are.
    shared = len(os.path.commonprefix([name for name in names if not _NOT_DATA.search(name)]).rpartition("/")[0])
    for name in names:
        inside = name if _NOT_DATA.search(name) else name[shared:].lstrip("/")
        relative = f"{file.relative[: -len(ZIP)]}/" * (not alone) + inside
        stored = file.stored_in or (file,)
        member = File(file.system, name, relative, sizes[name], file.modified_ns, _format(name), file, stored)
        yield from _unpacked(member, formats, False)


def signature(files: Collection[File]) -> list[tuple[str, int, int, int]]:
    """Each file's name, size, time and checksum. It changes when a file is added, removed, edited or exchanged.

    Small local inputs are summed whole and have no time, so that a copy of them is the same input. Of large or
    remote ones, a bounded number of files are summed in part.
    """
    stored = list(dict.fromkeys(part for file in files for part in file.stored_in or (file,)))
    is_local = all(file.system.type_name == "local" for file in stored)
    whole = is_local and sum(file.size for file in stored) <= _WHOLE_BYTES
    step = 1 if whole else len(stored) // (2000 if is_local else 8) + 1
    layer = "".join({LAYER + file.layer for file in files if file.layer})
    sums = (0 if number % step else _checksum(file, whole) for number, file in enumerate(stored))
    return [(f.relative + layer, f.size, 0 if whole else f.modified_ns, next(sums)) for f in stored]


def _checksum(file: File, whole: bool) -> int:
    with naming(file), file.open() as stored:
        if whole:
            return zlib.crc32(stored.read_buffer())
        starts = (0, file.size // 2, max(file.size - _SPAN_BYTES, 0))
        return zlib.crc32(b"".join(stored.read_at(_SPAN_BYTES, start) for start in starts))
