"""Places and POI joins without a JVM, on Arrow batches inside the engine's tasks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from ...core.geometry import EARTH_RADIUS_M, PlaceScheme, on_sphere_m
from ...engines.spark.engine import Engine, spark_schema
from ...sources.values import to_numpy
from ..frames import gathered

_PAIRS_AT_ONCE = 1 << 20
_SEDONA_EARTH_RADIUS_M = 6_371_008.0


def assign_places(engine: Engine, rows: DataFrame, scheme: PlaceScheme, prefixes: Mapping[str, str]) -> DataFrame:
    def assign(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        own = replace(scheme)  # tasks are threads, and prepared shapes cannot be shared
        for table in gathered(batches):
            # All at once, since one trip's destination may be the next one's origin.
            lon, lat = (np.array([to_numpy(table[p + axis]) for p in prefixes.values()]) for axis in ("lon", "lat"))
            located, ids = ~np.isnan(lon + lat), np.empty(lon.shape, object)
            ids[located] = own.assign(lon[located], lat[located])
            for into, places in zip(prefixes, ids, strict=True):
                table = table.append_column(into, pa.array(places, pa.string()))
            yield from table.to_batches()

    added = spark_schema(pa.schema(dict.fromkeys(prefixes, pa.string())))
    return rows.mapInArrow(assign, StructType([*rows.schema, *added]))


def poi_weights(
    engine: Engine, points: DataFrame, pois: pa.Table, radius_m: float, key: str, counts: Sequence[str]
) -> DataFrame:
    schema = pa.schema({key: pa.string(), "category": pa.string(), **dict.fromkeys(counts, pa.float64())})
    chord_m = 2 * EARTH_RADIUS_M * np.sin(radius_m / _SEDONA_EARTH_RADIUS_M / 2)

    def join(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        categories = pois["category"].combine_chunks().dictionary_encode()
        for table in gathered(batches):
            keys = table[key].combine_chunks().dictionary_encode()
            times = np.column_stack([to_numpy(table[name]) for name in counts])
            found = list(_pairs_within(_positions(table), np.asarray(keys.indices), times, _positions(pois), chord_m))
            if found:
                owner, poi, totals = map(np.concatenate, zip(*found, strict=True))
                size = len(categories.dictionary)
                cells, cell = np.unique(owner * size + np.asarray(categories.indices)[poi], return_inverse=True)
                weights = [np.bincount(cell, column * to_numpy(pois["weight"])[poi]) for column in totals.T]
                labels = keys.dictionary.take(cells // size), categories.dictionary.take(cells % size)
                yield from pa.table([*labels, *weights], schema.names).cast(schema).to_batches()

    return points.repartition(engine.cores, key).mapInArrow(join, spark_schema(schema))


def _positions(rows: pa.Table) -> np.ndarray:
    return on_sphere_m(to_numpy(rows["lon"]), to_numpy(rows["lat"]))


def _pairs_within(
    points: np.ndarray, owner: np.ndarray, times: np.ndarray, pois: np.ndarray, chord_m: float
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Owners, POIs near their points, and the sums of those points' `times`; a pair may come more than once.

    Points come in crowds, so the tree is asked once per cube of space, and a matrix product does the rest.
    """
    from scipy.spatial import KDTree

    cube = np.floor(points / (2 * chord_m))
    order = np.lexsort((owner, *cube.T))
    points, owner, times, cube = points[order], owner[order].astype(np.int64), times[order], cube[order]
    starts = np.flatnonzero(np.r_[True, np.diff(cube, axis=0).any(axis=1)])
    low, high = np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts)
    centres, reach_m = (low + high) / 2, np.linalg.norm(high - low, axis=1) / 2 + chord_m + 1
    tree = KDTree(pois)
    for first, end, centre, reach in zip(starts, [*starts[1:], len(points)], centres, reach_m, strict=True):
        near = np.array(tree.query_ball_point(centre, reach), int)
        if not len(near):
            continue
        there = pois[near] - centre
        for start in range(first, end, step := _PAIRS_AT_ONCE // len(near) + 1):
            rows = slice(start, min(start + step, end))
            here = points[rows] - centre
            slack = (chord_m**2 - np.sum(here**2, axis=1))[:, None]
            within = np.sum(there**2, axis=1) - here @ (2 * there.T) <= slack
            owners, own = np.unique(owner[rows], return_inverse=True)
            shares = (own == np.arange(len(owners))[:, None])[:, None] * times[rows].T  # [owners, counts, points]
            totals = shares @ within.astype(float)
            which, poi = np.nonzero(totals.any(axis=1))
            yield owners[which], near[poi], totals[which, :, poi]
