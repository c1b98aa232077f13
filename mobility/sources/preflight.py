"""A first look at the maps and POIs, so that a mistake in them does not show only after an hour of other stages."""

from .layouts import ROADS, ZONES
from .pois import check_pois, list_pois
from .settings import InputSettings
from .shapes import list_shapes, read_features


def check_side_inputs(settings: InputSettings, timezone: str) -> None:
    maps = (
        (settings.roads, "lines", ROADS, ROADS.columns),
        (settings.zones, "multipolygons", ZONES, ZONES.columns),
        (settings.boundary, "multipolygons", ZONES, ()),
    )
    for location, osm_layer, layout, columns in maps:
        for file in list_shapes(location) if location else []:
            features = read_features(file, osm_layer, first_look=True)
            for name in columns:
                features.column(layout, name, settings)
    if settings.pois:
        check_pois(list_pois(settings.pois), settings, timezone)
