"""Fixes to stays, in two rounds of tasks. Fixes go between them as Arrow blocks in scratch files, never as rows."""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..core import storage
from ..core.schemas import FIX_DAYS, STAYS
from ..engines.spark.engine import Report
from ..sources.layouts import FIXES
from ..sources.rows import row_schema
from .frames import Portion, portions_of
from .limits import refuse_early
from .quality import added_up
from .runner import Findings, StageRunner
from .settings import CleanRules, StayRules

_GROUP_FIXES = 1_000_000
_FEW_USERS = 100
Block = tuple[int, int, int]  # the portion whose file holds it, and its first byte and size there


def build(run: StageRunner) -> Findings:
    engine, source, settings = run.engine, run.source, run.settings
    refuse_early(source)
    groups = max(4 * engine.cores, source.estimated_rows // _GROUP_FIXES)
    blocks, sizes, folder = defaultdict(list), defaultdict[int, int](int), engine.scratch_folder()
    for portion, report in enumerate(engine.map(partial(_sort_into_groups, groups, folder), *portions_of(source))):
        for group, start, size, fixes in report["blocks"]:
            blocks[group].append((portion, start, size))
            sizes[group] += fixes

    found = {table: engine.scratch_folder() for table in (STAYS, FIX_DAYS)}
    analyse = partial(_analyse, settings.clean, settings.stays, settings.timezone, folder, list(found.values()))
    reports = engine.map(analyse, list(blocks.items()), list(sizes.values()))
    counts = added_up(report["counts"] for report in reports)
    run.check_kept(counts)
    for table, parts in found.items():
        run.write(table, engine.read_parquet(parts, table.schema))
    intervals = {name: np.sum([report[name] for report in reports], axis=0).tolist() for name in ("gaps", "steps")}
    return Findings({"fixes": counts}, {"intervals": intervals})


def _sort_into_groups(groups: int, folder: str, portion: Portion) -> Report:
    """Write a portion's fixes in blocks, each of one group of users."""
    blocks = []
    with storage.reaching(f"{folder}/{portion.number}") as (system, path), system.open_output_stream(path) as file:
        for group, fixes in (block for rows in portion.read() for block in _by_group(rows, groups)):
            start = file.tell()
            with pa.ipc.new_stream(file, fixes.schema) as writer:
                writer.write(fixes)
            blocks.append((group, start, file.tell() - start, len(fixes)))
    return {"blocks": blocks}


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


def _analyse(
    clean: CleanRules, rules: StayRules, timezone: str, folder: str, out: list[str], group: tuple[int, list[Block]]
) -> Report:
    from .traces import analyse_traces  # only the tasks need numba

    number, blocks = group
    with storage.reaching(folder) as (system, path):
        schema = row_schema(FIXES).set(0, pa.field("user_id", pa.dictionary(pa.int32(), pa.string())))
        parts = []
        for portion, start, size in blocks:
            with system.open_input_file(f"{path}/{portion}") as file:
                file.seek(start)
                block = pa.ipc.open_stream(file.read_buffer(size)).read_all()
            columns = [block[f.name] if f.name in block.schema.names else pa.nulls(len(block), f.type) for f in schema]
            parts.append(pa.table(columns, schema=schema))
    found = analyse_traces(pa.concat_tables(parts), clean, rules, timezone)
    for location, rows in zip(out, (found.stays, found.fix_days), strict=True):
        with storage.reaching(f"{location}/{number}.parquet") as (system, path):
            pq.write_table(rows, path, filesystem=system)
    return {"counts": list(found.counts.items()), **{name: pairs.tolist() for name, pairs in found.intervals.items()}}
