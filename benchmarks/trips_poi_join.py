"""Our POI join beside a plain Sedona join of every training trip's ends, on a prepared project.

python benchmarks/trips_poi_join.py CONFIG [lattice] [plain]     both on the JVM; with both, also how far they differ
"""

import sys

import numpy as np
from parts import timed

import mobility
from mobility.core.schemas import TRIPS
from mobility.core.splits import TRAIN
from mobility.engines.spark.engine import open_engine
from mobility.prepare.areas import scheme_of
from mobility.prepare.region_pois import as_mixtures, pois_of_regions
from mobility.prepare.regions import COUNTS, training_ends
from mobility.prepare.spatial import nearby_pois
from mobility.prepare.trip_periods import with_periods
from mobility.sources.files import list_pois
from mobility.sources.pois import read_pois


def main(config: str, *ways: str) -> None:
    project = mobility.open(config, "spark.engine=jvm")
    settings, tables = project.config, project.tables
    pois, _ = read_pois(list_pois(settings.input.pois), settings.input, settings.timezone)
    scheme, regions = scheme_of(tables, tables.facts("regions")["places"]), tables.read("regions")
    with project.workspace.locked(), open_engine(settings.spark, project.workspace) as engine:
        traffic = engine.from_arrow(regions.select(["region_id", "train_departures", "train_arrivals"])).hint(
            "broadcast"
        )

        def plain(trips):
            ends = training_ends(trips, "lon", "lat").join(traffic.select("region_id"), "region_id")
            return as_mixtures(nearby_pois(engine, ends, pois, settings.pois.radius_m, "region_id", COUNTS), traffic)

        def lattice(trips):
            return pois_of_regions(engine, trips, regions, pois, scheme, settings.pois)

        trips = with_periods(engine.read_table(tables, TRIPS), tables.periods(TRIPS.name))
        trips = trips.where(trips["split"] == TRAIN).repartition(engine.cores).cache()
        shares = []
        for join in ({"lattice": lattice, "plain": plain}[way] for way in ways):
            join(trips.sample(10_000 / trips.count(), seed=0)).toPandas()  # neither pays for warming the JVM
            with timed("join"):
                rows = join(trips).toPandas()
            shares.append(rows.set_index(["region_id", "end", "category"])["share"])
    if len(shares) == 2:
        # Total variation: the share of a region's mixture that would have to move for the two to be equal.
        moved = shares[0].sub(shares[1], fill_value=0).abs().groupby(["region_id", "end"]).sum() / 2
        print(f"moved: mean {moved.mean():.1%}, p99 {np.quantile(moved, 0.99):.1%}, most {moved.max():.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 2 else sys.exit(__doc__)
