"""Compares the lattice POI join with a plain Sedona join of every trip end, on a prepared project.

python benchmarks/trips_poi_join.py conf/nyc.yaml UNTIL [key=value ...]

Both join the training trips that begin before the date UNTIL.
"""

import json
import sys
import time

import numpy as np
import psutil

import mobility
from mobility.geometry import PlaceScheme
from mobility.prepare.pois import nearby_pois
from mobility.prepare.regions import as_mixtures, pois_of_regions, training_ends
from mobility.sources.pois import list_pois, read_pois
from mobility.spark.session import spark_session, with_sedona
from mobility.splits import TRAIN


def spark_cpu_s() -> float:
    """Of a local Spark. Unlike the clock, it hardly depends on what else the machine is doing."""
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


def main(config: str, until: str, *overrides: str) -> None:
    project = mobility.open(config, *overrides)
    settings = project.config
    pois, _ = read_pois(list_pois(settings.input.pois), settings.input, settings.timezone)
    scheme = PlaceScheme(**project.tables.facts("flows")["places"])
    with spark_session(settings.spark, project.workspace.log) as spark:
        trips, regions = (
            with_sedona(spark).read.format("delta").load(project.tables.path(name)) for name in ("trips", "regions")
        )

        def plain(trips):
            ends = training_ends(trips, "lon", "lat").join(regions.select("region_id").hint("broadcast"), "region_id")
            return as_mixtures(
                nearby_pois(ends, pois, settings.pois.radius_m, ["region_id"], ["departures", "arrivals"]),
                regions,
            )

        def lattice(trips):
            return pois_of_regions(trips, regions, pois, scheme, settings.pois)

        trips = trips.where((trips["split"] == TRAIN) & (trips["started_at"] < until))
        trips = trips.repartition(spark.sparkContext.defaultParallelism).cache()
        figures, shares = {"trips": trips.count()}, []
        for join in (lattice, plain):
            join(trips.sample(0.01, seed=0)).toArrow()  # neither pays for warming the JVM
            started, cpu_s = time.perf_counter(), spark_cpu_s()
            rows = join(trips).toArrow().to_pandas()
            figures[f"{join.__name__}_s"] = round(time.perf_counter() - started, 1)
            figures[f"{join.__name__}_cpu_s"] = round(spark_cpu_s() - cpu_s, 1)
            shares.append(rows.set_index(["region_id", "end", "category"])["share"])
    # Total variation: the share of a region's mixture that would have to move for the two to be equal.
    moved = shares[0].sub(shares[1], fill_value=0).abs().groupby(["region_id", "end"]).sum() / 2
    figures["moved"] = {"mean": moved.mean(), "p99": np.quantile(moved, 0.99), "max": moved.max()}
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 2 else sys.exit(__doc__)
