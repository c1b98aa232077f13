"""The tasks by name. A new one is a folder and an entry here."""

from pathlib import Path

from ..core.task import Predictor, Task
from .demand.task import DEMAND
from .destination.task import DESTINATION
from .next_location.task import NEXT_LOCATION

# A config that names no task gets the first one that reads its input.
TASKS: dict[str, Task] = {task.name: task for task in (NEXT_LOCATION, DESTINATION, DEMAND)}


def load_predictor(folder: Path) -> Predictor:
    from ..serving.stored import Card

    return TASKS[Card.load(folder).task].predictor(folder)
