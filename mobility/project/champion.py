"""What is known of the champion: its age, where its data ended, and how it has scored since."""

import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any, Self
from zoneinfo import ZoneInfo

from ..core.tables import Tables
from ..core.task import Task
from ..engines.mlflow.registry import OWN_FOLDER, Registry, load_served, loading
from ..errors import MobilityError
from ..serving.stored import BEFORE_REFIT, Card

DATA_UNTIL = "data_until"  # a version's tag: the last whole day of the tables that it was trained on
_SCORED_DAYS = 7


@dataclass(frozen=True)
class Champion:
    registry: Registry
    timezone: ZoneInfo
    version: str
    trained_at: datetime
    data_until: date | None

    @classmethod
    def of(cls, registry: Registry, timezone: str) -> Self | None:
        if (version := registry.champion()) is None:
            return None
        (created_s, tags), zone = registry.describe(version), ZoneInfo(timezone)
        until = date.fromisoformat(tags[DATA_UNTIL]) if DATA_UNTIL in tags else None
        if until is None:  # an earlier release's version, or another program's
            with suppress(MobilityError, OSError):
                until = datetime.fromtimestamp(
                    Card.load(registry.download(None) / OWN_FOLDER).trained_until, zone
                ).date()
        return cls(registry, zone, version, datetime.fromtimestamp(int(created_s), UTC), until)

    @property
    def age_days(self) -> float:
        return round((time.time() - self.trained_at.timestamp()) / timedelta(days=1).total_seconds(), 1)

    def later_score(self, task: Task, tables: Tables, last_day: date | None) -> dict[str, Any] | None:
        """As it is served, on those rows of the data's last week that came after all it has learned from."""
        if not (last_day and self.data_until and last_day > self.data_until):
            return None
        kept, sys.dont_write_bytecode = sys.dont_write_bytecode, True  # the model's code may lie in the workspace
        try:
            folder = self.registry.download(f"models:/{self.registry.model}/{self.version}")
            model, later = load_served(folder).get_raw_model(), task.module("later")
            after_s = max(model.card.trained_until, self._end_s(last_day - timedelta(days=_SCORED_DAYS)) - 1)
            if not (folder / OWN_FOLDER / BEFORE_REFIT).exists():  # then its card omits the rows that chose it
                after_s = max(after_s, self._end_s(self.data_until) - 1)
            with loading(folder):
                total, count = later.score_after(tables, model, after_s, self._end_s(last_day))
        except MobilityError:  # it no longer runs, or is another task's
            return None
        finally:
            sys.dont_write_bytecode = kept
        about = {"version": int(self.version), "since": datetime.fromtimestamp(after_s + 1, self.timezone).isoformat()}
        return {**about, "targets": int(count), later.METRIC: total / count} if count else None

    def _end_s(self, day: date) -> int:
        return int(datetime.combine(day + timedelta(days=1), datetime.min.time(), self.timezone).timestamp())
