"""Synthetic inputs of any size. They yield timings only, never accuracy."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import shapely
import yaml

from mobility.core.clock import DAY_S, HOUR_S
from mobility.core.geometry import METRES_PER_DEGREE
from mobility.sources.synthetic.city import TIMEZONE, City, to_lon_lat
from mobility.sources.synthetic.people import simulate_people

PEOPLE, TRIPS = 10_000, 700_000  # at size 1
COHORT, DAYS = 1_000, 10
WEEKS, WEEK_S = 26, 7 * DAY_S
FIRST_MONDAY_S = int(np.datetime64("2015-01-05", "s").astype(int))
JITTER_M, JITTER_S = 30, HOUR_S


def write_people(data: Path, size: int, folder: Path) -> Path:
    """Copies of one simulated cohort, each in its own part of `size` copies of Beijing's roads."""
    if (config := folder / "people.yaml").exists():
        return config
    (folder / "fixes").mkdir(parents=True, exist_ok=True)
    roads = pyogrio.read_arrow(data / "geolife/beijing_roads_2012.geojson")[1]
    lines = shapely.from_wkb(roads["wkb_geometry"].to_pylist())
    # The copies lie side by side and overlap, so that they are one network, around the synthetic city.
    low, high = np.quantile(shapely.get_coordinates(lines), [0.05, 0.95], axis=0)
    tiles = np.column_stack(np.divmod(np.arange(size), np.ceil(np.sqrt(size)))) * (high - low)
    shift = np.array(to_lon_lat(np.zeros(2))) - (low + high) / 2
    moved = np.concatenate([shapely.transform(lines, lambda xy, by=tile + shift: xy + by) for tile in tiles])
    network = {"highway": roads["highway"].to_pylist() * size, "geometry": shapely.to_wkb(moved)}
    pq.write_table(pa.table(network), folder / "roads.parquet")

    cohort = simulate_people(City(), COHORT, DAYS).fixes[::2]  # a fix every 20 minutes
    random = np.random.default_rng(0)
    for copy in range(size * PEOPLE // COHORT):
        east, north = tiles[copy % size] + random.uniform(-0.4, 0.4, 2) * (high - low)
        placed = {axis: cohort[axis] + by * (cohort[axis] != 0) for axis, by in (("lon", east), ("lat", north))}
        fixes = cohort.assign(user_id=cohort["user_id"] + f"-{copy}", **placed)
        fixes.to_parquet(folder / "fixes" / f"part-{copy:04}.parquet", index=False)
    return _write_config(config, TIMEZONE, fixes="fixes", roads="roads.parquet")


def write_trips(data: Path, size: int, folder: Path) -> Path:
    """New York's raw trips, faults and all, drawn into half a year. Each keeps about its place and time of week."""
    if (config := folder / "trips.yaml").exists():
        return config
    source = pq.read_table(data / "nyc/yellow_2009_2016_sample.parquet").to_pandas()
    started_s, finished_s = (
        source[f"{end}_datetime"].to_numpy("datetime64[s]").astype(int) for end in ("pickup", "dropoff")
    )
    random = np.random.default_rng(0)
    (folder / "resampled").mkdir(parents=True, exist_ok=True)
    for week, count in enumerate(np.diff(np.linspace(0, size * TRIPS, WEEKS + 1).astype(int))):
        rows = random.integers(len(source), size=count)
        into_week_s = (started_s[rows] - FIRST_MONDAY_S + random.normal(0, JITTER_S, count).astype(int)) % WEEK_S
        order = np.argsort(into_week_s)
        rows, start_s = rows[order], FIRST_MONDAY_S + week * WEEK_S + into_week_s[order]
        columns = {
            "tpep_pickup_datetime": start_s.astype("datetime64[s]"),
            "tpep_dropoff_datetime": (start_s + finished_s[rows] - started_s[rows]).astype("datetime64[s]"),
        }
        for name in (f"{end}_{axis}" for end in ("pickup", "dropoff") for axis in ("longitude", "latitude")):
            degrees = source[name].to_numpy()[rows]
            columns[name] = degrees + (degrees != 0) * random.normal(0, JITTER_M / METRES_PER_DEGREE, count)
        pq.write_table(pa.table(columns), folder / "resampled" / f"week-{week:02}.parquet", use_dictionary=False)
    maps = {"pois": str(data / "nyc/foursquare_venues.csv"), "boundary": str(data / "nyc/boroughs.geojson")}
    return _write_config(config, "America/New_York", trips="resampled", **maps)


def _write_config(config: Path, timezone: str, **inputs: str) -> Path:
    config.write_text(yaml.safe_dump({"timezone": timezone, "input": {**inputs, "synthetic": True}}))
    return config
