"""Fixes to stays and trips, or pings to trips, in two rounds of tasks.

Fixes go between the rounds as Arrow blocks in scratch files, never as rows.
"""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core import storage
from ..core.schemas import DAILY_QUALITY, TRACE_START, Table, stored_names
from ..engines.spark.engine import Report
from ..sources.rows import REASON
from ..sources.source import Source
from ..sources.values import IDS
from .frames import Portion, portions_of
from .intervals import count_intervals
from .limits import refuse_early
from .quality import with_counts
from .reopening import Reopened, TraceTables, as_users
from .runner import Findings, StageRunner
from .settings import Preparation

_GROUP_FIXES = 1_000_000
_FEW_USERS = 100
Block = tuple[str, int, int, int]  # the file that holds it, its first byte and size there, and its fixes
Found = list[tuple[int, Block]]  # blocks, each with its group of users


def build(run: StageRunner) -> Findings:
    engine, increment = run.engine, run.increment
    written = [table for table in run.stage.writes if table is not DAILY_QUALITY]
    stored = TraceTables(written[:-2], *written[-2:])
    refuse_early(increment.source)
    groups = max(4 * engine.cores, increment.source.estimated_rows // _GROUP_FIXES)

    def sorted_into_groups(source: Source, choose: Callable[[Portion, str], Iterable[pa.Table]]) -> tuple[Found, str]:
        folder, notes = engine.scratch_folder(), engine.scratch_folder()

        def sort(portion: Portion) -> Report:
            return {"blocks": _write_blocks(f"{folder}/{portion.number}", groups, choose(portion, notes))}

        reports = engine.map(sort, *portions_of(source, increment)) if source.pieces else []
        return [block for report in reports for block in report["blocks"]], notes

    blocks, arrivals = sorted_into_groups(increment.source, partial(_read_new, not increment.is_full))
    reopened = Reopened.nobody(stored)
    if not increment.is_full:
        reopened = Reopened.by(stored, run.tables, list(_saved_in(arrivals)), increment.stale)
        needed = reopened.files - increment.stale
        why = f"Some {increment.layout.name} came late or have gone, so the days around them must be read again"
        increment.require(needed, why, "undo that")
        blocks += sorted_into_groups(
            increment.open(needed), lambda old, _: map(reopened.of_old_file, map(as_users, old.read()))
        )[0]
        ids, ranks = increment.ids, pa.array(increment.ranks)
        recent = (
            fixes.append_column("file_rank", ranks.take(pc.index_in(fixes["file_id"], ids))).drop_columns(
                ["file_id", "since"]
            )
            for fixes in reopened.recent_fixes(run.tables, increment.stale)
        )
        blocks += _write_blocks(f"{engine.scratch_folder()}/recent", groups, recent)

    by_group = defaultdict(list)
    for group, block in blocks:
        by_group[group].append(block)
    outputs = {table.name: (run.schema_of(table), engine.scratch_folder()) for table in written}
    is_new = np.isin(increment.ids, list(increment.new))
    analysis = _Analysis(run.settings, stored, reopened.users, increment.ids, increment.ranks.dtype, is_new, outputs)
    sizes = [sum(block[-1] for block in own) for own in by_group.values()]
    reports = engine.map(analysis, list(by_group.items()), sizes) if by_group else []

    undone = reopened.counts.set_column(3, "rows", pc.negate(reopened.counts["rows"]))
    days = with_counts(increment.days, undone)
    days = days.filter(pc.invert(pc.is_in(days["file_id"], pa.array(increment.stale, pa.int64()))))
    days = with_counts(days, *map(with_counts, _saved_in(outputs[stored.counts.name][1])))
    if not increment.is_full:
        reopened.remove_from(run.tables, increment.stale)
        reports.append(run.tables.facts(DAILY_QUALITY.name)["intervals"])
    intervals = {name: np.sum([report[name] for report in reports], axis=0).tolist() for name in ("gaps", "steps")}
    findings = run.account_for(days, intervals=intervals)
    for table in written:
        schema, folder = outputs[table.name]
        batches = (batch for rows in _saved_in(folder) for batch in rows.to_batches())
        run.write(table, pa.RecordBatchReader.from_batches(schema, batches), append=not increment.is_full)
    return findings


def _read_new(notes_arrivals: bool, portion: Portion, folder: str) -> Iterator[pa.Table]:
    """An increment also saves when each user's new fixes begin."""
    for number, fixes in enumerate(map(as_users, portion.read())):
        if notes_arrivals:
            usable = fixes.select(["user_id", "time"]).filter(fixes[REASON].is_null())
            first = usable.group_by("user_id", use_threads=False).aggregate([("time", "min")])
            arrivals = pa.table({"user_id": first["user_id"].cast(pa.string()), "first_at": first["time_min"]})
            _save(f"{folder}/{portion.number}-{number}", arrivals)
        yield fixes


def _save(location: str, rows: pa.Table) -> None:
    with (
        storage.reaching(location) as (system, path),
        system.open_output_stream(path) as file,
        pa.ipc.new_stream(file, rows.schema) as writer,
    ):
        writer.write(rows)


def _saved_in(folder: str) -> Iterator[pa.Table]:
    for name in sorted(file.base_name for file in storage.listing(folder)):
        yield pa.ipc.open_stream(storage.read_bytes(f"{folder}/{name}")).read_all()


def _write_blocks(location: str, groups: int, tables: Iterable[pa.Table]) -> Found:
    """Each block holds fixes of one group of users."""
    blocks = []
    with storage.reaching(location) as (system, path), system.open_output_stream(path) as file:
        for group, fixes in (block for rows in filter(len, tables) for block in _by_group(rows, groups)):
            start = file.tell()
            with pa.ipc.new_stream(file, fixes.schema) as writer:
                writer.write(fixes)
            blocks.append((group, (location, start, file.tell() - start, len(fixes))))
    return blocks


def _by_group(fixes: pa.Table, groups: int) -> Iterator[tuple[int, pa.Table]]:
    """Columns without values are left out."""
    users = fixes["user_id"].dictionary_encode().combine_chunks()
    group_of_user = np.array([zlib.crc32(user.encode()) % groups for user in users.dictionary.to_pylist()] + [0])
    user = np.asarray(users.indices.fill_null(len(users.dictionary)) if users.null_count else users.indices)
    fixes = pa.table(
        {"user_id": users, **{n: fixes[n] for n in fixes.column_names[1:] if fixes[n].null_count < len(fixes)}}
    )
    starts = np.flatnonzero(np.r_[True, user[1:] != user[:-1]])
    group = group_of_user[user[starts]]
    if len(starts) > groups:  # else each user's rows lie together, and need not move
        group = group_of_user.astype(np.min_scalar_type(groups))[user]
        order = np.argsort(group, kind="stable")
        fixes, (group, starts) = fixes.take(order), np.unique(group[order], return_index=True)
    for number, start, end in zip(group.tolist(), starts, [*starts[1:], len(user)], strict=True):
        block = fixes.slice(start, end - start)
        if len(users.dictionary) > _FEW_USERS:  # each block would carry every id
            used = block["user_id"].combine_chunks().indices.dictionary_encode()
            own = pa.DictionaryArray.from_arrays(used.indices, users.dictionary.take(used.dictionary))
            block = block.set_column(0, "user_id", own)
        yield number, block


@dataclass(frozen=True)
class _Analysis:
    settings: Preparation
    stored: TraceTables
    resumed: pa.Table
    file_ids: pa.Array  # by rank
    rank_type: np.dtype
    is_new: np.ndarray  # by rank
    outputs: dict[str, tuple[pa.Schema, str]]  # each table's schema and scratch folder

    def __call__(self, group: tuple[int, list[Block]]) -> Report:
        from .resuming import Stretches  # only the tasks need numba
        from .trace_trips import cut_fixes, cut_pings

        settings, (number, blocks) = self.settings, group
        fixes = pa.concat_tables(self._read(*block[:3]) for block in blocks)
        if len(self.resumed):  # of equal fixes, the first file's is kept
            fixes = fixes.take(np.argsort(fixes["file_rank"].to_numpy(), kind="stable"))
        with_context = self.resumed.filter(pc.not_equal(self.resumed["since"], TRACE_START))["user_id"].combine_chunks()
        cut = (cut_pings if settings.input.pings else cut_fixes)(fixes, settings, with_context)
        stretches = Stretches(cut.kept, cut.is_restart, cut.arrivals, self.resumed, cut.radius_m)
        counts, recent = stretches.counts(fixes, settings.timezone)
        # Fixes that are unusable by themselves were counted when their file was new.
        counts = counts.filter(np.asarray(counts["since"].is_valid()) | self.is_new[counts["file_rank"].to_numpy()])
        extras = fixes.select(list(stored_names(settings.input.extra_columns).values()))
        for table, (rows, first_fix) in zip(self.stored.found, cut.found, strict=True):
            self._save(table, number, stretches.holding(rows, first_fix, extras))
        self._save(self.stored.counts, number, counts)
        self._save(self.stored.recent, number, recent)
        return {name: pairs.tolist() for name, pairs in count_intervals(*cut.kept.arrays).items()}

    def _read(self, location: str, start: int, size: int) -> pa.Table:
        with (
            storage.reaching(location) as (system, path),
            system.open_input_file(path) if storage.is_remote(location) else pa.memory_map(path) as file,
        ):
            file.seek(start)
            block = pa.ipc.open_stream(file.read_buffer(size)).read_all()
        there, schema = block.column_names, self._schema
        return pa.table(
            [block[f.name] if f.name in there else pa.nulls(len(block), f.type) for f in schema], schema=schema
        )

    @cached_property
    def _schema(self) -> pa.Schema:
        left_out = self.stored.owner, "file_id", "since"
        stored = {f.name: f.type for f in self.outputs[self.stored.recent.name][0] if f.name not in left_out}
        return pa.schema(
            {"user_id": IDS, **stored, REASON: pa.string(), "file_rank": pa.from_numpy_dtype(self.rank_type)}
        )

    def _save(self, table: Table, number: int, rows: pa.Table) -> None:
        schema, folder = self.outputs[table.name]
        if "file_id" in schema.names:
            rows = rows.append_column("file_id", self.file_ids.take(rows["file_rank"]))
        _save(
            f"{folder}/{number}", rows.rename_columns({"user_id": self.stored.owner}).select(schema.names).cast(schema)
        )
