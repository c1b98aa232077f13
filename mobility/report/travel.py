"""Figures of trips, for any task that has them. A group is shown only if enough people, or else trips, are in it."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ..core.schemas import OTHER
from . import charts, maps
from .parts import Figure, Link, ReportInputs

FLOW_LINES, TOP = 200, 10
_STRAY_SHARE, _MOST_DAYS = 0.001, 4000
_SHARES = {
    "purpose": (("home", "work", "other"), "By where a trip ends. Home and work are labelled by rule."),
    "mode": (("walk", "bike", "motorised", "unknown"), "Judged from the fixes; unknown where they are too few."),
}


def counted(inputs: ReportInputs, keys: str, of_flows: bool = False) -> str:
    """SQL for each group's trips, `n`, and whether it `is_shared`. `of_flows` lets the smaller table answer."""
    source, total = ("flows", "sum(trips)") if of_flows and not inputs.has_people else ("trips", "count(*)")
    sharers = "count(DISTINCT user_id)" if inputs.has_people else total
    groups = ", ".join(str(at + 1) for at in range(keys.count(" AS ")))
    return f"SELECT {keys}, {total} AS n, {sharers} >= {inputs.min_shared} AS is_shared FROM {source} GROUP BY {groups}"


def trip_figures(inputs: ReportInputs, wide: bool = True) -> Iterator[Figure]:
    """Trips per day, and the shares of purposes and modes where they are known."""
    columns = inputs.tables.columns("trips") if inputs.tables.has("trips") else []
    if "start_day" in columns:
        yield from _per_day(inputs, wide)
    for column in _SHARES:
        if column in columns and (column != "mode" or inputs.input.fixes):  # visits show nothing of the way
            yield from _shares(inputs, column)


def _per_day(inputs: ReportInputs, wide: bool) -> Iterator[Figure]:
    days = inputs.tables.query(counted(inputs, "start_day AS day")).to_pandas(date_as_object=False)
    shown = days[days["is_shared"]].set_index("day")["n"].sort_index()
    if len(shown) < 2:
        return
    usual = shown[shown >= _STRAY_SHARE * shown.median()].index  # a few wrong dates would stretch the axis over years
    dates = pd.date_range(usual[0], usual[-1])[-_MOST_DAYS:]
    labels = [f"{charts.DAYS[day.weekday()]} {day:%Y-%m-%d}" for day in dates]
    ticks = [(at, labels[at][4:]) for at in np.unique(np.linspace(0, len(dates) - 1, 7).astype(int)[1::2]).tolist()]
    blank = f"fewer than {inputs.min_shared} {inputs.sharers}"
    chart = charts.bars(labels, {"trips": shown.reindex(dates)}, "", "trips", ticks=ticks, blank=blank)
    caption = f"{days['n'].sum():,} trips, by the local day on which they began."
    if inputs.has_people:
        travelling = inputs.tables.query("SELECT count(*) FROM (SELECT DISTINCT user_id, start_day FROM trips)")
        caption += f" A person makes {days['n'].sum() / travelling[0][0].as_py():.1f} on a day with any."
    yield Figure(
        "Trips per day", caption + f" Days with {blank} are blank." * (inputs.min_shared > 1), chart, wide=wide
    )


def _shares(inputs: ReportInputs, column: str) -> Iterator[Figure]:
    order, meaning = _SHARES[column]
    groups = inputs.tables.query(counted(inputs, f"coalesce({column}, 'unknown') AS name")).to_pandas()
    total, shown = groups["n"].sum(), groups[groups["is_shared"]].set_index("name")["n"]
    if list(shown.index) == ["unknown"]:
        yield Figure(f"Trips by {column}", f"The fixes are too far apart to tell the {column} of enough trips.")
    elif names := [name for name in order if name in shown.index]:
        chart = charts.bars(names, {"share": shown[names] / total}, column, "share of trips", percent=True)
        caption = f"Of {total:,} trips: {', '.join(f'{name} {shown[name] / total:.0%}' for name in names)}. {meaning}"
        caption += f" A {column} of fewer than {inputs.min_shared} people is left out." * (len(shown) < len(groups))
        yield Figure(f"Trips by {column}", caption, chart)


def shared_pairs(inputs: ReportInputs, among: pd.Index, of_flows: bool = False) -> pd.DataFrame:
    """`origin`, `to` and their trips as `value`, the busiest first, and at most FLOW_LINES from one origin."""
    every = counted(inputs, 'origin_id AS origin, destination_id AS "to"', of_flows)
    pairs = inputs.tables.query(
        f"""SELECT origin, "to", n AS value FROM (
                SELECT *, row_number() OVER (PARTITION BY origin ORDER BY n DESC, "to") AS rank
                FROM ({every}) WHERE is_shared AND "to" != '{OTHER}')
            WHERE rank <= {FLOW_LINES} ORDER BY n DESC, origin, "to" """
    ).to_pandas()
    return pairs[pairs["origin"].isin(among) & pairs["to"].isin(among)]


def top_pairs(pairs: pd.DataFrame, labels: pd.Series, drawn: pd.Index, noun: str) -> Figure:
    rows: list[list] = [
        [*(Link(labels[end], drawn.get_indexer([end])[0]) for end in ends), f"{trips:,}"]
        for *ends, trips in pairs[pairs["origin"] != pairs["to"]][:TOP].itertuples(index=False)
    ]
    return Figure("Top pairs", f"Trips between two different {noun}s.", table=[["from", "to", "trips"], *rows])


def flow_layers(inputs: ReportInputs, places: maps.Places, pairs: pd.DataFrame) -> dict:
    """A map's lines for the busiest pairs. Each place's own destinations become its detail `observed`."""
    empty = f"No {places.noun} is reached from here by {inputs.min_shared} or more {inputs.sharers}."
    places.add_ranking("observed", "Top destinations, in trips", [pairs.groupby("origin").head(TOP)], empty, False)
    drawn = places.rows.index
    pairs = pairs[(pairs["origin"] != pairs["to"]) & pairs["origin"].isin(drawn) & pairs["to"].isin(drawn)][:FLOW_LINES]
    origins, ends = (places.rows.loc[pairs[end]] for end in ("origin", "to"))
    arcs = zip(
        *(maps.positions(side["lon"], side["lat"]) for side in (origins, ends)),
        charts.numbers(pairs["value"] / pairs["value"].max()),
        map("{} → {}: {:,} trips".format, origins["label"], ends["label"], pairs["value"]),
        strict=True,
    )
    legend = {"arcLegend": f"{pairs['value'].min():,} to {pairs['value'].max():,} trips"} if len(pairs) else {}
    return {"arcs": list(arcs), **legend}
