"""Stores synthetic workspaces of both tasks, with what they hold and answer. Run once for each new format.

python tests/formats/make.py EMPTY_FOLDER     the folder's path is stored with them
"""

import hashlib
import json
import sys
import tarfile
from pathlib import Path

import pandas as pd

import mobility
from mobility.cli.demo import write_people, write_trips
from mobility.version import FORMAT_VERSION

MODELS = {
    "people": ["{name: remvl, width: 8, feed_forward: 8, epochs: 2}", "{name: habit, width: 8}"],
    "trips": ["{name: tprm, epochs: 1, functions: 2}", "{name: flow, width: 4, epochs: 2, draws: 2000, functions: 2}"],
}


def main(folder: Path) -> None:
    write_people(folder, count=8, days=14)
    trips = write_trips(folder, days=14)
    trips.write_text(trips.read_text() + "regions: {count: 12, cell_degrees: 0.01}\n")
    pd.read_parquet(file := folder / "data/synthetic_trips.parquet")[::20].to_parquet(file)
    expected = {}
    for name, models in MODELS.items():
        for model in models:
            project = mobility.open(folder / f"{name}.yaml", "ray.workers=0", f"model={model}")
            project.prepare()
            project.train()
        project.promote(len(models))
        asked = project.table("stays") if name == "people" else pd.read_csv(folder / "data/synthetic_origins.csv")
        asked.to_csv(folder / f"{name}-asked.csv", index=False)
        for version in range(1, len(models) + 1):
            answer = project.predict(folder / f"{name}-asked.csv", model=f"models:/{project.config.name}/{version}")
            answer.to_parquet(folder / f"{name}-answer-{version}.parquet")
        tables = {table: project.table(table) for table in project.tables.names()}
        expected[name] = {
            table: {"columns": list(rows), "sha256": hashlib.sha256(rows.to_csv().encode()).hexdigest()}
            for table, rows in tables.items()
        }
    (folder / "tables.json").write_text(json.dumps(expected))

    def kept(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        left_out = ("__pycache__", "run.log", "cache", "fixes.parquet", "true_stays.parquet", "trips.parquet")
        return None if member.name.endswith(left_out) else member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(Path(__file__).with_name(f"format-{FORMAT_VERSION}.tar.xz"), "x:xz") as archive:
        archive.add(folder, ".", filter=kept)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
