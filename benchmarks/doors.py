"""Seconds and peak memory of each next-location stage through each interface, on the synthetic city.

python benchmarks/doors.py SCRATCH_FOLDER [PEOPLE ...]
"""

import shutil
import subprocess
import sys
from pathlib import Path

from measure import measure

from mobility.demo import write_people

ROOT, PROGRAMS = Path(__file__).parents[1], Path(sys.executable).parent


def main(scratch: str, *sizes: str) -> None:
    for people in sizes or ("60", "600"):
        folder = Path(scratch, people)
        shutil.rmtree(folder, ignore_errors=True)
        config, mobility = write_people(folder, int(people)), PROGRAMS / "mobility"
        submit = [PROGRAMS / "spark-submit", "--conf", f"spark.pyspark.python={sys.executable}"]
        fixes, elsewhere = folder / "data" / "synthetic_fixes.parquet", f"workspace={folder / 'submitted'}"
        stages = {
            "prepare": [mobility, "prepare", config],
            "prepare, by spark-submit": [*submit, ROOT / "jobs/prepare.py", config, elsewhere],
            "train, on local Ray": [mobility, "train", config],
            "train, in process": [mobility, "train", config, elsewhere, "ray.workers=0"],
            "report": [mobility, "report", config],
            "predict, from raw fixes": [mobility, "predict", config, fixes, "--out", folder / "next.csv"],
            "score, by spark-submit": [*submit, ROOT / "jobs/score.py", config],
            "run, with nothing to do": [mobility, "run", config],
            "--help": [mobility, "--help"],
        }
        for name, command in stages.items():
            seconds, memory = measure(*command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            print(f"{people} synthetic people, {name}: {seconds:.1f} s, {memory:.1f} GB", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
