"""The page as a browser shows it."""

import json
import re
import shutil
import subprocess
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient

import mobility

BROWSE = Path(__file__).with_name("browse.py")
PEOPLE_FIGURES = {
    "Where people stay",
    "Time between fixes",
    "Distance between fixes",
    "Places per person",
    "Visits by rank of place",
    "Arrivals through the week",
    "Trips per day",
    "Trips by purpose",
    "Trips by mode",
    "Flows between places",
    "Places and their communities",
    "Community sizes",
    "Distances within communities",
}
MODEL_FIGURES = {
    "Accuracy by hour",
    "Accuracy by activity and period of day",
    "Accuracy by number of places",
    "Training loss",
}
MARKUP = "</script><img src=x onerror=document.title=1>$$\\frac$$ @x{0}"
STATIONS = 3000


def titles(page):
    return set(re.findall("<h3>(.*?)</h3>", page))


def places_of(page):
    return json.loads(re.search('id="places">(.*?)</script>', page)[1])


@pytest.fixture(scope="module")
def browse(loopback_only):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("Chromium is not installed")

    def seen(project, *reader, requests=False):
        command = [*loopback_only, sys.executable, BROWSE, chromium, project.workspace.report, *reader]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        seen = json.loads(done.stdout)
        assert (bool(seen["requests"]), seen["errors"], seen["overflows"]) == (requests, [], False)
        return seen

    return seen


@pytest.fixture(scope="module")
def people(copy_of_prepared):
    """The synthetic people, treated as real ones."""
    project = copy_of_prepared("input.synthetic=false", "model=rnn", "model.epochs=2")
    project.metrics = project.run()
    return project


@pytest.fixture(scope="module")
def trips(taxis, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trips")
    shutil.copytree(taxis.workspace.tables, folder / "tables")
    pois = pd.read_csv(taxis.config.input.pois).replace("Office", MARKUP)
    pois.to_csv(folder / "pois.csv", index=False)
    settings = [
        "model=tprm",
        "model.epochs=2",
        f"input.pois={folder / 'pois.csv'}",
        "regions.count=250",
        "ray.workers=0",
    ]
    project = mobility.open(taxis.config.file, f"workspace={folder}", *settings)
    project.run()
    return project


@pytest.fixture(scope="module")
def stations(spark, tmp_path_factory):
    """A ring of trips through thousands of stations. The last is far away, and the first has too few to be shown."""
    folder, number = tmp_path_factory.mktemp("stations"), np.arange(STATIONS)
    lon, lat = np.append(-30 + number[:-1] % 60 * 0.003, -29.6), np.append(38 + number[:-1] // 60 * 0.003, 38.1)
    names = np.array(["Rare", *(f"Dock {at}" for at in number[1:-1]), MARKUP])
    starts = np.concatenate([[0], np.tile(number[1:], 6)])
    times = pd.Timestamp("2024-01-08") + pd.to_timedelta(np.arange(len(starts)), "min")
    columns = {"started_at": times}
    for end, at in (("start", starts), ("end", starts % (STATIONS - 1) + 1)):
        columns |= {f"{end}_station_name": names[at], f"{end}_lng": lon[at], f"{end}_lat": lat[at]}
    pd.DataFrame(columns).to_parquet(folder / "trips.parquet")
    settings = {"name": "docks", "task": "destination", "timezone": "UTC", "workspace": str(folder / "workspace")}
    project = mobility.open(
        settings | {"input": {"trips": str(folder / "trips.parquet")}}, "model=none", "regions.count=10000"
    )
    project.run()
    return project


def test_the_page_opens_with_the_verdict_the_account_and_a_map(people):
    page = people.workspace.report.read_text()
    assert f"rnn names the next place at the first guess {people.metrics['models']['rnn']['acc@1']:.1%}" in page
    assert re.findall("<h3>(.*?)</h3>", page)[:3] == [
        "The model and its baselines",
        "What was left out, and why",
        "Where people stay",
    ]
    assert titles(page) >= PEOPLE_FIGURES | MODEL_FIGURES | {"Invented person 1"}
    for count in people.table("quality").query("source == 'fixes'")["rows"]:
        assert f"<td>{count:,}</td>" in page


def test_no_id_or_private_place_is_shown_unless_asked(people, city):
    def drawn(page):
        return places_of(page)["counts"]["people"]

    page, places = people.workspace.report.read_text(), people.table("places")
    assert "synthetic-0" not in page
    assert sorted(drawn(page)) == sorted(places.query("train_users >= 3")["train_users"].tolist())
    assert not any(place in page for place in places["place_id"])
    settings = people.config.model_dump(mode="json")
    asked = mobility.open(settings, "report.show_people=true").report().read_text()
    assert "synthetic-000" in asked
    assert min(drawn(asked)) == 1
    assert people.report().read_text().count("synthetic-0") == 0


def test_trips_are_shown_only_where_three_people_make_them(copy_of_prepared):
    people = copy_of_prepared("input.synthetic=false", "model=none", "places.method=h3", "places.h3_resolution=8")
    people.run()
    page, trips = people.workspace.report.read_text(), people.table("trips")

    def picture(title):
        return json.loads(re.search(f'(?s)<h3>{title}</h3>.*?json">(.*?)</script>', page)[1])

    days = trips["started_at"].dt.tz_convert(people.config.timezone).dt.date
    assert picture("Trips per day")["series"][0]["values"] == days.value_counts().sort_index().tolist()
    purposes = trips["purpose"].value_counts(normalize=True)[["home", "work", "other"]]
    assert picture("Trips by purpose")["series"][0]["values"] == pytest.approx(purposes.tolist(), abs=1e-4)
    drawn = set(people.table("places").query("train_users >= 3")["place_id"])
    trips = trips[trips["origin_id"].isin(drawn) & trips["destination_id"].isin(drawn)]
    pairs = trips.query("origin_id != destination_id").groupby(["origin_id", "destination_id"])["user_id"]
    shared = pairs.size()[pairs.nunique() >= 3]
    assert 0 < len(shared) < (pairs.size() >= 3).sum()
    arcs = picture("Flows between places")["arcs"]
    assert [int(arc[-1].split()[-2]) for arc in arcs] == sorted(shared, reverse=True)


def test_the_page_is_logged_with_its_run(people):
    client = MlflowClient(f"sqlite:///{people.workspace.root}/mlflow.db")
    logged = client.download_artifacts(people.tables.facts("predictions")["run_id"], "report.html")
    assert Path(logged).read_text() == people.workspace.report.read_text()


def test_without_a_model_the_page_shows_the_data_alone(copy_of_prepared):
    project = copy_of_prepared("model=none")
    assert project.run() is None
    page = project.workspace.report.read_text()
    assert titles(page) == PEOPLE_FIGURES | {"What was left out, and why", "Top pairs"}
    assert "Synthetic data" in page
    assert not (project.workspace.root / "mlflow.db").exists()


def test_rare_regions_and_hours_are_left_out(stations):
    page = stations.workspace.report.read_text()
    places = places_of(page)
    assert "Rare" in set(stations.table("regions")["name"]) - set(places["names"])
    assert len(places["names"]) == STATIONS - 1
    assert not np.isin(places["details"]["hours"]["rows"], [0, 1, 2]).any()
    assert len(page.encode()) < 4e6


@pytest.mark.slow
def test_the_people_page_works_by_keyboard_in_the_dark_and_on_paper(people, browse):
    page = people.report().read_text()
    names = places_of(page)["names"]
    seen = browse(people, "by_keyboard", names[3])
    assert (seen["found"], seen["cleared"]) == (names[3], "Choose a place")
    assert (seen["moved_east"], seen["zoom"], seen["chosen"] in names) == (True, pytest.approx(2), True)
    rows = people.table("predictions").query("model == 'rnn'")
    rows = rows[rows["started_at"].dt.tz_convert(people.config.timezone).dt.hour == 8]
    right = ((rows["rank"] == 1) / rows["ties"]).sum() / len(rows)
    assert f"08:00\nrnn: {right:.1%} of {len(rows)} targets" in seen["chart_tooltip"]
    pairs = [pair for pins in seen["pins"] for pair in combinations(pins, 2)]
    assert pairs
    assert all(abs(x - u) > (wide + broad) / 2 or abs(y - v) > 20 for (x, y, wide), (u, v, broad) in pairs)
    assert (seen["dark"][0], "invert" in seen["dark"][1]) == ("rgb(230, 233, 238)", True)
    assert (seen["on_paper"], seen["legend_prints"]) == (["rgb(27, 36, 48)", "none"], "exact")
    assert seen["printed"] == [True] * page.count('<div class="picture">')


@pytest.mark.slow
def test_choosing_a_region_shows_its_own_numbers_also_after_back(trips, browse):
    page, flows = trips.workspace.report.read_text(), trips.table("flows")
    assert titles(page) >= {"Departures and arrivals by hour", "Pre@K", "TPRM&#39;s regional functions"}
    names = dict(zip(places_of(page)["ids"], places_of(page)["names"], strict=True))
    origin = next(region for region, name in names.items() if MARKUP in name)
    seen = browse(trips, "at_a_desk", names[origin])
    pairs = flows.query("origin_id != 'other' and destination_id != 'other'").groupby(["origin_id", "destination_id"])
    pairs = pairs["trips"].sum()
    assert (
        seen["linked"]
        == names[pairs.reset_index().query("origin_id != destination_id").nlargest(1, "trips").iloc[0, 0]]
    )
    assert seen["found"] == names[origin]
    assert seen["map_tooltip"].startswith(
        f"{names[origin]}\n{flows.query('origin_id == @origin')['trips'].sum():,} trips from"
    )
    assert seen["observed"] == [str(count) for count in pairs[origin].nlargest(10) if count]
    assert "Trips by hour" in seen["panel"]
    assert "Mix of functions" in seen["panel"]
    assert (seen["dragged"], seen["recoloured"], seen["title"]) == (True, True, "synthetic-trips · mobility")
    assert seen["after_back"] == ["Saturday 01:00", names[origin]]
    served = trips.model().predict(
        pd.DataFrame({"origin_zone": [origin], "started_at": "2024-01-13 01:00"}), {"top": 10}
    )
    assert seen["predicted"] == pytest.approx((100 * served["probability"]).tolist(), abs=0.06)


@pytest.mark.slow
def test_on_a_phone_a_finger_reaches_a_far_station_among_thousands(stations, browse):
    seen = browse(stations, "on_a_phone", MARKUP)
    assert (seen["in_view"], seen["all_in_view"]) == tuple(
        f"{n} of 2,999 regions are in view." for n in ("2,998", "2,999")
    )
    assert (seen["tapped"], seen["tooltip"].splitlines()[0]) == (MARKUP, MARKUP)
    assert seen["dragged_east"]
    assert seen["smallest_button"] >= 44
    assert seen["narrowest_chart"] > 320


@pytest.mark.slow
def test_a_page_with_a_study_asks_only_for_the_tiles_that_were_set(copy_of_prepared, browse):
    study = "study={name: sweep, seeds: 2, max_epochs: 1, sweep: {window: [2d], width: [32, 64]}}"
    project = copy_of_prepared("model=rnn", study, "report.tiles=http://127.0.0.1:8099/{z}/{x}/{y}.png")
    project.study()
    project.report()
    seen = browse(project, "at_a_glance", requests=True)
    assert all(re.fullmatch(r"http://127.0.0.1:8099/\d+/\d+/\d+.png", url) for url in seen["requests"])
    assert "By width" in seen["text"]
    assert "Higher is better" in seen["text"]
