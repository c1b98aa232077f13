"""The demand half of a report: forecasts beside what happened, and their errors by steps ahead and by region."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ...core.clock import DAY_S, epoch_seconds, local_seconds, sql_instant
from ...core.schemas import AREAS
from ...prepare.areas import scheme_of
from ...prepare.demand_tables import series_keys_of
from ...report import charts, maps, travel
from ...report.ground import Ground
from ...report.parts import Content, Figure, Link, ReportInputs, Section
from ...report.summary import figure, meanings
from .distribution import Forecast
from .evaluate import QUANTILES

_MOST_SERIES, _MOST_POINTS, _STEPS = 4000, 250_000, (48, 336)
_LISTED = 15


def content(inputs: ReportInputs) -> Content:
    page = Content(
        sections=[Section("The trips", list(travel.trip_figures(inputs)) if inputs.has_people else [_daily(inputs)])]
    )
    if not inputs.training:
        return page
    # One step ahead, and the trained model's. Its name is one of ours.
    own = f"FROM predictions WHERE model = '{inputs.training['model']}' AND steps_ahead = 1"
    regions, errors = _regions(inputs), _errors_by_series(inputs, own)
    errors["label"] = _labels(errors, regions["label"])
    figures = [_forecasts(inputs, own, errors), *_by_steps_ahead(inputs)]
    if len(errors):
        page.places, page.map = _map(inputs, regions, errors)
        figures.append(_by_series(errors, page.places))
    page.sections.append(Section("Forecasts", figures))
    return page


def _daily(inputs: ReportInputs) -> Figure:
    tables, measure = inputs.tables, inputs.tables.facts("steps")["columns"][0]
    steps = tables.read("steps", ["time", "known"]).to_pandas().set_index("time").sort_index()
    trips = tables.query(f"SELECT time, sum({measure}) AS n FROM counts GROUP BY 1").to_pandas().set_index("time")["n"]
    by_day = steps.assign(trips=trips).groupby(steps.index.tz_convert(inputs.timezone).date)
    totals = by_day["trips"].sum().where(by_day["known"].all())
    days = list(map(str, totals.index))
    chart = charts.lines(days, {"trips": totals}, "", "trips a day", ticks=_ticks(days, 1), blank="unknown")
    return Figure(
        "Trips by day", "A day with a gap in the feed, or one that is unfinished, is left blank.", chart, wide=True
    )


def _ticks(labels: list[str], per_day: int) -> list[tuple[int, str]]:
    every = per_day * (len(labels) // per_day // 7 + 1)
    return [(at, labels[at][:10]) for at in range(0, len(labels), every)]


def _regions(inputs: ReportInputs) -> pd.DataFrame:
    """Those that have a name or a place, with their `label`."""
    if not inputs.input.counts:
        regions = inputs.tables.read("regions").sort_by("rank").to_pandas().set_index("region_id")
    elif inputs.input.zones:
        regions = inputs.tables.read(AREAS.name).to_pandas().set_index("place_id")
        scheme = scheme_of(inputs.tables, inputs.tables.facts("steps")["places"])
        regions["lon"], regions["lat"] = scheme.centres(regions.index.to_numpy())
    else:
        return pd.DataFrame(columns=["label", "lon"])
    return regions.assign(label=Ground(inputs).labels(regions, "region_pois"))


def _series_keys(inputs: ReportInputs) -> list[str]:
    return series_keys_of(inputs.tables.facts("steps")["columns"])


def _errors_by_series(inputs: ReportInputs, own: str) -> pd.DataFrame:
    """The busiest first, indexed by their two keys."""
    keys = ", ".join(_series_keys(inputs))
    errors = inputs.tables.query(
        f"""SELECT {keys}, count(*) AS steps, sum(actual) AS trips, sum(abs(actual - q50)) AS missed,
            sum(mean) AS forecast
            {own} GROUP BY {keys} ORDER BY trips DESC, {keys} LIMIT {_MOST_SERIES * (not inputs.hides_people)}"""
    )
    return errors.to_pandas().set_index(_series_keys(inputs))


def _labels(errors: pd.DataFrame, names: pd.Series) -> list[str]:
    if "measure" in errors.index.names:
        return [f"{names.get(region, region)}: {measure}" for region, measure in errors.index]
    return [f"{names.get(origin, origin)} → {names.get(to, to)}" for origin, to in errors.index]


def _forecasts(inputs: ReportInputs, own: str, errors: pd.DataFrame) -> Figure:
    tables, keys, facts = inputs.tables, _series_keys(inputs), inputs.tables.facts("steps")
    departing = " AND measure = 'departures'" * ("measure" in keys)
    length = int(np.clip(_MOST_POINTS // max(len(errors), 1), *_STEPS))
    city = tables.query(
        f"""SELECT time, sum(actual) AS actual, sum(mean) AS mean {own}{departing}
            GROUP BY 1 ORDER BY 1 DESC LIMIT {length}"""
    ).sort_by("time")
    first = sql_instant(epoch_seconds(city["time"])[0])
    times = tables.read("steps", ["time"], f"time >= {first}").sort_by("time")["time"]
    index = pd.Index(times.to_pandas()[lambda every: every <= city["time"][-1].as_py()])
    total = Forecast(np.asarray(city["mean"]), np.array(inputs.training["metrics"]["city_shape"]))
    whole = (
        city.to_pandas()
        .set_index("time")
        .assign(**dict(zip(QUANTILES, total.quantiles(total.positions()), strict=True)))
    )
    whole["actual"] = whole["actual"].mask(
        whole["actual"].between(0, inputs.min_shared, "neither") & inputs.hides_people
    )

    columns = ["actual", "mean", QUANTILES[0], QUANTILES[-1]]
    values = np.full((len(errors) + 1, len(index), len(columns)), np.nan)
    values[0] = whole[columns].reindex(index)
    for rows in tables.scan(
        "predictions", ["time", *keys, *columns], f"{own.partition('WHERE')[2]} AND time >= {first}"
    ):
        frame = rows.to_pandas()
        series, step = errors.index.get_indexer(pd.MultiIndex.from_frame(frame[keys])), index.get_indexer(frame["time"])
        shown = (series >= 0) & (step >= 0)
        values[series[shown] + 1, step[shown]] = frame[columns][shown]
    labels, per_day = (
        ["The whole city: " + ("departures" if departing else "trips"), *errors["label"]],
        DAY_S // facts["step_s"],
    )
    local_s = local_seconds(epoch_seconds(times[: len(index)]), inputs.timezone)
    x = [str(np.datetime64(int(s), "s"))[: 16 if per_day > 1 else 10].replace("T", " ") for s in local_s]
    chart = charts.forecasts(x, labels, values.round(1), "trips a step", ticks=_ticks(x, per_day))
    caption = "The mean forecast one step ahead, and its 80% interval. The city's interval is fitted on validation."
    caption += " Regions are not shown, since a step may hold one person's trip." * inputs.hides_people
    return Figure("Forecast against actual", caption, chart, wide=True)


def _by_steps_ahead(inputs: ReportInputs) -> Iterator[Figure]:
    by_model = {name: pd.DataFrame(rows) for name, rows in inputs.training["metrics"]["by_steps_ahead"].items()}
    steps = next(iter(by_model.values()))["steps_ahead"].tolist()
    for key, title, unit in (
        ("rmse", "Error by steps ahead", "trips"),
        ("coverage@80", "How often the interval holds", ""),
    ):
        series = {name: rows[key] for name, rows in by_model.items()}
        chart = charts.lines(steps, series, "steps ahead", f"{key} ({unit})" if unit else key, percent=not unit)
        yield Figure(title, "", chart, terms=meanings([key]))


def _map(inputs: ReportInputs, regions: pd.DataFrame, errors: pd.DataFrame) -> tuple[maps.Places | None, Figure | None]:
    totals = errors.groupby(level=0)[["trips", "missed"]].sum().sort_values("trips", ascending=False)
    located = totals[totals["trips"] > 0].join(regions, how="inner").dropna(subset="lon")
    if located.empty:
        return None, None
    share = (100 * located["missed"] / located["trips"]).round()
    counts = {"trips": located["trips"], "% of them missed": share}
    places = maps.Places("region", located, counts, Ground(inputs).lines, shows_ids=True)
    caption = "wape one step ahead. Quiet regions have the largest, since a few trips are mostly chance."
    return places, Figure(
        "Error by region", caption, maps.shaded(share, "wape (%)"), terms=meanings(["wape"]), wide=True
    )


def _by_series(errors: pd.DataFrame, places: maps.Places | None) -> Figure:
    worst, drawn = errors.nlargest(_LISTED, "missed"), places.rows.index if places else pd.Index([])
    rows: list[list] = [
        [
            Link(row["label"], int(drawn.get_indexer([key[0]])[0])),
            f"{row['trips']:,}",
            figure("mae", row["missed"] / row["steps"]),
            figure("wape", row["missed"] / max(row["trips"], 1)),
            figure("bias", (row["forecast"] - row["trips"]) / max(row["trips"], 1)),
        ]
        for key, row in worst.iterrows()
    ]
    keys = ["mae", "wape", "bias"]
    caption = "One step ahead. The table of predictions has every region's."
    return Figure(
        "The largest errors by region", caption, table=[["", "trips", *keys], *rows], terms=meanings(keys), wide=True
    )
