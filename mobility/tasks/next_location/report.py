"""The next-location half of a report: maps of shared places, communities and example predictions."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import shapely
from markupsafe import Markup

from ...core.geometry import distance_m
from ...report import charts
from ...report.maps import View, group, reuse, shades
from ...report.parts import Content, Figure, ReportInputs, Section
from .communities import find_communities
from .graphs import place_graph
from .report_people import accuracy_figures, fix_figures, visit_figures

_MAX_DRAWN = 6000
_EXAMPLES, _EXAMPLE_VISITS = 4, 5


def content(inputs: ReportInputs) -> Content:
    page = Content(sections=[Section("The fixes", list(fix_figures(inputs)))] if inputs.input.fixes else [])
    fates = inputs.tables.read("users", ["reason"])["reason"].to_pandas().fillna("kept").value_counts()
    page.left_out.append(("People", fates.sum(), {"kept": 0, **fates.to_dict()}))
    if not inputs.tables.count("visits"):
        return page
    page.sections.append(Section("The visits", list(visit_figures(inputs))))
    places = inputs.tables.read("places", where="train_visits > 0").sort_by("place_id").to_pandas()
    if len(places):
        places["community"] = find_communities(place_graph(inputs.tables, places["place_id"].to_numpy()), 0)
        page.sections.append(Section("Communities", list(_community_figures(places))))
    shared = places[(places["train_users"] >= inputs.min_shared) & places["lon"].notna()]
    shared = shared.nlargest(_MAX_DRAWN, "train_visits").set_index("place_id")
    if len(shared):
        view = _view(inputs, shared)
        shapes = shapely.from_wkb(shared["geometry"])
        titles = [f"{place.train_visits:,} visits by {place.train_users:,} people" for place in shared.itertuples()]

        def layer(fills: list[str]) -> Markup:
            return group("places", view.places(shapes, shared["lon"], shared["lat"], fills, titles))

        hidden = f" Places that fewer than {inputs.min_shared} people visit are not drawn." * (inputs.min_shared > 1)
        caption = f"{len(shared):,} of {len(places):,} places; deeper blue has more visits in training.{hidden}"
        visits = view.svg(layer(shades(shared["train_visits"].to_numpy())), view.ground("ground"))
        page.map = Figure("Where people stay", caption, visits, wide=True)
        largest = shared.groupby("community")["train_visits"].sum().nlargest(len(charts.PALETTE)).index
        fills = shared["community"].map(dict(zip(largest, charts.PALETTE, strict=False))).fillna(charts.GREY)
        caption = f"Places that people move between, by Infomap. The {len(largest)} busiest have a colour.{hidden}"
        coloured = Figure(
            "Places and their communities",
            caption,
            view.svg(layer(fills.tolist()), reuse("ground")),
            wide=True,
        )
        page.sections[-1] = Section("Communities", [coloured, *page.sections[-1].figures])
    if inputs.training:
        page.sections.append(Section("Where the model is right", list(accuracy_figures(inputs))))
        if inputs.predictor and len(shared):
            page.sections.append(Section("Example predictions", list(_examples(inputs, shared))))
    return page


def _view(inputs: ReportInputs, places: pd.DataFrame) -> View:
    return View(inputs, places["lon"], places["lat"], places["train_visits"], keep=0.94)


def _community_figures(places: pd.DataFrame) -> Iterator[Figure]:
    sizes = places.groupby("community").size()
    chart = charts.histogram(sizes.to_numpy(), "places", "communities")
    yield Figure("Community sizes", f"{len(sizes):,} communities; the largest has {sizes.max():,} places.", chart)
    spans_km = []
    for _, members in places.dropna(subset="lon").groupby("community"):
        if len(members) > 1:
            lon, lat = members[["lon", "lat"]].to_numpy()[:: len(members) // 500 + 1].T
            spans_km.append(distance_m(lon, lat, lon[:, None], lat[:, None]).sum() / (len(lon) ** 2 - len(lon)) / 1000)
    if spans_km:
        cap = np.quantile(spans_km, 0.9) if len(spans_km) > 20 else np.inf
        chart = charts.histogram(np.minimum(spans_km, cap), "mean distance between its places (km)", "communities")
        longest = " The widest tenth share the last bar." * (len(spans_km) > 20)
        yield Figure("Distances within communities", f"The median is {np.median(spans_km):.1f} km.{longest}", chart)


def _real_histories(inputs: ReportInputs) -> Iterator[tuple[str, pd.DataFrame, str | None]]:
    """Some people's visits up to their last test target."""
    users = inputs.tables.read("users", ["user_id"], "test_targets > 0").sort_by("user_id")["user_id"]
    for user in users[:_EXAMPLES].to_pylist():
        quoted = user.replace("'", "''")
        visits = inputs.tables.read("visits", where=f"user_id = '{quoted}'").sort_by("position").to_pandas()
        target = visits[visits["is_target"]].index[-1]
        history = visits[:target].assign(arrival_at=visits["started_at"][target])
        yield user, history, visits["place_id"][target]


def _invented_histories(inputs: ReportInputs, shared: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame, str | None]]:
    """Days drawn at random from the shared places, so that no real person's day is shown."""
    random, weights = np.random.default_rng(0), shared["train_users"] / shared["train_users"].sum()
    times = pd.date_range("2024-01-08 08:00", periods=_EXAMPLE_VISITS + 1, freq="150min", tz=inputs.timezone)
    for number in range(_EXAMPLES if len(shared) >= 3 else 0):
        walk = random.choice(shared.index, 3, replace=False, p=weights)[[0, 1, 2, 0, 1]]
        spans = {
            "started_at": times[:-1],
            "finished_at": times[1:] - pd.Timedelta("20min"),
            "arrival_at": times[-1],
        }
        history = shared.loc[walk, ["lon", "lat"]].reset_index().assign(user_id="invented", **spans)
        yield f"Invented person {number + 1}", history, None


def _examples(inputs: ReportInputs, shared: pd.DataFrame) -> Iterator[Figure]:
    assert inputs.predictor is not None
    model = inputs.predictor()
    histories = _real_histories(inputs) if inputs.shows_people else _invented_histories(inputs, shared)
    for title, history, truth in histories:
        ranked = model.predict(history, top=10)
        ranked = ranked[ranked["lon"].notna() & (ranked["place_id"].isin(shared.index) | inputs.shows_people)][:3]
        recent = (
            history[-_EXAMPLE_VISITS:]
            .dropna(subset="lon")
            .assign(step=lambda rows: np.arange(1, len(rows) + 1).astype(str))
        )
        if recent.empty or ranked.empty:
            continue
        lon, lat = (np.concatenate([recent[axis], ranked[axis]]) for axis in ("lon", "lat"))
        view = View(inputs, lon, lat, np.ones(len(lon)), keep=1)
        path, here = (
            recent[["lon", "lat"]].to_numpy().T,
            np.tile(recent[["lon", "lat"]].to_numpy()[-1:].T, len(ranked)),
        )
        stops = recent.groupby("place_id").agg(lon=("lon", "mean"), lat=("lat", "mean"), label=("step", ",".join))
        layers = [
            view.ground(""),
            view.arcs(tuple(path[:, :-1]), tuple(path[:, 1:]), 12, "walked"),
            view.arcs(tuple(here), (ranked["lon"], ranked["lat"]), 10 + 50 * ranked["probability"], "expected"),
            view.markers(stops["lon"], stops["lat"], stops["label"].tolist(), "stop"),
        ]
        letters = ["A", "B", "C"][: len(ranked)]
        layers.append(
            Markup('<g transform="translate(0 -150)">{}</g>').format(
                view.markers(ranked["lon"], ranked["lat"], letters, "guess")
            )
        )
        notes = ranked["reason"] if "reason" in ranked else [""] * len(ranked)
        rows = [
            [f"{letter}\N{EM SPACE}{note}" + "  ✓ the true next place" * (place == truth), f"{probability:.0%}"]
            for letter, note, place, probability in zip(
                letters, notes, ranked["place_id"], ranked["probability"], strict=True
            )
        ]
        yield Figure(
            title,
            "Recent visits are numbered; letters are the model's guesses.",
            view.svg(*layers),
            [["guess", "probability"], *rows],
        )
