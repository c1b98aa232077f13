"""What `export presence` and `export od` add to `prepare`, for many synthetic people.

python benchmarks/presence.py SCRATCH [PEOPLE [DAYS]]

The people are copies of 500, each copy shifted by up to 10 km. Their phones report every 20 minutes.
"""

import os
import shutil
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

ORIGINALS, SHIFT_DEGREES, ZONES_A_SIDE = 500, 0.09, 20


def write_inputs(folder: Path, people: int, days: int) -> None:
    fixes = pa.Table.from_pandas(simulate_people(City(), ORIGINALS, days, 1200).fixes, preserve_index=False)
    (folder / "fixes").mkdir(parents=True)
    for copy, shift in enumerate(np.random.default_rng(0).uniform(0, SHIFT_DEGREES, (people // ORIGINALS, 2))):
        changed = {axis: pc.add(fixes[axis], by) for axis, by in zip(("lon", "lat"), shift, strict=True)}
        changed["user_id"] = pc.replace_substring(fixes["user_id"], "-", f"-{copy}-")
        rows = pa.table({name: changed.get(name, fixes[name]) for name in fixes.column_names})
        pq.write_table(rows, folder / "fixes" / f"{copy}.parquet")
    low, high = np.quantile([fixes["lon"], fixes["lat"]], [0.001, 0.999], axis=1)
    x, y = np.linspace(low, high + SHIFT_DEGREES, ZONES_A_SIDE + 1).T
    boxes = [shapely.box(x[i], y[j], x[i + 1], y[j + 1]) for i in range(ZONES_A_SIDE) for j in range(ZONES_A_SIDE)]
    zones = geopandas.GeoDataFrame({"zone_id": range(len(boxes))}, geometry=shapely.segmentize(boxes, 5e-4), crs=4326)
    zones.to_file(folder / "zones.gpkg")
    inputs = {"fixes": "fixes", "zones": "zones.gpkg", "synthetic": True}
    (folder / "people.yaml").write_text(yaml.dump({"timezone": TIMEZONE, "workspace": "work", "input": inputs}))
    print(f"{people:,} people, {len(fixes) * (people // ORIGINALS):,} fixes, {len(boxes)} zones")


def timed(name: str, *arguments: object) -> None:
    before = sum(os.times()[2:4])
    seconds, peak_gb = measure(sys.executable, "-m", "mobility", *arguments)
    print(f"{name}: {seconds:.1f} s, {sum(os.times()[2:4]) - before:.1f} s of CPU, {peak_gb:.1f} GB", flush=True)


def main(scratch: str, people: str = "100000", days: str = "7") -> None:
    folder = Path(scratch, f"{people}-{days}")
    if not (config := folder / "people.yaml").exists():
        write_inputs(folder, int(people), int(days))
    shutil.rmtree(folder / "work", ignore_errors=True)
    timed("prepare, with trips", "prepare", config)
    for name in ("presence", "od"):
        timed(f"export {name}", "export", config, name, "--out", folder / f"{name}.csv")


if __name__ == "__main__":
    main(*sys.argv[1:])
