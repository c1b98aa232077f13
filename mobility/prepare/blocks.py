"""Road blocks: the faces of the drivable network, with slivers merged and huge faces split."""

import heapq
from collections import defaultdict

import numpy as np
import pyarrow as pa
import shapely

from ..core.geometry import utm_crs
from ..core.schemas import AREAS
from ..errors import MobilityError
from ..sources.shapes import reproject
from .settings import SchemeRules


def road_blocks(roads: np.ndarray, rules: SchemeRules) -> pa.Table:
    """The `areas` table. An id is a point inside its block, so it lasts as long as the block does."""
    crs = utm_crs(*np.median(shapely.get_coordinates(roads), axis=0))
    faces = _faces(roads, crs)
    if not len(faces):
        raise MobilityError("The roads enclose no block. Give a larger network, or set the method to h3.")
    pieces = [piece for block in merge_slivers(faces, rules) for piece in split_huge(block, rules.max_block_m2)]
    blocks = shapely.normalize(reproject(np.array(pieces), crs, "EPSG:4326"))
    ids = [f"block:{lon:.6f}:{lat:.6f}" for lon, lat in shapely.get_coordinates(shapely.point_on_surface(blocks))]
    return pa.table([ids, [None] * len(ids), shapely.to_wkb(blocks)], schema=AREAS.schema)


def _faces(roads: np.ndarray, crs: str) -> np.ndarray:
    """Node the lines where they cross, in metres, and polygonise them."""
    in_order = roads[np.argsort(shapely.to_wkb(roads))]  # noding rounds differently in another
    noded = shapely.union_all(reproject(in_order, "EPSG:4326", crs))
    faces = shapely.get_parts(shapely.polygonize(shapely.get_parts(noded)))
    return faces[np.lexsort(shapely.get_coordinates(shapely.point_on_surface(faces)).T)]


def _shared_borders(faces: np.ndarray) -> list[dict[int, float]]:
    """Each face's neighbours and the metres of border with each. Neighbours share their vertices exactly."""
    rings, face_of_ring = shapely.get_rings(faces, return_index=True)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    vertex, within = points[:, 0] + 1j * points[:, 1], ring[1:] == ring[:-1]
    edges = np.sort(np.column_stack([vertex[:-1], vertex[1:]])[within], axis=1)
    order = np.lexsort((edges[:, 1], edges[:, 0]))
    edges, face = edges[order], face_of_ring[ring[1:][within]][order].tolist()
    metres = np.abs(edges[:, 0] - edges[:, 1]).tolist()
    borders: list[dict[int, float]] = [defaultdict(float) for _ in faces]
    for edge in np.flatnonzero((edges[1:] == edges[:-1]).all(axis=1)).tolist():
        one, other = face[edge], face[edge + 1]
        if one != other:
            borders[one][other] += metres[edge]
            borders[other][one] += metres[edge]
    return borders


def merge_slivers(faces: np.ndarray, rules: SchemeRules) -> list[shapely.Geometry]:
    """Smallest first, a face that is too small or thin joins the neighbour it shares most border with."""
    area, perimeter = shapely.area(faces).tolist(), shapely.length(faces).tolist()
    borders, members = _shared_borders(faces), {face: [face] for face in range(len(faces))}
    queue = sorted((size, face) for face, size in enumerate(area))
    while queue:
        size, face = heapq.heappop(queue)
        # Twice the area over the perimeter is the width of a long strip.
        is_sliver = size < rules.min_block_m2 or 2 * size / perimeter[face] < rules.min_block_width_m
        if face not in members or size != area[face] or not is_sliver or not borders[face]:
            continue
        into, shared = max(borders[face].items(), key=lambda border: border[1])
        for neighbour, metres in borders[face].items():
            del borders[neighbour][face]
            if neighbour != into:
                borders[into][neighbour] += metres
                borders[neighbour][into] += metres
        members[into] += members.pop(face)
        area[into] += size
        perimeter[into] += perimeter[face] - 2 * shared
        heapq.heappush(queue, (area[into], into))
    return [faces[group[0]] if len(group) == 1 else shapely.union_all(faces[group]) for group in members.values()]


def split_huge(block: shapely.Geometry, max_m2: float) -> list[shapely.Geometry]:
    """Halve across the longer side until every piece is small enough."""
    if block.area <= max_m2:
        return [block]
    west, south, east, north = block.bounds
    x, y = block.centroid.coords[0]
    if east - west >= north - south:
        halves = shapely.box(west, south, x, north), shapely.box(x, south, east, north)
    else:
        halves = shapely.box(west, south, east, y), shapely.box(west, y, east, north)
    pieces = []
    for half in halves:
        parts = shapely.get_parts(block.intersection(half))
        pieces += split_huge(shapely.union_all(parts[shapely.area(parts) > 0]), max_m2)
    return pieces
