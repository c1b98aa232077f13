"""Whether positions lie within the city's outline."""

from threading import Lock

import numpy as np
import shapely

_SQUARES = 512  # across an outline
_UNKNOWN, _OUTSIDE, _INSIDE, _ON_THE_EDGE = range(4)


class Boundary:
    """Nearly every position lies in a square that is wholly on one side, and so needs no test of its own."""

    def __init__(self, outline: bytes) -> None:
        self._shape = shapely.from_wkb(outline)
        shapely.prepare(self._shape)
        self._low, high = np.reshape(self._shape.bounds, (2, 2))
        self._step = (high - self._low) / (_SQUARES - 3)
        self._low = self._low - 1.5 * self._step  # so the outermost squares, which stand for all beyond, are outside
        self._lock = Lock()  # tasks may be threads, and a prepared shape serves one at a time
        self._sides = np.full(_SQUARES**2, _UNKNOWN, np.int8)

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return Boundary, (self._shape.wkb,)

    def covers(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        # fmax turns NaN into the first square.
        x, y = (
            np.minimum(np.fmax((axis - low) / step, 0), _SQUARES - 1).astype(np.int32)
            for axis, low, step in zip((lon, lat), self._low, self._step, strict=True)
        )
        square = x * _SQUARES + y
        new = np.unique(square[self._sides[square] == _UNKNOWN])
        corner = self._low + np.column_stack(np.divmod(new, _SQUARES)) * self._step
        boxes = shapely.box(*(corner - 1e-9).T, *(corner + self._step + 1e-9).T)
        with self._lock:
            inside, touching = shapely.contains_properly(self._shape, boxes), shapely.intersects(self._shape, boxes)
        self._sides[new] = np.select([inside, touching], [_INSIDE, _ON_THE_EDGE], _OUTSIDE)
        side = self._sides[square]
        covered, unsure = side == _INSIDE, np.flatnonzero(side == _ON_THE_EDGE)
        with self._lock:
            covered[unsure] = shapely.intersects_xy(self._shape, lon[unsure], lat[unsure])
        return covered
