"""The release, and the format of what it stores."""

from .errors import MobilityError

__version__ = "0.1.0"
FORMAT_VERSION = 2


def check_format(version: int, what: str) -> None:
    if version > FORMAT_VERSION:
        raise MobilityError(
            f"{what} has format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade mobility."
        )
