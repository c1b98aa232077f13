"""Whole commands, beside an earlier release and the peers. docs/speed.md gives the command."""

import argparse
import os
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import yaml
from inputs import write_trips
from measure import measure
from stays import write_plt_tree

HERE, PYTHON = Path(__file__).parent, sys.executable
SHORT_S, REPEATS = 12, 3  # a short command is timed several times, and its median counts


@dataclass(frozen=True)
class Case:
    work: str
    peer: str
    ours: tuple[object, ...]
    theirs: tuple[object, ...]
    afresh: bool = True  # else it uses the workspaces that the case before it left


def cases(data: Path, scratch: Path, release: str, peers: str) -> Iterator[Case]:
    def config(name: str, timezone: str, **inputs: object) -> Path:
        text = yaml.safe_dump({"timezone": timezone, "input": {key: str(value) for key, value in inputs.items()}})
        (scratch / f"{name}.yaml").write_text(text)
        return scratch / f"{name}.yaml"

    def beside_release(work: str, *words: object, own: tuple[str, ...] = (), afresh: bool = True) -> Case:
        place = "--out=" if words[0] == "demo" else "workspace="
        ours = Path(PYTHON).with_name("mobility"), *words, f"{place}ours", *own
        return Case(work, "the release", ours, (Path(release).with_name("mobility"), *words, f"{place}theirs"), afresh)

    def stays(work: str, fixes: Path, peer: str, *words: object) -> Case:
        ours = PYTHON, HERE / "parts.py", "stays", config(peer, "Asia/Shanghai", fixes=fixes), "workspace=ours"
        return Case(work, peer, ours, (peers, HERE / "peers.py", *words))

    phones, nyc = data / "studentlife/gps", data / "nyc"
    students = config("students", "America/New_York", fixes=phones, user_from="file")
    maps = {"pois": nyc / "foursquare_venues.csv", "boundary": nyc / "boroughs.geojson"}
    taxis = config("taxis", "America/New_York", trips=nyc / "yellow_2009_2016_sample.parquet", **maps)
    for name, path in (("StudentLife", students), ("the NYC sample with POIs", taxis)):
        yield beside_release(f"`prepare`, {name}", "prepare", path)
        yield beside_release(f"`prepare` on the JVM, {name}", "prepare", path, own=("spark.engine=jvm",))
    yield beside_release("`demo`", "demo")
    yield beside_release("`run`, StudentLife", "run", students)
    yield beside_release("`run` with nothing to do", "run", students, afresh=False)
    yield beside_release("`predict`, StudentLife's fixes", "predict", students, phones, afresh=False)
    fixes, tree = data / "geolife/fixes", scratch / "plt"
    yield stays("GeoLife's Parquet to stays", fixes, "fastmob", "fastmob", fixes, "stays.parquet")
    if not tree.exists():
        write_plt_tree(fixes, tree)
    yield stays("GeoLife's `.plt` tree to stays", tree, "trackintel", "stays", tree, "stays.parquet", os.cpu_count())
    yield beside_release("`prepare`, 70M resampled trips with POIs", "prepare", write_trips(data, 100, scratch / "100"))


def timed(command: tuple[object, ...], scratch: Path, workspace: Path | None) -> tuple[float, float]:
    runs: list[tuple[float, float]] = []
    while len(runs) < REPEATS and (not runs or runs[0][0] < SHORT_S):
        if workspace:
            shutil.rmtree(workspace, ignore_errors=True)
        with (scratch / "log.txt").open("a") as log:
            runs.append(measure(*command, stdout=log, stderr=log, cwd=scratch))
    return median(seconds for seconds, _ in runs), max(peak_gb for _, peak_gb in runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public data")
    parser.add_argument("scratch", type=Path)
    parser.add_argument("release", help="a Python that has the earlier release")
    parser.add_argument("peers", help="a Python that has trackintel, fastmob and polars")
    parser.add_argument("--only", default="", help="a pattern that the work's name must hold")
    options = parser.parse_args()
    (scratch := options.scratch.resolve()).mkdir(exist_ok=True)
    print("| Work | Ours | Beside | Theirs | Ratio |\n|---|--:|---|--:|--:|")
    for case in cases(options.data.resolve(), scratch, options.release, options.peers):
        if re.search(options.only, case.work):
            ours, theirs = (
                timed(getattr(case, side), scratch, scratch / side if case.afresh else None)
                for side in ("ours", "theirs")
            )
            cells = ("{:.3g} s, {:.1f} GB".format(*side) for side in (ours, theirs))
            print(
                f"| {case.work} | {next(cells)} | {case.peer} | {next(cells)} | {theirs[0] / ours[0]:.1f}x |",
                flush=True,
            )


if __name__ == "__main__":
    main()
