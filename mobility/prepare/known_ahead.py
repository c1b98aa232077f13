"""The values of `input.known_ahead`, one to a row."""

from ..sources.known_ahead import by_value, read_known_ahead
from .demand_tables import KNOWN_AHEAD
from .runner import Findings, StageRunner


def build(run: StageRunner) -> Findings:
    run.write(
        KNOWN_AHEAD, by_value(read_known_ahead(run.files["known_ahead"], run.settings.input, run.settings.timezone))
    )
    return Findings()
