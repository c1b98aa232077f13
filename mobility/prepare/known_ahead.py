"""The values of `input.known_ahead`, one to a row."""

from ..core.progress import say
from ..sources.known_ahead import by_value
from ..sources.known_ahead_files import read_known_ahead
from .demand_tables import KNOWN_AHEAD
from .runner import Findings, StageRunner


def build(run: StageRunner) -> Findings:
    rows = by_value(read_known_ahead(run.files["known_ahead"], run.settings.input, run.settings.timezone))
    for column in rows.group_by("column").aggregate([("number", "count"), ("text", "count")]).to_pylist():
        if 0 < (unread := column["text_count"] - column["number_count"]) <= column["number_count"]:
            say(f"  {unread:,} values of {column['column']!r} are not numbers, and are taken as missing")
    run.write(KNOWN_AHEAD, rows)
    return Findings()
