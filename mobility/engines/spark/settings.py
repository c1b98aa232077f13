"""Which Spark to use."""

from ...core.settings import Settings


class SparkSettings(Settings):
    master: str | None = None  # None: the submitter's, or all local cores
    memory: str = "2g"
    conf: dict[str, str | int | float | bool] = {}  # noqa: RUF012
