"""Takes people out of the tables for good, and makes the derived tables again, if need be without any file."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..core import storage
from ..core.manifest import DRAFT, Manifest, StageRecord
from ..core.progress import say
from ..core.schemas import DAILY_QUALITY, PLACE_POIS, PLACES, TRAINING_MOVES, TRANSITIONS, Table
from ..core.splits import TRAIN
from ..core.stage import Stage
from ..core.tables import Edit, Tables
from ..core.workspace import Workspace, fingerprint
from ..engines.spark.engine import Engine, open_engine
from ..errors import MobilityError
from ..sources.files import File
from ..sources.forgotten import Forgotten
from .runner import StageRunner
from .settings import Preparation

_SHORT_ROWS = 1_000_000


def people_on_disk(tables: Tables, declared: Iterable[Table]) -> set[str]:
    """Everyone in any data file of these tables, since old versions and killed writes are on disk too."""
    people: set[str] = set()
    for table in (table for table in declared if table.person):
        for ids in _stored_values(tables.path(table.name), str(table.person)):
            people.update(ids.unique().drop_null().to_pylist())
    return people


def _stored_values(location: str, column: str) -> Iterator[pa.ChunkedArray]:
    system, _ = storage.file_system(location)
    for file in storage.listing(location, recursive=True):
        if file.extension == "parquet" and "_delta_log" not in file.path:
            # A killed write leaves files without a footer.
            with suppress(pa.ArrowInvalid), pq.ParquetFile(system.open_input_file(file.path)) as stored:
                for group in range(stored.num_row_groups * (column in stored.schema_arrow.names)):
                    yield stored.read_row_group(group, [column])[0]


def erase(tables: Tables, declared: Collection[Table], people: Collection[str], forgotten: Forgotten) -> int:
    """Returns how many rows were theirs. A table that does not say whose its rows are goes whole."""
    draft = Tables(tables.root, Manifest.load(tables.root, DRAFT) or Manifest())
    names = {*tables.names(), *draft.names(), *(table.name for table in declared)}
    names -= {table.name for table in declared if table.is_impersonal}
    edits: dict[str, Edit | None] = dict.fromkeys(sorted(names))
    edits |= {table.name: partial(_without, table.person, people) for table in declared if table.person}
    return tables.rewrite(edits | {DAILY_QUALITY.name: partial(_unnamed, forgotten)})


def _without(column: str, people: Collection[str], rows: pa.Table) -> pa.Table:
    if column not in rows.column_names:
        return rows
    return rows.filter(pc.invert(pc.is_in(rows[column], pa.array(people, pa.string()))))


def _unnamed(forgotten: Forgotten, days: pa.Table) -> pa.Table:
    theirs = pa.array(filter(forgotten.named_by, days["file"].unique().drop_null().to_pylist()), pa.string())
    names = pc.if_else(pc.is_in(days["file"], theirs), None, days["file"])
    return days.set_column(days.column_names.index("file"), "file", names)


class FromFacts(StageRunner):
    """Runs the stages that follow the stored facts. Made before an erasure, and run after it."""

    def __init__(self, stages: Sequence[Stage], settings: Preparation, workspace: Workspace) -> None:
        self._gone: set[str] = set()
        super().__init__(stages, settings, workspace)
        self._derived = stages[stages.index(self._facts) + 1 :]
        # What a map that has gone said about each place, such as its POIs, is held in memory over the erasure.
        self._held = {
            table.name: self.tables.read(table.name)
            for stage in self._derived
            for table in stage.writes
            if self._gone.intersection(stage.files) and _describes_places(table, stage) and self.tables.has(table.name)
        }

    @property
    def has_expired(self) -> bool:
        return False

    def run(self) -> None:
        self.forgotten = Forgotten.of(self.workspace)
        self._load()
        super().run()

    def _list(self, key: str) -> list[File]:
        with suppress(MobilityError):
            return [] if key == self._main else super()._list(key)
        self._gone.add(key)
        return []

    def _load(self) -> None:
        self.tables = self._committed = Tables.at(self.workspace.tables)

    @cached_property
    def engine(self) -> Engine:
        engine = self._cleanup.enter_context(open_engine(self.settings.spark, self.workspace))
        engine.is_short = sum(self.tables.count(table.name) for table in self._facts.writes) < _SHORT_ROWS
        return engine

    def _bring_up_to_date(self, stage: Stage) -> None:
        gone, about_places = (
            self._gone.intersection(stage.files),
            [t for t in stage.writes if _describes_places(t, stage)],
        )
        can_stay = all(table.person or table.is_impersonal or table in about_places for table in stage.writes)
        if stage in self._derived and not (gone and can_stay):
            return super()._bring_up_to_date(stage)
        record = self._committed.manifest.stages.get(stage.title, StageRecord(digest=""))
        # No run from the files has this digest, so the next one looks at them afresh.
        record = record.model_copy(update={"digest": fingerprint(self.forgotten.digests)})
        if stage not in self._derived:
            return self._adopt(stage.title, record)
        say(f"{stage.title}: kept without them, since input.{min(gone)} has gone")
        for table in about_places:
            rows, key = self._held.get(table.name, table.schema.empty_table()), table.schema.names[0]
            self.write(table, rows.filter(pc.is_in(rows[key], self.tables.read(stage.reads[0].name, [key])[key])))
        self.tables = self.tables.with_stage(stage.title, record, [table.name for table in stage.writes])


def _describes_places(table: Table, stage: Stage) -> bool:
    """Whether its rows are about those of the first table that the stage reads, as `place_pois` is about `places`."""
    has_same_key = bool(stage.reads) and table.schema.names[0] == stage.reads[0].schema.names[0]
    return has_same_key and not (table.person or table.is_impersonal)


def recounting(tables: Tables) -> Callable[[], None]:
    """For format 1, whose tables are too few for today's stages. Asked before an erasure, and called after it."""
    held = {table.name: tables.read(table.name) for table in (PLACES, PLACE_POIS)}

    def recount() -> None:
        left, training = Tables.at(tables.root), f"FILTER (WHERE split = '{TRAIN}')"
        counts = left.query(
            f"""SELECT place_id, count(*) {training} AS train_visits, count(DISTINCT user_id) {training} AS train_users
                FROM visits GROUP BY 1"""
        )
        places = held[PLACES.name].drop_columns(counts.column_names[1:]).join(counts, "place_id", join_type="inner")
        pois = held[PLACE_POIS.name]
        rows = {
            PLACES.name: places.select(held[PLACES.name].column_names),
            PLACE_POIS.name: pois.filter(pc.is_in(pois["place_id"], counts["place_id"])),
            TRANSITIONS.name: left.query(
                f"""SELECT from_place_id, to_place_id, count(*) AS transitions, count(DISTINCT user_id) AS users
                    FROM ({TRAINING_MOVES}) GROUP BY 1, 2"""
            ),
        }
        left = left.commit("Totals, of format 1", StageRecord(digest=""), rows)
        left.manifest.model_copy(update={"state": fingerprint(left.manifest.stages)}).save(left.root)

    return recount
