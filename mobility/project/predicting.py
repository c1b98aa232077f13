"""Turns files of visits, raw fixes or trips into a served model's input, without Spark."""

from collections import Counter
from contextlib import suppress

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..config import Config
from ..core.progress import say
from ..errors import MobilityError
from ..sources.files import File
from ..sources.frames import all_usable
from ..sources.layouts import FIXES, TRIP_QUERIES, VISIT_QUERIES, Layout, comparable, holds_visits
from ..sources.rows import EMPTY_ROW, REASON
from ..sources.source import list_source, open_source, read_header


def read_queries(location: str, config: Config) -> pd.DataFrame:
    if config.task == "destination":
        rows = _read(list_source(location, TRIP_QUERIES), TRIP_QUERIES, config)
        rows = rows.filter(pc.not_equal(rows[REASON], EMPTY_ROW).fill_null(True))
        return _frame(all_usable(rows, location))  # answers are numbered by row, so none can be left out
    files = list_source(location, FIXES)
    if _holds_visits(files[0], config):
        rows = _read(files, VISIT_QUERIES, config)
        _account(location, Counter(rows[REASON].to_pylist()))
        return _frame(rows.filter(rows[REASON].is_null()))
    return _stays(location, _read(files, FIXES, config), config)


def _read(files: list[File], layout: Layout, config: Config) -> pa.Table:
    # The mapping describes the training files. A file that has our own names needs none.
    present = {comparable(name) for name in read_header(files[0], layout, config.input)}
    columns = {ours: theirs for ours, theirs in config.input.columns.items() if comparable(theirs) in present}
    return open_source(files, layout, config.input.model_copy(update={"columns": columns}), config.timezone).read_all()


def _holds_visits(file: File, config: Config) -> bool:
    """A file that could be either is what the project was trained on."""
    headers = {}
    for layout in (VISIT_QUERIES, FIXES):
        with suppress(MobilityError):
            headers[layout.name] = read_header(file, layout, config.input)
    if file.format in (".plt", ".gpx") or list(headers) == ["fixes"]:
        return False
    return bool(config.input.visits) or holds_visits(headers.get("visits", ()), config.input.columns)


def _frame(rows: pa.Table) -> pd.DataFrame:
    return rows.select([name for name in rows.column_names if rows[name].null_count < len(rows)]).to_pandas()


def _account(location: str, counts: Counter[str | None]) -> None:
    rejected = ", ".join(f"{rows:,} {reason}" for reason, rows in counts.items() if reason and rows)
    if not counts[None]:
        raise MobilityError(f"{location} has no usable row: {rejected}.")
    if rejected:
        say(f"Left out of {counts.total():,} rows: {rejected}")


def _stays(location: str, fixes: pa.Table, config: Config) -> pd.DataFrame:
    from ..prepare.traces import analyse_traces

    traces = analyse_traces(fixes, config.clean, config.stays, config.timezone)
    _account(location, traces.counts)
    stays = traces.stays.drop_columns("fixes").to_pandas()
    if stays.empty:
        raise MobilityError(f"{location} holds no stay of {config.stays.model_dump()['min_duration']} to predict from.")
    if without := len(traces.fix_days["user_id"].unique()) - stays["user_id"].nunique():
        say(f"No prediction for {without:,} users, whose fixes hold no stay")
    # A last stay that no later fix ended is still going on.
    going_on = ~stays.duplicated("user_id", keep="last") & (stays["finished_at"] == stays["last_seen_at"])
    return stays.assign(as_of=stays["last_seen_at"].where(going_on))
