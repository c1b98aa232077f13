"""The peers' side of stay_accuracy.py: their stays under each cleaning that they offer, or under those named.

python benchmarks/peer_stays.py FIXES_PARQUET OUT_PARQUET [CLEANING ...]
"""

import sys
import warnings
from collections.abc import Iterator

import geopandas
import pandas as pd
import trackintel
from fastmob import preprocessing

COLUMNS = ["user_id", "started_at", "finished_at", "lon", "lat"]
FILTERS = {
    "as is": None,
    "hampel": {"method": "hampel"},
    "loops": {"include_loops": True},
    **{
        f"{method} {kmh} km/h": {"method": method, "max_speed_kmh": kmh}
        for method in ("speed", "greedy", "smart_greedy", "zheng")
        for kmh in (5, 10, 20, 50, 100, 500)
    },
}


def fastmob_stays(fixes: pd.DataFrame, wanted: tuple[str, ...]) -> Iterator[pd.DataFrame]:
    rows = fixes.rename(columns={"user_id": "uid", "lon": "lng"}).assign(datetime=fixes["time"].dt.tz_localize(None))
    rows = rows[["uid", "datetime", "lng", "lat"]]
    for name, options in FILTERS.items():
        if not wanted or f"fastmob {name}" in wanted:
            kept = preprocessing.filter(rows, **options) if options else rows
            stays = preprocessing.stay_locations(kept, 45, 0.2, no_data_for_minutes=1440)
            times = (stays[end].dt.tz_localize("UTC") for end in ("datetime", "leaving_datetime"))
            columns = pd.concat([stays["uid"], *times, stays["lng"], stays["lat"]], axis=1, keys=COLUMNS)
            yield columns.assign(cleaning=f"fastmob {name}")


def trackintel_stays(fixes: pd.DataFrame, wanted: tuple[str, ...]) -> Iterator[pd.DataFrame]:
    points = geopandas.points_from_xy(fixes["lon"], fixes["lat"], crs="EPSG:4326")
    rows = geopandas.GeoDataFrame(fixes[["user_id"]].assign(tracked_at=fixes["time"]), geometry=points)
    _, stays = trackintel.Positionfixes(rows).generate_staypoints(
        dist_threshold=200, time_threshold=45, gap_threshold=1440, include_last=True
    )
    stays, _ = stays.generate_locations(epsilon=100)
    stays = stays.assign(lon=stays.geometry.x, lat=stays.geometry.y)
    for minutes in (0, 10, 20, 30, 45, 60):
        name = f"trackintel merged within {minutes} min"
        if not wanted or name in wanted:
            merged = trackintel.preprocessing.merge_staypoints(
                stays, pd.DataFrame(), f"{minutes}min", {"lon": "mean", "lat": "mean"}
            )
            yield merged[COLUMNS].astype({"lon": float, "lat": float}).assign(cleaning=name)


def main(fixes: str, out: str, *wanted: str) -> None:
    rows = pd.read_parquet(fixes).drop_duplicates(["user_id", "time"], ignore_index=True)
    pd.concat([*fastmob_stays(rows, wanted), *trackintel_stays(rows, wanted)]).to_parquet(out)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
