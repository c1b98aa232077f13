"""Brings a project's tables up to date."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ..core.workspace import Workspace
from ..errors import MobilityError
from .destination import prepare_destination
from .next_location import prepare_next_location
from .quality import record_quality
from .settings import Preparation
from .stage import StageRunner

STAGES = {"next-location": prepare_next_location, "destination": prepare_destination}


@contextmanager
def running(settings: Preparation, workspace: Workspace) -> Iterator[StageRunner]:
    with ExitStack() as cleanup, _plain_errors():
        yield StageRunner(settings, workspace, cleanup)


def prepare(settings: Preparation, workspace: Workspace) -> None:
    with running(settings, workspace) as run:
        STAGES[settings.task](run)
        record_quality(run.tables, run.quality)


@contextmanager
def _plain_errors() -> Iterator[None]:
    """A reader's error inside a Spark task reaches the driver as a line in a traceback."""
    try:
        yield
    except MobilityError:
        raise
    except Exception as error:
        if found := re.search(r"errors\.MobilityError: (.+)", str(error)):
            raise MobilityError(found[1]) from error
        raise
