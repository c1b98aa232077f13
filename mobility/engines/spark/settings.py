"""Which Spark to use."""

import os
from typing import Literal

from pydantic import Field

from ...core.settings import Settings


class SparkSettings(Settings):
    # auto: jvm under spark-submit, with an active session, or where `master` or `conf` is set; else embedded.
    engine: Literal["auto", "embedded", "jvm"] = "auto"
    master: str | None = None  # None: the submitter's, or all local cores; sc://HOST is a Connect server
    memory: str = Field(default="2g", pattern=r"^(?i:\d+[kmgt]b?)$")
    conf: dict[str, str | int | float | bool] = {}  # noqa: RUF012

    @property
    def connect_url(self) -> str | None:
        url = self.master or os.environ.get("SPARK_REMOTE", "")
        return url if url.startswith("sc://") else None

    @property
    def memory_bytes(self) -> int:
        size = self.memory.lower().removesuffix("b")
        return int(size[:-1]) << 10 * (1 + "kmgt".index(size[-1]))
