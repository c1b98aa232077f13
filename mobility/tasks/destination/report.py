"""The destination half of a report: flows, rhythms, predicted destinations and regional functions."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import shapely
from markupsafe import Markup

from ...core.clock import WEEK_HOURS
from ...report import charts
from ...report.maps import View, group, reuse, shades
from ...report.parts import Content, Figure, ReportInputs, Section
from ...report.summary import figure
from .evaluate import KS

_MAX_DRAWN, _FLOW_LINES, _TOP = 3000, 200, 10
_MOMENTS = {
    "Weekday 08:00": "2024-01-09 08:00",
    "Weekday 18:00": "2024-01-09 18:00",
    "Saturday 01:00": "2024-01-13 01:00",
    "Sunday 14:00": "2024-01-14 14:00",
}
_FUNCTION_MODELS = {"nmf": "Regional functions", "tprm": "TPRM's regional functions"}


def content(inputs: ReportInputs) -> Content:
    regions = inputs.tables.read("regions").sort_by("rank").to_pandas().set_index("region_id")
    regions["trips"] = regions["train_departures"] + regions["train_arrivals"]
    regions["label"] = regions["name"].fillna(_by_position(regions))
    regions = regions[regions["trips"] >= inputs.min_shared][:_MAX_DRAWN]
    pairs = inputs.tables.query(
        f"""SELECT origin_id, destination_id, sum(trips) AS trips FROM flows WHERE origin_id != destination_id
            GROUP BY 1, 2 HAVING sum(trips) >= {inputs.min_shared} ORDER BY 3 DESC, 1, 2 LIMIT {10 * _FLOW_LINES}"""
    ).to_pandas()
    pairs = pairs[pairs["origin_id"].isin(regions.index) & pairs["destination_id"].isin(regions.index)][:_FLOW_LINES]
    origins, destinations = (regions.loc[pairs[end]] for end in ("origin_id", "destination_id"))
    top = list(
        zip(
            origins["label"] + " → " + destinations["label"].to_numpy(),
            map("{:,}".format, pairs["trips"]),
            strict=True,
        )
    )
    trips = [
        *_rhythms(inputs),
        Figure("Top pairs", "Trips between two different regions.", table=[["pair", "trips"], *top[:_TOP]]),
    ]
    page = Content(sections=[Section("The trips", trips)])
    located, view = regions.dropna(subset="lon"), None
    if len(located):
        view = View(inputs, located["lon"], located["lat"], located["trips"], keep=0.98)
        drawn = origins["lon"].notna().to_numpy() & destinations["lon"].notna().to_numpy()
        start, end = ((side["lon"][drawn], side["lat"][drawn]) for side in (origins, destinations))
        lines = view.arcs(start, end, 2 + 14 * (pairs["trips"] / pairs["trips"].max()).to_numpy()[drawn] ** 2, "flow")
        picture = view.svg(_layer(view, located, shades(located["trips"].to_numpy())), view.ground("ground"), lines)
        caption = f"The {drawn.sum():,} busiest pairs, bending to the right of travel. Deeper blue has more trips."
        page.map = Figure("Observed flows", caption, picture, wide=True)
    if inputs.training:
        figures = list(_precision(inputs.training))
        if view and inputs.predictor:
            figures.append(_explorer(inputs, view, located, page.data))
        page.sections += [
            Section("Predicted destinations", figures),
            Section("What each region is for", list(_functions(inputs, view, located, page.data))),
        ]
    return page


def _by_position(regions: pd.DataFrame) -> pd.Series:
    labels = regions["lat"].map("{:.3f}".format) + ", " + regions["lon"].map("{:.3f}".format)
    return labels.where(regions["lon"].notna(), regions.index.to_series())


def _layer(view: View, regions: pd.DataFrame, fills: list[str], name: str = "") -> Markup:
    shapes = shapely.from_wkb(regions["geometry"])
    return group("places", view.places(shapes, regions["lon"], regions["lat"], fills, regions["label"].tolist()), name)


def _rhythms(inputs: ReportInputs) -> Iterator[Figure]:
    departures = inputs.tables.query("SELECT hour_of_week AS hour, sum(trips) AS n FROM flows GROUP BY 1")
    # Converting each quarter of an hour once is far cheaper than converting each trip.
    quarters = """SELECT date_bin(INTERVAL '15 minutes', finished_at) AS at, count(*) AS n
                  FROM trips WHERE finished_at IS NOT NULL GROUP BY 1"""
    arrivals = inputs.tables.query(
        f"SELECT date_part('hour', {inputs.local('at')}) AS hour, sum(n) AS n FROM ({quarters}) GROUP BY 1"
    )
    weekly = np.bincount(departures["hour"], departures["n"], WEEK_HOURS)
    yield Figure("Departures through the week", "", charts.week({"": weekly}, "trips"), wide=True)
    series = {"departures": weekly.reshape(7, 24).sum(axis=0)}
    if len(arrivals):
        series["arrivals"] = np.bincount(arrivals["hour"], arrivals["n"], 24)
    yield Figure(
        "Departures and arrivals by hour",
        "On the local clock.",
        charts.lines(np.arange(24), series, "hour", "trips", from_zero=True),
    )


def _precision(training: dict[str, Any]) -> Iterator[Figure]:
    models = training["metrics"]["models"] or training["metrics"]["validation"]
    series = {name: [scores[f"pre@{k}"] for k in KS] for name, scores in models.items()}
    yield Figure(
        "Pre@K",
        "How often the true region is among the first K.",
        charts.lines(KS, series, "K", "Pre@K", True, from_zero=True),
    )
    rows = [
        [
            name,
            *(figure(key, scores[key]) for key in ("pre@10", "all_trips_pre@10")),
            f"{scores.get('median_error_m', np.nan) / 1000:.2f}",
        ]
        for name, scores in models.items()
    ]
    caption = "Pre@10 in percent, where a trip that leaves the regions is a miss; the first guess's median error."
    yield Figure("Beyond the regions", caption, table=[["model", "between regions", "all trips", "error (km)"], *rows])


def _explorer(inputs: ReportInputs, view: View, regions: pd.DataFrame, data: dict[str, Any]) -> Figure:
    assert inputs.predictor is not None
    model, data["destinations"] = inputs.predictor(), []
    for moment in _MOMENTS.values():
        ranked = model.predict(pd.DataFrame({"origin_zone": regions.index, "started_at": moment}), top=_TOP)
        ranked["to"] = regions.index.get_indexer(ranked["region_id"])
        pairs = np.column_stack([ranked["to"], (ranked["probability"] * 10_000).round()]).astype(int)
        data["destinations"].append(pairs.reshape(len(regions), -1, 2).tolist())
    data["centres"] = np.column_stack(view.xy(regions["lon"], regions["lat"])).round().astype(int).tolist()
    options = Markup("").join(Markup("<option>{}</option>").format(name) for name in _MOMENTS)
    controls = Markup('<label class="control">Leaving on <select id="moment">{}</select></label>').format(options)
    picture = view.svg(
        _layer(view, regions, ["#dfe5ec"] * len(regions), "origins"),
        reuse("ground"),
        group("", Markup(""), "arcs"),
    )
    body = Markup('{}<div class="beside">{}<ol id="ranking"></ol></div>').format(controls, picture)
    return Figure(
        "Where a trip from here ends",
        "Click a region to see its ten likeliest destinations.",
        body,
        wide=True,
    )


def _functions(
    inputs: ReportInputs, view: View | None, regions: pd.DataFrame, data: dict[str, Any]
) -> Iterator[Figure]:
    functions = inputs.tables.read("functions").to_pandas().sort_values(["function", "rank"])
    # A category that weighs next to nothing in a function is no part of what it means.
    heaviest = functions.groupby(["model", "function"])["weight"].transform("max")
    functions["category"] = functions["category"].where(functions["weight"] > 0.02 * heaviest)
    leading = inputs.tables.query(
        """SELECT model, region_id, slot, slot_name, first_value("function" ORDER BY share DESC, "function") AS leader
           FROM region_functions GROUP BY 1, 2, 3, 4"""
    ).to_pandas()
    data["palette"], data["functions"] = [*charts.PALETTE, charts.GREY], {}
    for model, title in _FUNCTION_MODELS.items():
        rows = leading[leading["model"] == model]
        if rows.empty:
            continue
        entry = Markup('<li><i style="background:{}"></i><b>{}</b> {}</li>')
        legend = Markup("").join(
            entry.format(
                data["palette"][min(number, len(charts.PALETTE))],
                of["label"].iloc[0],
                ", ".join(of["category"].dropna()),
            )
            for number, of in functions[functions["model"] == model].groupby("function")
        )
        body = Markup('<ul class="legend">{}</ul>').format(legend)
        if view:
            table = rows.pivot(index="slot", columns="region_id", values="leader")[regions.index]
            slots = rows.drop_duplicates("slot").sort_values("slot")["slot_name"].tolist()
            data["functions"][model] = {
                "slots": slots,
                "leaders": np.minimum(table.to_numpy(), len(charts.PALETTE)).tolist(),
            }
            control = Markup(
                '<label class="control">Time slot <input type="range" id="slot-{0}" max="{1}" value="{2}">'
                '<output id="when-{0}"></output></label>'
            )
            picture = view.svg(
                _layer(view, regions, [charts.GREY] * len(regions), f"functions-{model}"), reuse("ground")
            )
            body = control.format(model, len(slots) - 1, 4 if len(slots) == 24 else 8) + picture + body
        yield Figure(
            title,
            "Each region's leading function in the slot, and each function's top categories.",
            body,
            wide=True,
        )
