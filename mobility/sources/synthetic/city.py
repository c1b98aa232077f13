"""The synthetic city's ground: 6 km square in the open Atlantic, with planted zones, roads and POIs."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ...core.geometry import METRES_PER_DEGREE

TIMEZONE = "Atlantic/Azores"
FIRST_DAY = pd.Timestamp("2024-01-08", tz=TIMEZONE)  # a Monday
HALF_SIDE_M = 3000
_CENTRE_LON, _CENTRE_LAT = -30.0, 38.0
_STREET_EVERY_M = 300


@dataclass(frozen=True)
class Zone:
    x_m: float
    y_m: float
    radius_m: float
    categories: tuple[str, ...]

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """[count, 2] metres, evenly over the zone."""
        angle, reach = random.uniform(0, 2 * np.pi, count), self.radius_m * np.sqrt(random.random(count))
        return np.column_stack([self.x_m + reach * np.cos(angle), self.y_m + reach * np.sin(angle)])


ZONES = {
    "residential": Zone(-1500, -1200, 1300, ("Apartments", "Grocery", "School", "Laundry", "Playground")),
    "office": Zone(900, 600, 650, ("Office", "Bank", "Coworking Space", "Sandwich Shop", "Law Firm")),
    "nightlife": Zone(-900, 1400, 450, ("Bar", "Nightclub", "Pub", "Karaoke", "Late-Night Diner")),
    "airport": Zone(2350, -2350, 400, ("Airport Terminal", "Airport Gate", "Airport Lounge", "Car Rental")),
    "shopping": Zone(1000, -1100, 450, ("Mall", "Clothing Store", "Electronics Store", "Bookshop", "Cinema")),
    "park": Zone(1700, 2200, 550, ("Park", "Garden", "Sports Field", "Lake", "Trail")),
}


def to_lon_lat(metres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From [..., 2] metres east and north of the centre."""
    lon = _CENTRE_LON + metres[..., 0] / (METRES_PER_DEGREE * np.cos(np.radians(_CENTRE_LAT)))
    return lon.round(6), (_CENTRE_LAT + metres[..., 1] / METRES_PER_DEGREE).round(6)


@dataclass(frozen=True)
class City:
    seed: int = 0

    def junctions(self) -> np.ndarray:
        """[streets, streets, 2] metres: a grid, bent a little."""
        axis = np.arange(-HALF_SIDE_M, HALF_SIDE_M + 1, _STREET_EVERY_M)
        grid = np.stack(np.meshgrid(axis, axis, indexing="ij"), -1).astype(float)
        return grid + np.random.default_rng([self.seed, 0]).uniform(-35, 35, grid.shape)

    def block_centres(self) -> np.ndarray:
        corners = self.junctions()
        return ((corners[1:, 1:] + corners[:-1, 1:] + corners[1:, :-1] + corners[:-1, :-1]) / 4).reshape(-1, 2)

    def pois(self, per_zone: int = 150) -> pd.DataFrame:
        random = np.random.default_rng([self.seed, 1])
        parts = []
        for zone in ZONES.values():
            lon, lat = to_lon_lat(zone.draw(per_zone, random))
            categories = random.choice([*zone.categories, "Cafe"], per_zone)
            parts.append(pd.DataFrame({"lon": lon, "lat": lat, "category": categories}))
        return pd.concat(parts, ignore_index=True)

    def write_roads(self, path: Path) -> None:
        """GeoJSON streets, with a dual carriageway that leaves slivers and a footway that bounds no block."""
        junctions = self.junctions()
        roads = [("residential", street) for street in (*junctions, *junctions.swapaxes(0, 1))]
        roads += [("primary", junctions[len(junctions) // 2] + [18, 0]), ("footway", junctions.diagonal().T)]
        features = [
            {
                "type": "Feature",
                "properties": {"highway": kind, "source": "synthetic"},
                "geometry": {"type": "LineString", "coordinates": np.column_stack(to_lon_lat(line)).tolist()},
            }
            for kind, line in roads
        ]
        path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
