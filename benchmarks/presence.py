"""What people's trips and `export presence` add to `prepare`, for many synthetic people.

python benchmarks/presence.py SCRATCH [PEOPLE [DAYS]]

The people are copies of 500, each copy shifted by up to 10 km. Their phones report every 20 minutes.
Trips are cut in the same pass as stays, so the time without them is that of the last commit that had none. It is
given today's way of finding zones, which is faster.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import geopandas
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import shapely
import yaml
from measure import measure

from mobility.sources.synthetic.city import TIMEZONE, City
from mobility.sources.synthetic.people import simulate_people

ROOT, BEFORE_TRIPS = Path(__file__).resolve().parents[1], "6d2a3ef"
ORIGINALS, SHIFT_DEGREES, ZONES_A_SIDE = 500, 0.09, 20


def write_inputs(folder: Path, people: int, days: int) -> None:
    fixes = pa.Table.from_pandas(simulate_people(City(), ORIGINALS, days, 1200).fixes, preserve_index=False)
    (folder / "fixes").mkdir(parents=True)
    for copy, shift in enumerate(np.random.default_rng(0).uniform(0, SHIFT_DEGREES, (people // ORIGINALS, 2))):
        changed = {axis: pc.add(fixes[axis], by) for axis, by in zip(("lon", "lat"), shift, strict=True)}
        changed["user_id"] = pc.replace_substring(fixes["user_id"], "-", f"-{copy}-")
        rows = pa.table({name: changed.get(name, fixes[name]) for name in fixes.column_names})
        pq.write_table(rows, folder / "fixes" / f"{copy}.parquet")
    low, high = np.quantile([fixes["lon"], fixes["lat"]], [0.01, 0.99], axis=1)
    x, y = np.linspace(low, high + SHIFT_DEGREES, ZONES_A_SIDE + 1).T
    boxes = [shapely.box(x[i], y[j], x[i + 1], y[j + 1]) for i in range(ZONES_A_SIDE) for j in range(ZONES_A_SIDE)]
    zones = geopandas.GeoDataFrame({"zone_id": range(len(boxes))}, geometry=shapely.segmentize(boxes, 5e-4), crs=4326)
    zones.to_file(folder / "zones.gpkg")
    inputs = {"fixes": "fixes", "zones": "zones.gpkg", "synthetic": True}
    (folder / "people.yaml").write_text(yaml.dump({"timezone": TIMEZONE, "workspace": "work", "input": inputs}))
    print(f"{people:,} people, {len(fixes) * (people // ORIGINALS):,} fixes, {len(boxes)} zones")


def timed(name: str | None, code: Path, *arguments: object) -> np.ndarray:
    before, where = sum(os.times()[2:4]), {"cwd": code, "env": {**os.environ, "PYTHONPATH": str(code)}}
    seconds, peak_gb = measure(sys.executable, "-m", "mobility", *arguments, **where)
    cpu_s = sum(os.times()[2:4]) - before
    if name:
        print(f"{name}: {seconds:.1f} s, {cpu_s:.1f} s of CPU, {peak_gb:.1f} GB", flush=True)
    return np.array([seconds, cpu_s])


def main(scratch: str, people: str = "100000", days: str = "3") -> None:
    folder, earlier = Path(scratch, f"{people}-{days}").absolute(), Path(scratch, BEFORE_TRIPS).absolute()
    if not (config := folder / "people.yaml").exists():
        write_inputs(folder, int(people), int(days))
    if not earlier.exists():
        subprocess.run(["git", "archive", "-o", f"{earlier}.tar", BEFORE_TRIPS, "mobility"], cwd=ROOT, check=True)
        shutil.unpack_archive(f"{earlier}.tar", earlier)
        shutil.copy(ROOT / "mobility/core/geometry.py", earlier / "mobility/core")
    times = []
    for name, code in {"prepare, without trips": earlier, "prepare, with trips": ROOT}.items():
        for label, inputs in ((None, "fixes/0.parquet"), (name, "fixes")):  # the first compiles the kernels
            shutil.rmtree(folder / "work", ignore_errors=True)
            took = timed(label, code, "prepare", config, f"input.fixes={folder / inputs}")
        times.append(took)
    presence = timed("export presence", ROOT, "export", config, "presence", "--out", folder / "presence.csv")
    timed("export od", ROOT, "export", config, "od", "--out", folder / "od.csv")
    print("Trips and presence add {:.0%} by the clock, and {:.0%} of CPU".format(*(times[1] + presence) / times[0] - 1))


if __name__ == "__main__":
    main(*sys.argv[1:])
