"""Precision and recall against the synthetic city's true stays, beside trackintel 1.4.2 and fastmob 0.3.2.

python benchmarks/stay_accuracy.py [PYTHON_WITH_THE_PEERS]

Each peer gets the cleaning of its own that does best in a first city. Everyone is then scored in another.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pyarrow as pa

from mobility.core.geometry import distance_m
from mobility.prepare.settings import CleanRules, StayRules
from mobility.prepare.traces import analyse_traces
from mobility.sources.layouts import FIXES
from mobility.sources.rows import typed_rows
from mobility.sources.synthetic.city import TIMEZONE, City
from mobility.sources.synthetic.people import People, simulate_people
from mobility.sources.times import Clock

CHOOSING_SEED, SCORING_SEED = 1, 200
PEOPLE, DAYS = 40, 14
SAME_PLACE_M = 100


def our_stays(people: People, method: str) -> pd.DataFrame:
    fixes = typed_rows({name: pa.array(column) for name, column in people.fixes.items()}, FIXES, Clock(TIMEZONE))
    return analyse_traces(fixes, CleanRules(), StayRules(method=method), TIMEZONE).stays.to_pandas()


def peer_stays(people: People, python: str, cleanings: list[str]) -> dict[str, pd.DataFrame]:
    """By cleaning; all of them if none is named. The peers read no accuracies, so that filter is applied for them."""
    with TemporaryDirectory() as folder:
        fixes, stays = Path(folder, "fixes.parquet"), Path(folder, "stays.parquet")
        people.fixes.query(f"lat != 0 and accuracy_m <= {CleanRules().max_accuracy_m}").to_parquet(fixes)
        subprocess.run([python, Path(__file__).with_name("peer_stays.py"), fixes, stays, *cleanings], check=True)
        return dict(list(pd.read_parquet(stays).groupby("cleaning")))


def score(found: pd.DataFrame, truth: pd.DataFrame) -> dict[str, float]:
    """A stay is right if it is at a true stay's place, and the two share over half of the time that either covers.

    An errand is kept unless a stay somewhere else runs through the whole of it.
    """
    pairs = truth.reset_index(names="stay").merge(found, on="user_id", suffixes=("", "_found"))
    starts, ends = pairs[["started_at", "started_at_found"]], pairs[["finished_at", "finished_at_found"]]
    shared, own = ends.min(axis=1) - starts.max(axis=1), pairs["finished_at"] - pairs["started_at"]
    there = distance_m(pairs["lon"], pairs["lat"], pairs["lon_found"], pairs["lat_found"]) < SAME_PLACE_M
    shortest = StayRules().min_duration
    right = (there & (own >= shortest) & (2 * shared > ends.max(axis=1) - starts.min(axis=1))).sum()
    swallowed = (~there & (shared == own) & (pairs["activity"] == "errand")).sum()
    true_stays = (truth["finished_at"] - truth["started_at"] >= shortest).sum()
    return {
        "precision": right / len(found),
        "recall": right / true_stays,
        "F1": 2 * right / (len(found) + true_stays),
        "errands kept": 1 - swallowed / (truth["activity"] == "errand").sum(),
    }


def main(peer_python: str | None = None) -> None:
    for minutes in (1, 5, 10, 20):
        first, people = (simulate_people(City(s), PEOPLE, DAYS, minutes * 60) for s in (CHOOSING_SEED, SCORING_SEED))
        stays = {method: our_stays(people, method) for method in ("robust", "paper")}
        if peer_python:
            tried = peer_stays(first, peer_python, [])
            f1 = pd.Series({name: score(found, first.true_stays)["F1"] for name, found in tried.items()})
            stays |= peer_stays(people, peer_python, list(f1.groupby(lambda name: name.split()[0]).idxmax()))
        scores = pd.DataFrame({name: score(found, people.true_stays) for name, found in stays.items()})
        print(f"\nSynthetic, a fix every {minutes} min\n{(100 * scores.T).round(1).to_string()}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
