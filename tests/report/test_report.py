"""The page as a browser shows it."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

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
ATTACK = "</script><script>document.title='broken'</script>$\\frac$"


def titles(page):
    return set(re.findall("<h3>(.*?)</h3>", page))


@pytest.fixture(scope="module")
def browse(loopback_only):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("Chromium is not installed")

    def seen(path):
        done = subprocess.run([*loopback_only, sys.executable, BROWSE, chromium, path], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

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
    pois = pd.read_csv(taxis.config.input.pois).replace("Office", ATTACK)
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
        return [int(count) for count in re.findall(r"visits by (\d+) people", page)]

    page, places = people.workspace.report.read_text(), people.table("places")
    assert "synthetic-0" not in page
    assert sorted(drawn(page)) == sorted(2 * places.query("train_users >= 3")["train_users"].tolist())
    settings = people.config.model_dump(mode="json")
    asked = mobility.open(settings, "report.show_people=true").report().read_text()
    assert "synthetic-000" in asked
    assert min(drawn(asked)) == 1
    assert people.report().read_text().count("synthetic-0") == 0


def test_the_page_is_logged_with_its_run(people):
    client = MlflowClient(f"sqlite:///{people.workspace.root}/mlflow.db")
    logged = client.download_artifacts(people.tables.facts("predictions")["run_id"], "report.html")
    assert Path(logged).read_text() == people.workspace.report.read_text()


def test_without_a_model_the_page_shows_the_data_alone(copy_of_prepared):
    project = copy_of_prepared("model=none", "report.tiles=http://127.0.0.1:9/{z}/{x}/{y}.png")
    assert project.run() is None
    page = project.workspace.report.read_text()
    assert titles(page) == PEOPLE_FIGURES | {"What was left out, and why"}
    assert "Synthetic data" in page
    assert re.search(r'<image href="http://127.0.0.1:9/\d+/\d+/\d+.png"', page)
    assert not (project.workspace.root / "mlflow.db").exists()


@pytest.mark.slow
def test_the_people_page_renders_with_no_request_or_error(people, browse):
    seen = browse(people.workspace.report)
    assert (seen["requests"], seen["errors"], seen["overflows"]) == ([], [], False)
    assert seen["smallest_picture"] > 150


@pytest.mark.slow
def test_the_trip_page_answers_clicks_and_keeps_users_text_as_text(trips, browse):
    page, seen = trips.workspace.report.read_text(), browse(trips.workspace.report)
    assert titles(page) >= {
        "Observed flows",
        "Top pairs",
        "Departures and arrivals by hour",
        "Pre@K",
        "Regional functions",
    }
    assert titles(page) >= {"Change in TPRM&#39;s weights", "TPRM&#39;s regional functions"}
    assert (seen["requests"], seen["errors"], seen["overflows"]) == ([], [], False)
    assert ATTACK in seen["text"]
    assert seen["title"] != "broken"
    assert seen["fills_before"] != seen["fills_after"]
    origin = trips.table("regions").sort_values("rank")["region_id"].iloc[seen["clicked"]]
    served = trips.model().predict(
        pd.DataFrame({"origin_zone": [origin], "started_at": "2024-01-09 08:00"}), {"top": 10}
    )
    assert seen["ranking"] == pytest.approx((100 * served["probability"]).tolist(), abs=0.06)
