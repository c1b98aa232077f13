"""A first look at the maps and POIs, so that a mistake in them does not show only after an hour of other stages."""

from .files import list_pois, list_shapes
from .layouts import ROADS
from .settings import InputSettings


def check_side_inputs(settings: InputSettings, timezone: str) -> None:
    if not (settings.roads or settings.zones or settings.boundary or settings.pois):
        return
    from .pois import check_pois
    from .shapes import read_features, zone_id_column

    for file in list_shapes(settings.roads) if settings.roads else []:
        read_features(file, "lines", first_look=True).column(ROADS, "road_class", settings)
    for file in list_shapes(settings.zones) if settings.zones else []:
        zone_id_column(read_features(file, "multipolygons"), settings)
    for file in list_shapes(settings.boundary) if settings.boundary else []:
        read_features(file, "multipolygons", first_look=True)
    if settings.pois:
        check_pois(list_pois(settings.pois), settings, timezone)
