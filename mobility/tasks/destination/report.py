"""The destination half of a report: flows, rhythms, predicted destinations and regional functions."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ...core.clock import WEEK_HOURS
from ...report import charts, maps, travel
from ...report.ground import Ground
from ...report.parts import Content, Figure, ReportInputs, Section
from ...report.summary import figure, meanings, scored
from .report_functions import function_figures

_MAX_SCORED_PAIRS = 4_000_000  # each origin is scored against every region
_MOMENTS = {
    "Weekday 08:00": "2024-01-09 08:00",
    "Weekday 18:00": "2024-01-09 18:00",
    "Saturday 01:00": "2024-01-13 01:00",
    "Sunday 14:00": "2024-01-14 14:00",
}


def content(inputs: ReportInputs) -> Content:
    regions, ground = inputs.tables.read("regions").sort_by("rank").to_pandas().set_index("region_id"), Ground(inputs)
    total = len(regions)
    regions = regions[_are_shared(inputs, regions)][: maps.MAX_PLACES]
    regions["label"] = ground.labels(regions, "region_pois")
    located, pairs = regions.dropna(subset="lon"), travel.shared_pairs(inputs, regions.index, of_flows=True)
    table = travel.top_pairs(pairs, regions["label"], located.index, "region")
    page = Content(sections=[Section("The trips", [*travel.trip_figures(inputs), *_rhythms(inputs), table])])
    if len(located):
        page.places = _places(inputs, located, ground)
        page.map = _flow_map(inputs, page.places, pairs, total)
    if inputs.training:
        figures = list(_precision(inputs.training["metrics"]))
        if page.places and inputs.predictor:
            figures.append(_predicted_map(inputs.predictor(), page.places, pairs if inputs.hides_people else None))
        page.sections += [
            Section("Predicted destinations", figures),
            Section("What each region is for", list(function_figures(inputs, page.places))),
        ]
    return page


def _are_shared(inputs: ReportInputs, regions: pd.DataFrame) -> np.ndarray:
    if not inputs.has_people:
        return regions["train_departures"] + regions["train_arrivals"] >= inputs.min_shared
    ends = "SELECT origin_id AS id, user_id FROM trips UNION ALL SELECT destination_id, user_id FROM trips"
    shared = inputs.tables.query(
        f"SELECT id FROM ({ends}) GROUP BY id HAVING count(DISTINCT user_id) >= {inputs.min_shared}"
    )
    return regions.index.isin(shared["id"].to_pylist())


def _places(inputs: ReportInputs, regions: pd.DataFrame, ground: Ground) -> maps.Places:
    totals, shown = {}, {}
    for name, end in (("from here", "origin_id"), ("to here", "destination_id")):
        rows = inputs.tables.query(travel.counted(inputs, f"{end} AS id, hour_of_week % 24 AS hour", of_flows=True))
        # The last row takes the regions that are not drawn.
        counts, is_shared = np.zeros((len(regions) + 1, 24), int), np.full((len(regions) + 1, 24), inputs.shows_people)
        cells = regions.index.get_indexer(rows["id"].to_pandas()), rows["hour"]
        counts[cells], is_shared[cells] = rows["n"], rows["is_shared"]
        totals[f"trips {name}"], shown[name] = counts[:-1].sum(axis=1), np.where(is_shared, counts, -1)[:-1]
    places = maps.Places("region", regions, totals, ground.lines, shows_ids=True)
    blank = f"fewer than {inputs.min_shared} {inputs.sharers}"
    chart = charts.day(dict.fromkeys(shown, ()), "hour of departure", "trips", blank=blank)
    places.add_chart("hours", "Trips by hour", chart, list(shown.values()))
    return places


def _flow_map(inputs: ReportInputs, places: maps.Places, pairs: pd.DataFrame, total: int) -> Figure:
    layers = travel.flow_layers(inputs, places, pairs)
    picture = maps.shaded(
        sum(places.counts.values()), "Trips from and to", details=["hours", "observed", "nmf"], **layers
    )
    caption = (
        f"{len(places.rows):,} of {total:,} regions, and the {len(layers['arcs']):,} busiest pairs, in all periods."
    )
    caption += " Lines bend to the right of travel; a chosen region shows its own."
    if inputs.min_shared > 1:
        caption += f" Regions, pairs and hours with fewer than {inputs.min_shared} {inputs.sharers} are not drawn."
    return Figure("Observed flows", caption, picture, wide=True)


def _rhythms(inputs: ReportInputs) -> Iterator[Figure]:
    departures = inputs.tables.query("SELECT hour_of_week AS hour, sum(trips) AS n FROM flows GROUP BY 1")
    # Converting each quarter of an hour once is far cheaper than converting each trip.
    quarters = """SELECT date_bin(INTERVAL '15 minutes', finished_at) AS at, count(*) AS n
                  FROM trips WHERE finished_at IS NOT NULL GROUP BY 1"""
    arrivals = inputs.tables.query(
        f"SELECT date_part('hour', {inputs.local('at')}) AS hour, sum(n) AS n FROM ({quarters}) GROUP BY 1"
    )
    weekly = np.bincount(departures["hour"], departures["n"], WEEK_HOURS)
    caption = f"Totals of all {weekly.sum():,.0f} trips, on the local clock."
    yield Figure(
        "Departures through the week", caption, charts.week({"departures": weekly}, "trips in the hour"), wide=True
    )
    series = {"departures": weekly.reshape(7, 24).sum(axis=0)}
    if len(arrivals):
        series["arrivals"] = np.bincount(arrivals["hour"], arrivals["n"], 24)
    yield Figure(
        f"{' and '.join(series).capitalize()} by hour", caption, charts.day(series, "hour", "trips in the hour")
    )


def _precision(metrics: dict[str, Any]) -> Iterator[Figure]:
    models = metrics["models"] or metrics["validation"]
    keys = sorted((key for key in next(iter(models.values())) if key.startswith("pre@")), key=lambda key: int(key[4:]))
    series = {name: [scores[key] for key in keys] for name, scores in models.items()}
    chart = charts.lines([int(key[4:]) for key in keys], series, "guesses allowed (K)", "pre@K", percent=True)
    yield Figure("Pre@K", f"On {scored(metrics)[0]}.", chart, terms=meanings(keys))
    rows = [
        [
            name,
            *(figure(key, scores[key]) for key in ("pre@10", "all_trips_pre@10")),
            f"{scores['median_error_m'] / 1000:.2f}" if "median_error_m" in scores else "-",
        ]
        for name, scores in models.items()
    ]
    terms = {
        "between regions": "Pre@10 in percent, on trips with both ends in a region. Higher is better.",
        "all trips": "The same on all trips, where one that ends outside the regions is a miss.",
        "error": "The median distance from the first guess to the trip's end. Lower is better.",
    }
    header = ["model", "between regions", "all trips", "error (km)"]
    yield Figure("Beyond the regions", "", table=[header, *rows], terms=terms)


def _predicted_map(model: Any, places: maps.Places, only: pd.DataFrame | None) -> Figure:
    """A pair that one person often travels is a likely one, so of people `only` the shared pairs are shown."""
    origins, views = places.rows.index[: _MAX_SCORED_PAIRS // len(places.rows)], []
    for moment in _MOMENTS.values():
        ranked = model.predict(pd.DataFrame({"origin_zone": origins, "started_at": moment}), top=travel.TOP)
        views.append(ranked.assign(origin=origins[ranked["row"]], to=ranked["region_id"], value=ranked["probability"]))
    if only is not None:
        views = [view.merge(only[["origin", "to"]]) for view in views]
    empty = f"This page holds predictions for the {len(origins):,} busiest regions. `mobility predict` has the rest."
    empty = empty if only is None else "Too few people share any of the likeliest trips from here."
    places.add_ranking("predicted", "Likeliest destinations", views, empty, True)
    picture = maps.draw(
        [maps.entry(charts.PALE, "")],
        np.zeros(len(places.rows)),
        control="Leaving on",
        views=list(_MOMENTS),
        details=["predicted", "hours", "nmf"],
        arcs=[],
        chosen=0,
    )
    caption = "The model's probabilities for a trip from the chosen region, given that it ends in a region."
    return Figure("Where a trip from here ends", caption, picture, wide=True)
