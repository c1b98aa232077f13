"""Asks a registered model about files or a DataFrame, read as the config reads its input, without Spark."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..config import Config
from ..core.progress import say
from ..core.task import Task
from ..core.workspace import Workspace
from ..errors import MobilityError
from ..serving.requests import FrameRequest, Request
from ..serving.stay_rules import completed
from ..serving.stored import Card
from ..sources.files import TRACKS, File
from ..sources.forgotten import Forgotten
from ..sources.known_ahead_files import read_known_ahead
from ..sources.layouts import FIXES, KNOWN_AHEAD, Layout, comparable
from ..sources.rows import EMPTY_ROW, REASON
from ..sources.source import list_source, open_source, read_header
from ..sources.times import Clock


def predict(
    task: Task, config: Config, workspace: Workspace, model: Any, source: Any, top: int, as_of: object
) -> pd.DataFrame:
    card = card_of(model.get_raw_model(), task, config)
    inputs, forgotten = config.input, Forgotten.of(workspace, config.privacy.forget_list)
    request: Request
    if isinstance(source, pd.DataFrame):
        clock = Clock("UTC" if inputs.clock == "utc" else config.timezone, inputs.date_order)
        request = _Frame(source, clock, card.text_ids, columns=inputs.columns, config=config, forgotten=forgotten)
    else:
        files = list_source(str(source), FIXES)
        request = _Files(files, name=str(source), columns=inputs.columns, config=config, forgotten=forgotten)
    rows = task.module("requests").read(request, card, as_of)
    filled = [name for name in rows.column_names if rows[name].null_count < len(rows)]
    answer = model.predict(rows.select(filled).to_pandas(), params={"top": top})
    for note in answer.attrs.get("notes", ()):
        say(note)
    return answer


def card_of(predictor: Any, task: Task, config: Config) -> Card:
    """As this release has it. Format 1 did not say whether its visits came from fixes, or by which thresholds."""
    card = Card(**asdict(predictor.card))
    if card.task != task.name:
        raise MobilityError(f"That is a {card.task} model, and the config's task is {task.name}.")
    if card.stay_rules or (card.format == 1 and config.input.fixes):
        return replace(card, stay_rules=completed(card.stay_rules, config.model_dump(mode="json")))
    return card


@dataclass(kw_only=True)
class _AsPrepared(Request):
    """Bad rows and forgotten people are left out, and counted."""

    config: Config
    forgotten: Forgotten

    def known_ahead(self) -> pa.Table | None:
        inputs = self.config.input
        if not inputs.known_ahead:
            return None
        return read_known_ahead(list_source(inputs.known_ahead, KNOWN_AHEAD), inputs, self.config.timezone)

    def usable(self, rows: pa.Table) -> pa.Table:
        self.account(Counter(rows[REASON].to_pylist()))
        return rows.filter(rows[REASON].is_null())

    def note(self, message: str) -> None:
        say(message)

    def _remembered(self, rows: pa.Table) -> pa.Table:
        return self.forgotten.blank(rows) if "user_id" in rows.column_names else rows


@dataclass
class _Frame(_AsPrepared, FrameRequest):
    def typed(self, layout: Layout) -> pa.Table:
        return self._remembered(FrameRequest.typed(self, layout))


@dataclass
class _Files(_AsPrepared):
    files: list[File]

    def header(self, layout: Layout) -> Sequence[str] | None:
        if layout is FIXES or self.files[0].format not in TRACKS:
            with suppress(MobilityError):
                return read_header(self.files[0], layout, self.config.input)
        return None

    def typed(self, layout: Layout) -> pa.Table:
        # The mapping describes the training files. A file that has our own names needs none.
        present = set(map(comparable, self.header(layout) or self.columns.values()))
        columns = {
            ours: theirs
            for ours, theirs in self.columns.items()
            if comparable(theirs) in present or f"/{theirs}=" in self.files[0].path
        }
        settings = self.config.input.model_copy(update={"columns": columns})
        rows = open_source(self.files, layout, settings, self.config.timezone).read_all()
        return self._remembered(rows.filter(pc.not_equal(rows[REASON], EMPTY_ROW).fill_null(True)))
