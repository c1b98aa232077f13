"""What habit's `epoch_examples` costs in accuracy, on the true stays of many synthetic people.

python benchmarks/epoch_examples.py FOLDER [key=value ...] [--people 100000] [--days 8] [--caps 750000 null ...]

Every cap is scored on the same validation targets, and set beside the first with a paired interval over people.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from habit import trained

import mobility
from mobility.sources.synthetic.city import FIRST_DAY, TIMEZONE, City, to_lon_lat
from mobility.sources.synthetic.people import lives
from mobility.tasks.next_location.evaluate import evaluate
from mobility.tasks.next_location.leaving import arrivals

SCORED = 40_000


def write_visits(file: Path, people: int, days: int) -> None:
    times, metres = zip(*(life[:2] for life in lives(City(), people, days)), strict=True)
    started, finished = (FIRST_DAY + pd.to_timedelta(ends.round(), "s") for ends in np.concatenate(times).T)
    lon, lat = to_lon_lat(np.concatenate(metres))
    user = np.repeat(np.arange(people), list(map(len, times)))
    visits = pd.DataFrame({"user_id": user, "started_at": started, "finished_at": finished, "lon": lon, "lat": lat})
    visits.to_parquet(file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--people", type=int, default=100_000)
    parser.add_argument("--days", type=int, default=8)
    parser.add_argument("--caps", nargs="+", default=["250000", "750000", "62500"])
    given = parser.parse_intermixed_args()

    given.folder.mkdir(parents=True, exist_ok=True)
    if not (file := given.folder / f"synthetic-{given.people}-{given.days}.parquet").exists():
        write_visits(file, given.people, given.days)
    config = {"name": "many", "timezone": TIMEZONE, "workspace": file.with_suffix("")}
    config["input"] = {"visits": file, "synthetic": True}
    first = None
    for cap in given.caps:
        project = mobility.open(config, f"model.epoch_examples={cap}", *given.overrides)
        project.prepare()
        started = time.process_time()
        model, histories = trained(project)
        took = time.process_time() - started
        targets, stays = histories.samples("validation"), arrivals(histories, "validation", False)
        targets, stays = (every[:: len(every) // SCORED + 1] for every in (targets, stays))
        outcomes = evaluate(model.scorer(histories), histories, targets)
        hits = 100 * outcomes.ranks.hits(1)
        first = hits if first is None else first
        by_person = pd.Series(hits - first - np.mean(hits - first)).groupby(histories.user[targets.current]).sum()
        margin = 1.96 * np.linalg.norm(by_person) / len(hits)
        error_s = model.leaving_times(histories)(stays)[:, 0] - stays.asked_at - histories.length_s[stays.current]
        print(
            f"epoch_examples {cap} of {len(histories.samples('train')):,} targets, {len(histories.user_ids):,} people:",
            f"acc@1 {hits.mean():.2f} ({np.mean(hits - first):+.2f} ± {margin:.2f})",
            f"on {len(hits):,}, mrr {100 * outcomes.ranks.reciprocal().mean():.2f},",
            f"leaving {np.abs(error_s).mean() / 60:.1f} min, {took:.0f} s of CPU",
            flush=True,
        )


if __name__ == "__main__":
    main()
