"""Models of where people go next.

Imports inside the package are relative, so that a registered model can carry a copy under its own name.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from .core.telemetry import keep_private
from .errors import MobilityError
from .version import __version__

if TYPE_CHECKING:
    from collections.abc import Mapping
    from os import PathLike
    from typing import Any

    from .project import Project

__all__ = ["MobilityError", "__version__", "open", "synthetic_people"]

keep_private()


def open(config: str | PathLike[str] | Mapping[str, Any], *overrides: str) -> Project:
    """Open the project that a YAML file or a mapping describes; overrides are `key=value`."""
    from .config import load_config
    from .project import Project

    return Project(load_config(config, overrides))


def synthetic_people(folder: str | PathLike[str], count: int = 60, days: int = 28) -> Path:
    """Write the demo's generated fixes and roads under `folder`, and return the path of a config for them."""
    from .cli.demo import write_people

    return write_people(Path(folder), count, days)
