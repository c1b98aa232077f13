"""The feed's health: which days are missing, or far below what is usual for their weekday."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import partial
from itertools import islice, pairwise
from math import sqrt
from statistics import median
from typing import NamedTuple
from zoneinfo import ZoneInfo

from ..core.schemas import DAILY_QUALITY, STAYS
from ..core.tables import Tables

DAY, WEEK = timedelta(days=1), timedelta(days=7)
_REMEMBERED_DAYS = 35
_FAR_BELOW = 0.2  # a holiday or a day of snow leaves more of the usual rows
_STEADY = 0.7  # a feed is judged only while half of its days agree this well with the week before
_SCATTER = 10  # how many of its usual disagreements a day must lie below
_CHANCE = 4.5  # standard deviations of a Poisson count
_MINOR = 0.1  # of a typical day: less may be strays, or the day before running past midnight
_STRAY_ROWS, _STRAY_SHARE = 10, 0.005
_NAMED = 10


class LowDay(NamedTuple):
    day: date
    rows: int
    usual: int


@dataclass(frozen=True)
class Feed:
    last_day: date | None = None  # with more than stray rows
    whole_until: date | None = None  # the same, or the day before if the last is unfinished
    suspect: list[LowDay] = field(default_factory=list)

    def describe(self) -> str:
        named = [
            f"{day} has {rows:,} rows where {usual:,} are usual" if rows else f"{day} is missing"
            for day, rows, usual in self.suspect[:_NAMED]
        ]
        return ", ".join(named) + f", and {len(self.suspect) - _NAMED} more days" * (len(self.suspect) > _NAMED)


def feed_of(tables: Tables, timezone: str, since: date | None) -> Feed:
    """Judges the days after `since`; without one, the last week."""
    if not tables.has(DAILY_QUALITY.name):
        return Feed()
    rows: dict[date, int] = {}
    busiest: dict[str, tuple[int, date]] = {}
    latest = datetime.now(ZoneInfo(timezone)).date()
    kept = tables.read(DAILY_QUALITY.name, ["day", "file", "rows"], "outcome = 'kept' AND day IS NOT NULL AND rows > 0")
    for day, file, count in zip(*kept.to_pydict().values(), strict=True):
        rows[day] = rows.get(day, 0) + count
        busiest[file] = max(busiest.get(file, (0, day)), (count, day))
    rows = {day: count for day, count in rows.items() if day <= latest} or rows
    return judge(rows, since, {day for _, day in busiest.values()}, partial(_share_passed, tables, timezone))


def judge(
    rows: Mapping[date, int], since: date | None, filed: Collection[date], share_passed: Callable[[date], float]
) -> Feed:
    """`filed` are the days that a file is mostly about. `share_passed` says how far into a day its rows reach."""
    if not rows:
        return Feed()
    first, last = _span(rows, filed)
    since = since or last - WEEK
    trusted: dict[date, int] = {}
    suspect, whole_until = [], last
    for day in (first + days * DAY for days in range((last - first).days + 1)):
        count = rows.get(day, 0)
        usual, least = _expected(day, trusted) if day > since or day == last else (0, 0)
        if count >= least:
            trusted[day] = count
        elif day == last and ((passed := share_passed(day)) < 0.5 or count >= passed * least):
            whole_until = last - DAY
        elif day > since:
            suspect.append(LowDay(day, count, round(usual)))
    return Feed(last, whole_until, suspect)


def _span(rows: Mapping[date, int], filed: Collection[date]) -> tuple[date, date]:
    """From the first full day to the last, and on through thin days that follow it closely."""
    half, typical = sum(rows.values()) / 2, 0
    for typical in sorted(rows.values()):  # the day of the median row
        if (half := half - typical) <= 0:
            break
    full = sorted(day for day, count in rows.items() if count >= max(_MINOR * typical, min(typical, _STRAY_ROWS)))
    last, enough = full[-1], max(_STRAY_ROWS, _STRAY_SHARE * rows[full[-1]])
    for day in sorted(day for day in rows if day > full[-1]):
        if (day - last <= WEEK and rows[day] >= enough) or (day - last == DAY and day in filed):
            last = day
    return full[0], last


def _expected(day: date, earlier: dict[date, int]) -> tuple[float, float]:
    """The usual rows of a day, and the fewest that are no cause for doubt, from the days before it in order."""
    recent = list(islice(reversed(earlier.items()), _REMEMBERED_DAYS))
    weekdays = [sorted(count for other, count in recent if other.weekday() == weekday) for weekday in range(7)]
    if not (own := weekdays[day.weekday()]):
        return 0, 0
    middles = [median(counts or [0]) for counts in weekdays]
    served = {weekday: middle for weekday, middle in enumerate(middles) if middle > _MINOR * max(middles)}
    if day.weekday() not in served:
        return 0, 0
    recent = [(other, count) for other, count in recent if other.weekday() in served]
    pairs = [(count, earlier[other - WEEK]) for other, count in recent if other - WEEK in earlier]
    if len(pairs) < len(served):  # a young feed has only its neighbouring days to agree with
        pairs = list(pairwise(count for _, count in recent))
    if (agreement := median([min(pair) / max(*pair, 1) for pair in pairs] or [0])) < _STEADY:
        return 0, 0
    shares = [count / served[other.weekday()] for other, count in recent[:7] if count]
    level = min(1, median(shares or [1]))  # follows a lasting fall
    usual = own[len(own) > 2] * level  # the second lowest, so that one outage does not become the rule
    return usual, min(usual * min(_FAR_BELOW, agreement**_SCATTER), usual - _CHANCE * sqrt(usual))


def _share_passed(tables: Tables, timezone: str, day: date) -> float:
    """How much of this weekday had usually gone by at the time of day that its rows reach."""
    table = next(iter(tables.record(DAILY_QUALITY.name).tables))
    column = "last_seen_at" if table == STAYS.name else "started_at"

    def ask(figure: str, on: date) -> float | None:
        start, end = (datetime(*each.timetuple()[:3], tzinfo=ZoneInfo(timezone)) for each in (on, on + DAY))
        seconds = f"to_unixtime({column}) - {start.timestamp():.0f}"
        where = f"{column} >= '{start.isoformat()}' AND {column} < '{end.isoformat()}'"
        sql = f"WITH one_day AS (SELECT {seconds} AS into_s FROM {table} WHERE {where}) SELECT {figure} FROM one_day"
        return tables.query(sql)[0][0].as_py()

    reached_s = ask("approx_percentile_cont(into_s, 0.9)", day) or 0  # not the latest, which may be a stray
    before = f"avg(CASE WHEN into_s <= {reached_s} THEN 1.0 ELSE 0.0 END)"
    shares = (ask(before, day - weeks * WEEK) for weeks in range(1, _REMEMBERED_DAYS // 7 + 1))
    return next((float(share) for share in shares if share is not None), 0)
