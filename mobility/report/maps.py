"""Maps as plain data, in whole metres of Web Mercator, which maps.js draws with Bokeh."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import shapely

from .charts import round_up
from .parts import Picture

MAX_PLACES = 10_000
_MAX_VERTICES = 120_000  # of the places, and again of the ground
_RADIUS_M = 6_378_137
_FEW_PLACES = 300
_RAMP = ("#cfe1f2", "#a0c6e6", "#68a6d6", "#3a83c0", "#1a5c9e", "#0b3568")


def mercator(lon: Any, lat: Any) -> tuple[np.ndarray, np.ndarray]:
    lon, lat = np.radians(np.asarray(lon, float)), np.radians(np.clip(np.asarray(lat, float), -85, 85))
    return _RADIUS_M * lon, _RADIUS_M * np.arcsinh(np.tan(lat))


def projected(shapes: np.ndarray) -> np.ndarray:
    return shapely.transform(shapes, mercator, interleaved=False)


def positions(lon: Any, lat: Any) -> list[list[int]]:
    return np.column_stack(mercator(lon, lat)).round().astype(int).tolist()


def _simplified(shapes: np.ndarray) -> np.ndarray:
    for tolerance_m in (3, 12, 50, 200):
        shapes = shapely.simplify(shapes, tolerance_m, preserve_topology=False)
        if shapely.get_num_coordinates(shapes).sum() <= _MAX_VERTICES:
            break
    return shapes


def _steps(lines: np.ndarray) -> list[list[int]]:
    """Each line as x and y of its first point, and then of each step, which takes fewer digits."""
    points, counts = shapely.get_coordinates(lines).round().astype(int), shapely.get_num_coordinates(lines)
    steps, starts = np.diff(points, axis=0, prepend=[[0, 0]]), np.cumsum(counts) - counts
    steps[starts] = points[starts]
    flat = steps.ravel().tolist()
    return [flat[2 * start : 2 * (start + count)] for start, count in zip(starts, counts, strict=True)]


@dataclass
class Places:
    """What all the maps of a page draw: the places or regions, busiest first, over the ground."""

    noun: str
    rows: pd.DataFrame  # with `label`, `lon`, `lat` and `geometry`
    counts: Mapping[str, Any]  # by unit, for tooltips
    ground: np.ndarray
    shows_ids: bool = False
    details: dict[str, Picture] = field(default_factory=dict)  # what maps can show of the chosen one

    def add_chart(self, key: str, title: str, chart: Picture, series: Sequence[np.ndarray]) -> None:
        """Each of `series` is whole numbers, [places, x], and negative where blank."""
        self.details[key] = {"kind": "chart", "title": title, "chart": chart, "rows": np.stack(series, 1).tolist()}

    def add_ranking(self, key: str, title: str, views: Sequence[pd.DataFrame], empty: str, percent: bool) -> None:
        """For each of a map's views, rows of `origin` and `to` ids with a `value`, best first."""
        lists: list[list[list[int]]] = [[[] for _ in self.rows.index] for _ in views]
        for by_origin, rows in zip(lists, views, strict=True):
            origins, ends = (self.rows.index.get_indexer(rows[end]).tolist() for end in ("origin", "to"))
            values = np.round(rows["value"].to_numpy(float) * (10_000 if percent else 1)).astype(int).tolist()
            for origin, to, value in zip(origins, ends, values, strict=True):
                if min(origin, to) >= 0:
                    by_origin[origin] += to, value
        self.details[key] = {"kind": "ranking", "title": title, "views": lists, "empty": empty, "percent": percent}

    def add_shares(self, key: str, title: str, legend: Sequence[Picture], shares: np.ndarray, empty: str) -> None:
        """`shares` is [places, entries of the legend]."""
        rows = np.round(100 * shares).astype(int).tolist()
        self.details[key] = {"kind": "shares", "title": title, "legend": legend, "rows": rows, "empty": empty}

    def data(self) -> dict[str, Any]:
        frame = self._frame()
        return {
            "noun": self.noun,
            "names": self.rows["label"].tolist(),
            "ids": self.rows.index.tolist() if self.shows_ids else [],
            "centres": positions(self.rows["lon"], self.rows["lat"]),
            "counts": {unit: np.asarray(values, int).tolist() for unit, values in self.counts.items()},
            "outlines": self._outlines(),
            "frame": frame.round().tolist(),
            "ground": self._ground(shapely.box(*frame)),
            "details": self.details,
        }

    def _frame(self) -> np.ndarray:
        """West, south, east and north of the bulk of the places. Where they are few, only the far-flung are left."""
        points, few = np.column_stack(mercator(self.rows["lon"], self.rows["lat"])), len(self.rows) <= _FEW_PLACES
        weights = np.sum(list(self.counts.values()), axis=0) + 1
        low, high = np.quantile(points, [0.05, 0.95], axis=0, weights=weights, method="inverted_cdf")
        reach = max(np.max(high - low) * (3 if few else 0.5), 1000)
        near = points[np.all((points >= low - reach) & (points <= high + reach), axis=1)]
        return np.concatenate([near.min(axis=0), near.max(axis=0)])

    def _outlines(self) -> list[list]:
        """[places, polygons, rings, steps]. A place with none is a dot."""
        shapes = _simplified(projected(shapely.from_wkb(self.rows["geometry"])))
        shapes[~(shapely.area(shapes) > 0) | (np.cumsum(shapely.get_num_coordinates(shapes)) > _MAX_VERTICES)] = None
        polygons, owners = shapely.get_parts(shapes, return_index=True)
        rings, parents = shapely.get_rings(polygons, return_index=True)
        outlines: list[list] = [[] for _ in shapes]
        for steps, parent, outer in zip(_steps(rings), parents, np.diff(parents, prepend=-1) > 0, strict=True):
            if outer:
                outlines[owners[parent]].append([])
            outlines[owners[parent]][-1].append(steps[:-2])
        return outlines

    def _ground(self, frame: shapely.Polygon) -> list[list[int]]:
        """If there are too many lines, the long ones near the frame."""
        lines = _simplified(shapely.get_parts(self.ground))
        lines = lines[shapely.length(lines) > 0]
        away_m = shapely.distance(shapely.get_point(lines, 0), frame)
        lines = lines[np.argsort((away_m + 1000) / shapely.length(lines), kind="stable")]
        return _steps(lines[np.cumsum(shapely.get_num_coordinates(lines)) <= _MAX_VERTICES])


def entry(colour: str, label: str, note: str = "") -> Picture:
    """One line of a legend."""
    return {"colour": colour, "label": label, "note": note}


def draw(legend: Sequence[Picture], classes: Any, **layers: Any) -> Picture:
    """A map whose places take the colours of `legend[classes]`; `classes` is [places] or [views, places].

    The layers, all optional:
    `title` heads the legend, and `details` are the keys of `Places.details` to show of the chosen place.
    `control` labels a menu of `views`, which starts at `view`.
    `arcs` are [start, end, weight up to 1, tooltip], which give way to the chosen place's ranking; `arcLegend` says
    what their widths mean. `route` is positions, and `pins` are [position, text, is a guess].
    `chosen` is the place to show until the reader chooses one.
    """
    return {"kind": "map", "legend": legend, "classes": np.atleast_2d(classes).astype(int).tolist(), **layers}


def shaded(values: Any, unit: str, **layers: Any) -> Picture:
    """A map of counts, in classes with round edges on a logarithmic scale."""
    values = np.asarray(values, int)
    low, high = int(values.min()), int(values.max())
    edges = {int(round_up(edge / 1.5)) for edge in np.geomspace(max(low, 1), max(high, 1), len(_RAMP) + 1)[1:-1]}
    starts = [low, *sorted(edge for edge in edges if low < edge <= high)]
    colours = np.linspace(len(_RAMP) - 1, 0, len(starts)).round().astype(int)[::-1]
    legend = [
        entry(_RAMP[colour], f"{start:,}" + f" to {end - 1:,}" * (end - 1 > start))
        for colour, start, end in zip(colours, starts, [*starts[1:], high + 1], strict=True)
    ]
    return draw(legend, np.searchsorted(starts, values, "right") - 1, title=unit, shaded=True, **layers)
