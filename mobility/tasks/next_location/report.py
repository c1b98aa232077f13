"""The next-location half of a report: maps of shared places, communities and example predictions."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ...core.geometry import distance_m
from ...report import charts, maps, travel
from ...report.ground import Ground
from ...report.parts import Content, Figure, Link, ReportInputs, Section
from .communities import find_communities
from .graphs import place_graph
from .report_people import accuracy_figures, fix_figures, visit_figures

_EXAMPLES, _EXAMPLE_VISITS = 4, 5


def content(inputs: ReportInputs) -> Content:
    page = Content(sections=[Section("The fixes", list(fix_figures(inputs)))] if inputs.input.fixes else [])
    fates = inputs.tables.read("users", ["reason"])["reason"].to_pandas().fillna("kept").value_counts()
    page.left_out.append(("People", fates.sum(), {"kept": 0, **fates.to_dict()}))
    trips = list(travel.trip_figures(inputs, wide=False))
    page.sections.append(Section("The trips", trips))
    if not inputs.tables.count("visits"):
        return page
    page.sections.insert(-1, Section("The visits", list(visit_figures(inputs))))
    places = inputs.tables.read("places", where="train_visits > 0").sort_by("place_id").to_pandas()
    if len(places):
        places["community"] = find_communities(place_graph(inputs.tables, places["place_id"].to_numpy()), 0)
        page.sections.append(Section("Communities", list(_community_figures(places))))
    shared = places[(places["train_users"] >= inputs.min_shared) & places["lon"].notna()]
    shared = shared.nlargest(maps.MAX_PLACES, "train_visits").set_index("place_id")
    if len(shared):
        ground = Ground(inputs)
        shared["label"] = ground.labels(shared, "place_pois")
        counts = {"visits": shared["train_visits"], "people": shared["train_users"]}
        page.places = maps.Places("place", shared, counts, ground.lines)
        hidden = f" Places that fewer than {inputs.min_shared} people visit are not drawn." * (inputs.min_shared > 1)
        caption = f"{len(shared):,} of the training period's {len(places):,} places.{hidden}"
        page.map = Figure("Where people stay", caption, maps.shaded(counts["visits"], "Visits"), wide=True)
        page.sections[-1] = Section("Communities", [_community_map(shared, hidden), *page.sections[-1].figures])
        trips += _flow_figures(inputs, page.places) if inputs.tables.has("trips") else []
    if inputs.training:
        page.sections.append(Section("Where the model is right", list(accuracy_figures(inputs))))
        if inputs.predictor and len(shared):
            page.sections.append(Section("Example predictions", list(_examples(inputs, shared))))
    return page


def _flow_figures(inputs: ReportInputs, places: maps.Places) -> Iterator[Figure]:
    pairs, noun = travel.shared_pairs(inputs, places.rows.index), "zone" if inputs.input.zones else "place"
    layers, title = travel.flow_layers(inputs, places, pairs), f"Flows between {noun}s"
    share = pairs["value"].sum() / max(inputs.tables.count("trips"), 1)
    hidden = f" Only pairs that {inputs.min_shared} people travel are shown, which have {share:.0%} of the trips."
    hidden = (hidden + " Larger zones, in input.zones, would show more." * bool(share < 0.5)) * (inputs.min_shared > 1)
    if not layers["arcs"]:
        yield Figure(title, f"There is none to draw.{hidden}")
        return
    picture = maps.draw([maps.entry(charts.PALE, "")], np.zeros(len(places.rows)), details=["observed"], **layers)
    caption = f"The {len(layers['arcs']):,} busiest pairs, in all periods. Lines bend to the right of travel.{hidden}"
    yield travel.top_pairs(pairs, places.rows["label"], places.rows.index, noun)
    yield Figure(title, caption, picture, wide=True)


def _community_map(shared: pd.DataFrame, hidden: str) -> Figure:
    communities = shared.groupby("community")
    busiest = communities["train_visits"].sum().nlargest(len(charts.PALETTE)).index
    sizes, hubs = communities.size()[busiest], communities["label"].first()[busiest]
    legend = [
        maps.entry(colour, f"Community {at + 1}", f"{size:,} drawn; the busiest: {hub}")
        for at, (colour, size, hub) in enumerate(zip(charts.PALETTE, sizes, hubs, strict=False))
    ]
    if others := len(shared) - sizes.sum():
        legend.append(maps.entry(charts.GREY, "Other communities", f"{others:,} drawn"))
    picture = maps.draw(legend, busiest.get_indexer(shared["community"]) % len(legend))
    caption = f"A community is a group of places that people move between, found by Infomap.{hidden}"
    return Figure("Places and their communities", caption, picture, wide=True)


def _community_figures(places: pd.DataFrame) -> Iterator[Figure]:
    sizes = places.groupby("community").size()
    chart = charts.histogram(sizes.to_numpy(), "places in the community", "communities")
    yield Figure("Community sizes", f"{len(sizes):,} communities; the largest has {sizes.max():,} places.", chart)
    spans_km = []
    for _, members in places.dropna(subset="lon").groupby("community"):
        if len(members) > 1:
            lon, lat = members[["lon", "lat"]].to_numpy()[:: len(members) // 500 + 1].T
            spans_km.append(distance_m(lon, lat, lon[:, None], lat[:, None]).sum() / (len(lon) ** 2 - len(lon)) / 1000)
    if spans_km:
        cap = np.quantile(spans_km, 0.9) if len(spans_km) > 20 else np.inf
        chart = charts.histogram(np.minimum(spans_km, cap), "mean distance between its places (km)", "communities")
        caption = f"The median of {len(spans_km):,} communities of several places is {np.median(spans_km):.1f} km."
        caption += " The widest tenth share the last bar." * (len(spans_km) > 20)
        yield Figure("Distances within communities", caption, chart)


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
        recent = history[-_EXAMPLE_VISITS:].dropna(subset="lon")
        if recent.empty or ranked.empty:
            continue
        letters = list("ABC"[: len(ranked)])
        stops = recent.assign(step=np.arange(1, len(recent) + 1).astype(str)).groupby("place_id")
        stops = stops.agg(lon=("lon", "mean"), lat=("lat", "mean"), steps=("step", ",".join))
        route, guesses, stopped = (maps.positions(rows["lon"], rows["lat"]) for rows in (recent, ranked, stops))
        pins = [[at, steps, False] for at, steps in zip(stopped, stops["steps"], strict=True)]
        arcs: list[list] = []
        rows: list[list] = []
        for letter, at, guess in zip(letters, guesses, ranked.to_dict("records"), strict=True):
            place, chance = guess["place_id"], f"{guess['probability']:.0%}"
            pins.append([at, letter, True])
            arcs.append([route[-1], at, guess["probability"], f"Guess {letter}: {chance}"])
            name = f"{letter}: {shared['label'].get(place, 'A place that is not drawn')}{' ✓' * (place == truth)}"
            link = Link(name, shared.index.get_indexer([place])[0])
            rows.append([link, *([Link(guess["reason"], -1)] if "reason" in guess else []), chance])
        picture = maps.draw([maps.entry(charts.PALE, "")], np.zeros(len(shared)), route=route, arcs=arcs, pins=pins)
        caption = "Recent visits are numbered, and letters are the model's guesses."
        if truth:
            caption += " ✓ marks the true next place." if truth in set(ranked["place_id"]) else " None was right."
        yield Figure(title, caption, picture, [["guess", *["why"] * ("reason" in ranked), "probability"], *rows])
