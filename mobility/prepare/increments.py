"""Which input files the facts already hold, which must be read, and whose rows must go."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import date
from functools import cached_property
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..core.progress import say
from ..core.schemas import DAILY_QUALITY
from ..core.tables import Tables
from ..errors import MobilityError
from ..sources.files import File, signature
from ..sources.forgotten import Forgotten
from ..sources.layouts import Layout
from .settings import Preparation

if TYPE_CHECKING:
    from ..sources.selection import Selection
    from ..sources.source import Source

MOST_REMOVED = 0.1


class Seen(NamedTuple):
    """A file as the manifest remembers it. Names may be people's ids, so only their digests are kept."""

    name: int
    file_id: int  # that its rows carry
    size: int
    modified_ns: int
    whole_sum: int  # 0 if it was not taken
    part_sum: int

    def is_like(self, other: Seen) -> bool:
        if self.whole_sum and other.whole_sum:
            return (self.size, self.whole_sum) == (other.size, other.whole_sum)
        differ = self.part_sum and other.part_sum and self.part_sum != other.part_sum
        return (self.size, self.modified_ns) == (other.size, other.modified_ns) and not differ


def name_of(file: File) -> str:
    """A person's .plt tracks are read together, and so count as one file."""
    return f"{file.relative.rpartition('/')[0]}/*.plt".lstrip("/") if file.format == ".plt" else file.relative


def id_of(name: str) -> int:
    return int.from_bytes(blake2b(name.encode(errors="surrogateescape"), digest_size=6).digest())


class Increment:
    """The main input's files beside those that the facts were made from. All sets hold file ids."""

    def __init__(
        self,
        layout: Layout,
        files: list[File],
        settings: Preparation,
        tables: Tables,
        forgotten: Forgotten,
        allow_removal: bool,
    ) -> None:
        self.layout, self.settings, self.tables, self.forgotten = layout, settings, tables, forgotten
        self.expired_before: date | None = settings.privacy.first_day(settings.timezone)
        self.files: dict[int, list[File]] = defaultdict(list)
        self._there: dict[int, Seen] = {}
        for file, (_, _, has_time, total) in zip(files, signature(files), strict=True):
            sums = (0, total) if has_time else (total, 0)
            seen = Seen(id_of(file.relative), id_of(name_of(file)), file.size, file.modified_ns, *sums)
            self._there[seen.name] = seen
            self.files[seen.file_id].append(file)

        record = tables.manifest.writer_of(DAILY_QUALITY.name)
        self.record = record if record and layout.name in record.files else None
        self.is_full = self.record is None
        known = {row[0]: Seen(*row) for row in self.record.files[layout.name]} if self.record else {}
        arrived, by_size = {}, defaultdict(list)
        for name, seen in self._there.items():
            if name in known and seen.is_like(known[name]):
                self._there[name] = known[name]
            else:
                arrived[name] = seen
                by_size[seen.size].append(seen)
        missing = [seen for name, seen in known.items() if name not in self._there]
        gone = [seen for seen in missing if not any(map(seen.is_like, by_size[seen.size]))]  # and not just renamed
        self._purged = gone if settings.input.keep_removed else []
        changed = {seen.file_id for seen in (*arrived.values(), *set(missing).difference(self._purged))}
        self.new, self.stale = changed & self.files.keys(), changed & {seen.file_id for seen in known.values()}
        # A config that now names wholly other files has lost none.
        location = tables.manifest.settings.get("input", {}).get(layout.name)
        is_other_input = len(missing) == len(known) and location not in (None, getattr(settings.input, layout.name))
        if gone and not (self._purged or allow_removal or is_other_input):
            self._check_removal(gone, known.values())

    @property
    def seen(self) -> list[Seen]:
        """The files whose rows the facts will hold."""
        return sorted([*self._there.values(), *self._purged])

    @property
    def contents(self) -> list[tuple[int, int, int, int]]:
        """Equal for a copy of small files."""
        return [(seen.name, seen.size, seen.whole_sum or seen.modified_ns, seen.part_sum) for seen in self.seen]

    @property
    def purged(self) -> set[int]:
        """The files that are gone, and whose rows stay."""
        return {seen.file_id for seen in self._purged}

    @cached_property
    def days(self) -> pa.Table:
        """`daily_quality` as it was."""
        return DAILY_QUALITY.schema.empty_table() if self.is_full else self.tables.read(DAILY_QUALITY.name)

    @cached_property
    def names(self) -> dict[int, str]:
        """Every file's, in the order that settles which of two equal rows is kept."""
        earlier = self.days.select(["file_id", "file"]).to_pydict().values() if self._purged else ((), ())
        names = dict.fromkeys(self.purged, "") | {
            i: n or "" for i, n in zip(*earlier, strict=True) if i not in self.stale
        }
        names |= {file_id: name_of(files[0]) for file_id, files in self.files.items()}
        return dict(sorted(names.items(), key=lambda item: item[::-1]))

    @property
    def ranks(self) -> np.ndarray:
        """The files' places in that order, which stand for them while rows are read."""
        return np.arange(len(self.names), dtype=np.min_scalar_type(len(self.names)))

    @property
    def ids(self) -> pa.Array:
        """By rank."""
        return pa.array(self.names, pa.int64())

    @cached_property
    def selection(self) -> Selection:
        from ..sources.selection import Selection

        return Selection(self.settings.input, self.settings.timezone, self.expired_before)

    @cached_property
    def source(self) -> Source:
        """The new files."""
        return self.open(self.new)

    def begin(self, basis: str, erasures: str, tables: list[str]) -> None:
        """Choose between adding to the facts and making them again."""
        record = self.record
        if self.expired_before and self._purged:  # a file whose rows have all expired is no longer needed
            with suppress(MobilityError):
                dated = set(self.days.filter(self.days["day"].is_valid())["file_id"].to_pylist())
                self.stale |= self.purged - dated
                self._purged = [seen for seen in self._purged if seen.file_id in dated]
        if record is None or (record.basis and record.basis != basis):
            self.start_over("The settings or the maps have changed")
        elif not (record.basis and record.tables.keys() == set(tables) and self.tables.roll_back(record)):
            self.start_over("Something else has changed the facts")
        elif not self._purged and (record.erasures != erasures or self.files.keys() == self.new):
            self.start_over("")
        else:
            self.require(self.stale, "Some of a person's tracks have changed, and all are read together", "undo that")
            say(f"Since the last run: {len(self.new):,} files to read, and {len(self.stale - self.new):,} removed")

    def start_over(self, why: str) -> None:
        """Read every file, and replace the tables."""
        self.require(self.purged, f"{why}, so the tables must be made again", "undo that change")
        if self.new != self.files.keys():
            vars(self).pop("source", None)
        self.is_full, self.new, self.stale, self.days = True, set(self.files), set(), DAILY_QUALITY.schema.empty_table()

    def require(self, needed: Collection[int], why: str, otherwise: str) -> None:
        if gone := self.purged.intersection(needed):
            raise MobilityError(
                f"{why}. That needs files which are gone: {self._listed(gone)}. Nothing was changed. Put them back, "
                f"{otherwise}, or drop their rows with input.keep_removed=false and --allow-removal."
            )

    def decided(self, decide: Callable[[Source], Any]) -> Any:
        """What the files' headers settle for all rows, such as the kind of places. If it changes, start over."""
        if not self.is_full and self.record:
            earlier = self.record.facts["headers"]
            if not self.files or not (self.new or self.stale) or decide(self._with_witness(self.new)) == earlier:
                return earlier
            self.start_over("The files' columns have changed")
        return decide(self.source)

    def open(self, wanted: Collection[int]) -> Source:
        from ..sources.source import Source

        pieces = self._with_witness(wanted).pieces if wanted else []
        own = (piece for piece in pieces if id_of(name_of(piece.part.file)) in wanted)
        source = Source(self.selection.widened(self.layout), sorted(own, key=lambda piece: name_of(piece.part.file)))
        return source.without(self.forgotten) if "user_id" in self.layout.columns else source

    def _with_witness(self, wanted: Collection[int]) -> Source:
        """One file may not show whose it is, or the order of its dates. Then one other usually does, or all do."""
        from ..sources.source import open_source

        def opened(ids: Collection[int]) -> Source:
            files = [file for file_id, own in self.files.items() if file_id in ids for file in own]
            return open_source(files, self.selection.widened(self.layout), self.settings.input, self.settings.timezone)

        others = [file_id for file_id in self.files if file_id not in wanted]
        if len(others) > 1:
            with suppress(MobilityError):
                return opened({*wanted, others[-1]})
        return opened(self.files)

    def _check_removal(self, gone: list[Seen], known: Collection[Seen]) -> None:
        size, lost, rows = Counter[int](), Counter[int](), Counter[int]()
        for counter, files in ((size, known), (lost, gone)):
            for seen in files:
                counter[seen.file_id] += seen.size + 1
        try:
            for day in self.days.to_pylist():
                rows[day["file_id"]] += day["rows"] * (
                    not day["reason"] and day["day"] >= (self.expired_before or date.min)
                )
        except MobilityError:  # something else has changed that table
            rows = size
        dropped = sum(rows[file_id] * lost[file_id] / size[file_id] for file_id in lost)
        check_removal(dropped / max(rows.total(), 1), self.layout.name, f" ({self._listed(lost)})")

    def _listed(self, ids: Collection[int]) -> str:
        names: list[str] = []
        with suppress(MobilityError):
            names = sorted({day["file"] for day in self.days.to_pylist() if day["file_id"] in ids and day["file"]})[:3]
        return ", ".join(
            [*names, *[f"{len(ids) - len(names):,} {'more' if names else 'files'}"] * (len(ids) > len(names))]
        )


def check_removal(share: float, kind: str, which: str = "") -> None:
    """`which` names the files, where the workspace has a record of them."""
    if share > MOST_REMOVED:
        raise MobilityError(
            f"This run would drop {share:.0%} of the {kind}, because files have gone{which}. Nothing was changed. "
            "Put them back, or pass --allow-removal to drop their rows."
            + " If the feed's files get purged, set input.keep_removed: true."
            * bool(which)
        )
