"""Writes the synthetic city's files and configs, and runs them."""

import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from .. import open as open_project
from ..core.progress import say, step
from ..errors import MobilityError
from ..sources.synthetic.city import TIMEZONE, City
from ..sources.synthetic.people import simulate_people
from ..sources.synthetic.trips import simulate_trips

_NEXT_LOCATION = f"""\
# Synthetic data: generated people in a generated city.
name: synthetic-people
task: next-location
timezone: {TIMEZONE}
workspace: people
input:
  fixes: data/synthetic_fixes.parquet
  roads: data/synthetic_roads.geojson
  synthetic: true
"""
_DESTINATION = f"""\
# Synthetic data: generated taxi trips in a generated city.
name: synthetic-trips
task: destination
timezone: {TIMEZONE}
workspace: trips
input:
  trips: data/synthetic_trips.parquet
  pois: data/synthetic_pois.csv
  synthetic: true
model:
  name: flow
  functions: 6  # as many as the city has kinds of zone
  epochs: 4  # a small city needs fewer of both
  draws: 15000
"""
_DEMAND = f"""\
# Synthetic data: the same trips, counted by the hour.
name: synthetic-demand
task: demand
timezone: {TIMEZONE}
workspace: demand
input:
  trips: data/synthetic_trips.parquet
  synthetic: true
regions:
  method: h3
  h3_resolution: 7
model:
  name: pulse
  examples: 80000  # a small city needs fewer
"""


def write_people(folder: Path, count: int = 60, days: int = 28) -> Path:
    """Write fixes, roads, POIs and the true stays under `folder`, and return the config's path."""
    city, data = City(), folder / "data"
    people = simulate_people(city, count, days)
    data.mkdir(parents=True, exist_ok=True)
    city.write_roads(data / "synthetic_roads.geojson")
    city.pois().to_csv(data / "synthetic_pois.csv", index=False)
    people.fixes.to_parquet(data / "synthetic_fixes.parquet")
    people.true_stays.to_parquet(data / "synthetic_true_stays.parquet")
    (folder / "people.yaml").write_text(_NEXT_LOCATION)
    return folder / "people.yaml"


def write_trips(folder: Path, days: int = 35) -> Path:
    """Write taxi trips, a few origins to ask about and POIs under `folder`; return the config's path."""
    trips, data = simulate_trips(days), folder / "data"
    data.mkdir(parents=True, exist_ok=True)
    City().pois().to_csv(data / "synthetic_pois.csv", index=False)
    trips.to_parquet(data / "synthetic_trips.parquet")
    origins = trips.loc[trips["origin_lat"] != 0, ["started_at", "origin_lon", "origin_lat"]]
    origins.tail(5).to_csv(data / "synthetic_origins.csv", index=False)
    (folder / "trips.yaml").write_text(_DESTINATION)
    return folder / "trips.yaml"


@contextmanager
def _running_meanwhile(config: Path) -> Iterator[None]:
    """Run a project in another process, since each keeps one core busy, and show its output afterwards."""
    command = [sys.executable, "-P", "-m", "mobility", "run", str(config.absolute())]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield
        except Exception:
            process.send_signal(signal.SIGINT)
            raise
        for line in process.stderr or ():
            say(line.rstrip())
    if process.returncode:
        raise MobilityError(f"Running {config} failed, as shown above.")


def run_demo(folder: Path, overrides: list[str]) -> None:
    people, trips, demand = (folder / f"{name}.yaml" for name in ("people", "trips", "demand"))
    if not people.exists():
        with step("Generating a synthetic city"):
            write_people(folder)
    if not trips.exists():
        write_trips(folder)
    if not demand.exists():
        demand.write_text(_DEMAND)
    # The tasks have different models, and each needs its own workspace.
    shared = [override for override in overrides if not re.match(r"(model|workspace|name)\b", override)]
    residents, taxis = open_project(people, *overrides), open_project(trips, *shared)
    with nullcontext() if shared else _running_meanwhile(trips):  # overrides may name one store or cluster for all
        for project in (residents, open_project(demand, *shared), *[taxis] * bool(shared)):
            project.run()
            say("")
    say("\nWhat the regions are for:")
    for label in taxis.table("functions").query("model == 'nmf'")["label"].unique():
        say(f"  {label}")
    say(f"\nTry: mobility predict {people} {folder / 'data' / 'synthetic_fixes.parquet'} --top 3")
    say(f"     mobility predict {trips} {folder / 'data' / 'synthetic_origins.csv'} --top 3")
    say(f"     mobility predict {demand} {folder / 'data' / 'synthetic_trips.parquet'} --out forecasts.csv")
