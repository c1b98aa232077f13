"""The user's own columns that are known in advance, such as weather or events, as numbers by step and region."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from ...core.clock import DAY_S, HOUR_S, epoch_seconds, local_seconds
from ...core.steps import Steps
from .samples import Series

_MOST_CATEGORIES = 8
_REGULAR_SHARE, _LONGEST_SPACING_S = 0.8, 6 * HOUR_S
_MOST_DEVIATIONS = 6


@dataclass(frozen=True)
class Covariate:
    """A column of numbers, or whether a column of text has one of its values, or any."""

    column: str
    is_text: bool
    category: str | None
    holds_s: int  # for how long after its time a row holds; 0 is for its own step
    # A measurement has a value for most steps, so a missing one is unknown. For an event it means that there is none.
    is_measurement: bool
    centre: float = 0
    scale: float = 1


def covariates_of(rows: pa.Table, training: Steps) -> list[Covariate]:
    """Those that vary within the training period."""
    frame, found = _as_frame(rows), []
    frame = frame[frame["seconds"].between(training.edges_s[0] - DAY_S, training.edges_s[-1], "left")]
    for column, own in frame.groupby("column"):
        times_s, numbers = np.unique(own["seconds"]), own["number"].dropna()
        holds_s = _holds_s(times_s, training.timezone)
        if len(numbers) * 2 < len(own):
            categories = own["text"].str.casefold().value_counts().sort_index().nlargest(_MOST_CATEGORIES)
            repeated = categories.index[(categories > 2) & (categories < len(own))]
            found += [Covariate(str(column), True, category, holds_s, False) for category in (None, *repeated)]
            continue
        covered = len(np.unique(_spread(own, holds_s, training)["step"]))
        is_measurement = 2 * covered > len(training) and 2 * len(own) > len(times_s) * own["region_id"].nunique()
        centre = numbers.mean() * is_measurement
        if (scale := np.sqrt(np.mean((numbers - centre) ** 2))) > 0:
            found.append(Covariate(str(column), False, None, holds_s, is_measurement, float(centre), float(scale)))
    return found


def _holds_s(times_s: np.ndarray, timezone: str) -> int:
    """A date holds all day, and one of regular readings until the next."""
    if not np.any(local_seconds(times_s, timezone) % DAY_S):
        return DAY_S
    gaps, counts = np.unique_counts(np.append(np.diff(times_s), 0))
    is_regular = counts.max() >= _REGULAR_SHARE * counts.sum() and gaps[counts.argmax()] <= _LONGEST_SPACING_S
    return int(gaps[counts.argmax()]) if is_regular else 0


def _as_frame(rows: pa.Table) -> pd.DataFrame:
    return rows.drop_columns("time").to_pandas().assign(seconds=epoch_seconds(rows["time"]))


def _spread(rows: pd.DataFrame, holds_s: int, steps: Steps) -> pd.DataFrame:
    """Each row once for every step that it holds in."""
    seconds = rows["seconds"].to_numpy()
    ends_s = seconds + max(holds_s, 1)
    if holds_s == DAY_S and len(rows):
        days = Steps.spanning(seconds.min(), seconds.max(), DAY_S, steps.timezone)
        ends_s = days.edges_s[days.at(seconds) + 1]
    first = np.maximum(steps.at(seconds), 0)
    count = np.maximum(steps.first_from(ends_s) - first, 0)
    step = np.repeat(first - np.cumsum(count) + count, count) + np.arange(count.sum())
    return rows.iloc[np.repeat(np.arange(len(rows)), count)].assign(step=step)


@dataclass(frozen=True)
class KnownAhead:
    """For each covariate, its scaled mean by `step` and `region_id`, which is "" for the whole city."""

    covariates: list[Covariate]
    values: list[pd.DataFrame]
    starts_s: np.ndarray

    @classmethod
    def of(cls, rows: pa.Table, covariates: list[Covariate], steps: Steps) -> Self:
        frame, values = _as_frame(rows).fillna({"region_id": ""}), []
        for each in covariates:
            own = _spread(frame[frame["column"] == each.column], each.holds_s, steps)
            if each.is_text:
                value = own["text"].notna() if each.category is None else own["text"].str.casefold() == each.category
            else:
                value = ((own["number"] - each.centre) / each.scale).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
            means = own.assign(value=value.astype(float)).groupby(["step", "region_id"])["value"].mean()
            values.append(means.dropna().reset_index())
        return cls(covariates, values, steps.starts_s)

    def lacking(self, steps: np.ndarray) -> list[str]:
        """The measurements that have no value for some of these steps."""
        return [
            each.column
            for each, values in zip(self.covariates, self.values, strict=True)
            if each.is_measurement and not np.isin(steps, values["step"]).all()
        ]

    def by_series(self, steps: Steps, series: Series) -> list[np.ndarray]:
        """[steps, series] each, or [steps, 1] if no region has its own. A pair has the mean of its ends.

        A measurement is NaN where it is unknown.
        """
        found, first = [], np.searchsorted(self.starts_s, steps.edges_s[0])
        ends = np.stack([series.origin, series.destination])
        regions, column = np.unique_inverse(np.where(ends < 0, ends[::-1], ends))
        for each, values in zip(self.covariates, self.values, strict=True):
            values = values[values["step"].between(first, first + len(steps), "left")]
            step, value = values["step"].to_numpy() - first, values["value"].to_numpy()
            region = pd.Index(["", *series.ids[regions]]).get_indexer(values["region_id"])
            grid = np.full((len(steps), 1), np.nan if each.is_measurement else 0, np.float32)
            grid[step[region == 0], 0] = value[region == 0]
            if np.any(own := region > 0):
                grid = np.repeat(grid, len(regions), axis=1)
                grid[step[own], region[own] - 1] = value[own]
                grid = (grid[:, column[0]] + grid[:, column[1]]) / 2
            found.append(grid)
        return found
