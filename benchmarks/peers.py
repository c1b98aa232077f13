"""The peers' side of each comparison. It runs in an environment of its own, since node2vec needs NumPy 1.

python benchmarks/peers.py stays FIXES OUT JOBS     FIXES is a folder of GeoLife's .plt files, or of Parquet
python benchmarks/peers.py trips OUT FIXES_PARQUET ...
python benchmarks/peers.py fastmob FIXES OUT
python benchmarks/peers.py node2vec EDGES
"""

import os
import sys
import time
import warnings
from pathlib import Path


def stays(folder: str, out: str, jobs: str) -> None:
    import geopandas
    import pandas as pd
    import trackintel

    if any(Path(folder).glob("*.parquet")):
        rows = pd.read_parquet(folder).rename(columns={"time": "tracked_at"})
        points = geopandas.points_from_xy(rows.pop("lon"), rows.pop("lat"), crs="EPSG:4326")
        fixes = trackintel.Positionfixes(geopandas.GeoDataFrame(rows, geometry=points))
    else:
        fixes, _ = trackintel.io.read_geolife(folder)
    _, found = fixes.generate_staypoints(
        dist_threshold=200, time_threshold=45, gap_threshold=1440, include_last=True, n_jobs=int(jobs)
    )
    found.to_parquet(out)


def trips(out: str, *files: str) -> None:
    """By our thresholds, a file of whole users at a time. No modes are worked out."""
    import geopandas
    import pandas as pd
    import trackintel

    parts = []
    for file in files:
        rows = pd.read_parquet(file).rename(columns={"time": "tracked_at"})
        points = geopandas.points_from_xy(rows.pop("lon"), rows.pop("lat"), crs="EPSG:4326")
        fixes = trackintel.Positionfixes(geopandas.GeoDataFrame(rows, geometry=points))
        fixes, stays = fixes.generate_staypoints(
            dist_threshold=200, time_threshold=10, gap_threshold=1440, include_last=True
        )
        stays["is_activity"] = True
        _, legs = fixes.generate_triplegs(stays, gap_threshold=1440)
        found = legs.generate_trips(stays, gap_threshold=1440, add_geometry=False)[2]
        for end in ("origin", "destination"):
            at = pd.DataFrame({"lon": stays.geometry.x, "lat": stays.geometry.y, "at": stays["started_at"]})
            found = pd.DataFrame(found).join(at.add_prefix(f"{end}_"), on=f"{end}_staypoint_id")
        parts.append(found)
    pd.concat(parts).to_parquet(out)


def fastmob(folder: str, out: str) -> None:
    """At its best: in polars, with integer ids and naive times, and no cleaning."""
    import polars as pl
    from fastmob.preprocessing import stay_locations

    columns = {
        "uid": pl.col("user_id").cast(pl.Int64),
        "datetime": pl.col("time").dt.replace_time_zone(None),
        "lng": pl.col("lon").cast(pl.Float64),
        "lat": pl.col("lat").cast(pl.Float64),
    }
    fixes = pl.scan_parquet(f"{folder}/*.parquet").select(**columns).collect()
    stay_locations(fixes, 45, 0.2, no_data_for_minutes=1440).write_parquet(out)


def node2vec(edges: str) -> None:
    """With remvl's settings, on every core."""
    import gensim  # noqa: F401  (imports are timed on neither side)
    import networkx
    import pandas as pd
    from node2vec import Node2Vec

    graph = networkx.DiGraph()
    graph.add_weighted_edges_from(pd.read_parquet(edges).itertuples(index=False))
    started = time.perf_counter()
    walks = Node2Vec(graph, 256, walk_length=80, num_walks=10, p=0.2, q=0.2, workers=os.cpu_count(), quiet=True)
    print(f"walks\t{time.perf_counter() - started}", flush=True)
    walks.fit(window=10, min_count=0, epochs=1)
    print(f"vectors\t{time.perf_counter() - started}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"stays": stays, "trips": trips, "fastmob": fastmob, "node2vec": node2vec}[sys.argv[1]](*sys.argv[2:])
