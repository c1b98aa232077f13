"""Seconds and peak memory of every stage through each interface, beside the peers, on synthetic inputs.

Size 1 is 10,000 people on Beijing's roads, and 700,000 trips. docs/speed.md gives the command.
"""

import argparse
import os
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from inputs import write_people, write_trips
from measure import StoppedError, measure

import mobility

HERE = Path(__file__).parent
ROOT, PYTHON = HERE.parent, sys.executable
SUBMIT = "spark-submit", "--driver-memory", "3g", "--conf", f"spark.pyspark.python={PYTHON}"
HOURS = [word for hour in range(7, 10) for word in ("--hour", f"2015-07-06 {hour:02}:00")]


@dataclass(frozen=True)
class Case:
    stage: str
    door: str
    command: tuple[object, ...]
    is_peer: bool = False  # then it is compared with the case before it


def through_each_door(config: Path, *score: str) -> Iterator[Case]:
    """The second workspace is the clusters', so that neither side finds the other's work done."""
    second = f"workspace={config.parent / 'runs' / f'{config.stem}-second'}"
    queries = config.with_suffix(".csv")
    yield Case("prepare", "CLI", ("mobility", "prepare", config))
    yield Case("prepare", "spark-submit", (*SUBMIT, ROOT / "jobs/prepare.py", config, second))
    yield Case("train", "CLI, in process", ("mobility", "train", config))
    yield Case("train", "Ray, two workers", (PYTHON, ROOT / "ray_train/train.py", config, second, "ray.workers=2"))
    yield Case("report", "CLI", ("mobility", "report", config))
    yield Case("run again", "CLI", ("mobility", "run", config))
    if not queries.exists() and mobility.open(config).tables.has("quality"):
        write_queries(config, queries)
    yield Case("predict", "CLI", ("mobility", "predict", config, queries, "--out", config.with_suffix(".out.parquet")))
    yield Case("predict", "served model", (PYTHON, HERE / "parts.py", "serve", config, queries))
    yield Case("score", "CLI", ("mobility", "score", config, *score))
    yield Case("score", "spark-submit", (*SUBMIT, ROOT / "jobs/score.py", config, *score))


def write_queries(config: Path, out: Path) -> None:
    """A tenth of the people's stays, or a hundredth of the trips."""
    project = mobility.open(config)
    if project.config.input.trips:
        rows = project.tables.read("trips", ["started_at", "origin_lon", "origin_lat"]).to_pandas()[::100]
    else:
        rows = project.tables.read("stays", where="user_id LIKE '%0-%'").to_pandas()
    rows.to_csv(out, index=False)


def people(data: Path, size: int, folder: Path, peers: str) -> Iterator[Case]:
    config, edges = write_people(data, size, folder), folder / "edges.parquet"
    yield from through_each_door(config)
    ours, theirs = (PYTHON, HERE / "parts.py"), (peers, HERE / "peers.py")
    yield Case("stays", "ours", (*ours, "stays", config, f"workspace={folder / 'runs/people-stays'}"))
    yield Case("stays", "trackintel", (*theirs, "stays", folder / "fixes", folder / "ti.parquet", os.cpu_count()), True)
    yield Case("Node2vec", "ours", (*ours, "node2vec", config, edges))
    yield Case("Node2vec", "node2vec 0.5.0", (*theirs, "node2vec", edges), True)
    yield Case("remvl", "ours", (PYTHON, HERE / "remvl_step.py", config, "auto"))
    yield Case("remvl", "plain PyTorch", (PYTHON, HERE / "remvl_step.py", config, "plain"), True)


def trips(data: Path, size: int, folder: Path, peers: str) -> Iterator[Case]:
    config = write_trips(data, size, folder)
    yield from through_each_door(config, *HOURS)
    yield Case("POIs", "ours", (PYTHON, HERE / "trips_poi_join.py", config, "lattice"))
    yield Case("POIs", "plain Sedona", (PYTHON, HERE / "trips_poi_join.py", config, "plain"), True)


TASKS = {"people": people, "trips": trips}


def run(case: Case, folder: Path, limit_s: float, ours: dict[str, float]) -> tuple[dict[str, float], list[str]]:
    """Seconds by part, and rows to print. A case that prints no parts of its own is timed whole."""
    with (folder / "timed.txt").open("w+") as output, (folder / "log.txt").open("a") as log:
        try:
            seconds, peak_gb = measure(*case.command, stdout=output, stderr=log, limit_s=limit_s, cwd=folder)
            whole, memory, stopped = {"": seconds}, f"{peak_gb:.1f}", []
        except StoppedError as error:
            whole, memory, stopped = {}, "", [f"{case.stage} | {case.door} | {error} | | "]
        output.seek(0)
        parts = {name: float(value) for name, value in re.findall(r"(?m)^(.+)\t(\S+)$", output.read())} or whole
    rows = []
    for name, seconds in parts.items():
        ratio = f"{seconds / ours[name]:.1f}x" if case.is_peer and name in ours else ""
        rows.append(f"{case.stage}{name and ', '}{name} | {case.door} | {seconds:.3g} | {memory} | {ratio}")
    return parts, rows + stopped


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public data")
    parser.add_argument("scratch", type=Path)
    parser.add_argument("peers", help="a Python that has trackintel and node2vec")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--tasks", nargs="+", choices=list(TASKS), default=list(TASKS))
    parser.add_argument("--only", default="", help="a pattern such as 'prepare CLI'; earlier work is then kept")
    parser.add_argument("--peer-limit", type=float, default=600, help="seconds after which a peer is stopped")
    options = parser.parse_args()
    os.environ["PATH"] = f"{Path(PYTHON).parent}{os.pathsep}{os.environ['PATH']}"
    print("| Size | Task | Stage | Through | Seconds | GB | Peer over ours |\n|--:|---|---|---|--:|--:|--:|")
    for size in options.sizes:
        folder, parts = options.scratch.resolve() / str(size), {}
        if not options.only:
            shutil.rmtree(folder / "runs", ignore_errors=True)
        for task in options.tasks:
            for case in TASKS[task](options.data.resolve(), size, folder, options.peers):
                if re.search(options.only, f"{case.stage} {case.door}"):
                    parts, rows = run(case, folder, options.peer_limit if case.is_peer else float("inf"), parts)
                    print("\n".join(f"| {size} | {task} | {row} |" for row in rows), flush=True)


if __name__ == "__main__":
    main()
