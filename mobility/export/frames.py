"""A table as a GeoDataFrame, in the form that trackintel takes."""

import geopandas as gpd
import pyarrow as pa

from ..core.tables import Tables
from ..errors import MobilityError
from .files import GEOMETRY, in_zone
from .layers import Geometries


def geo_frame(tables: Tables, name: str, timezone: str) -> gpd.GeoDataFrame:
    """Times are local, since trackintel reads hours and days off them."""
    rows: pa.Table = Geometries(tables).add(tables.sorted(name))
    if GEOMETRY not in rows.column_names or 0 < len(rows) == rows[GEOMETRY].null_count:
        raise MobilityError(f"The rows of {name} have no positions. Ask for it without geo=True.")
    frame = in_zone(rows, timezone, as_text=False).to_pandas(coerce_temporal_nanoseconds=True).rename_axis("id")
    if "last_seen_at" in frame and "finished_at" in frame:  # trackintel wants an end for every stay
        frame["finished_at"] = frame["finished_at"].fillna(frame["last_seen_at"]).fillna(frame["started_at"])
    if "place_id" in frame and "user_id" in frame and "location_id" not in frame:
        frame["location_id"] = frame["place_id"].factorize(sort=True)[0]
    return gpd.GeoDataFrame(frame.assign(**{GEOMETRY: gpd.GeoSeries.from_wkb(frame[GEOMETRY])}), crs="EPSG:4326")
