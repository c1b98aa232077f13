"""The lattice POI join beside a plain Sedona join of every training trip's ends, on a prepared project.

python benchmarks/trips_poi_join.py CONFIG [lattice] [plain]     with both, it also says how far they differ
"""

import sys

import numpy as np
from mobility.engines.spark.session import spark_session, with_sedona
from mobility.prepare.pois import nearby_pois
from parts import timed

import mobility
from mobility.core.geometry import PlaceScheme
from mobility.core.splits import TRAIN
from mobility.prepare.regions import as_mixtures, pois_of_regions, training_ends
from mobility.sources.files import list_pois
from mobility.sources.pois import read_pois


def main(config: str, *ways: str) -> None:
    project = mobility.open(config)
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

        trips = trips.where(trips["split"] == TRAIN)
        trips = trips.repartition(spark.sparkContext.defaultParallelism).cache()
        shares = []
        for join in ({"lattice": lattice, "plain": plain}[way] for way in ways):
            join(trips.sample(10_000 / trips.count(), seed=0)).toArrow()  # neither pays for warming the JVM
            with timed("join"):
                rows = join(trips).toArrow().to_pandas()
            shares.append(rows.set_index(["region_id", "end", "category"])["share"])
    if len(shares) == 2:
        # Total variation: the share of a region's mixture that would have to move for the two to be equal.
        moved = shares[0].sub(shares[1], fill_value=0).abs().groupby(["region_id", "end"]).sum() / 2
        print(f"moved: mean {moved.mean():.1%}, p99 {np.quantile(moved, 0.99):.1%}, most {moved.max():.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 2 else sys.exit(__doc__)
