"""Writes the synthetic city's files and configs, and runs them."""

from pathlib import Path

from . import open as open_project
from .progress import say, step
from .sources.synthetic.city import TIMEZONE, City
from .sources.synthetic.people import simulate_people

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


def run_demo(folder: Path, overrides: list[str]) -> None:
    people = folder / "people.yaml"
    if not people.exists():
        with step("Generating a synthetic city"):
            write_people(folder)
    open_project(people, *overrides).run()
    say(f"\nTry: mobility predict {people} {folder / 'data' / 'synthetic_fixes.parquet'} --top 3")
