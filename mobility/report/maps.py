"""Maps as inline SVG in Web Mercator, drawn from the run's own roads and places."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
from markupsafe import Markup, escape

from ..core.geometry import METRES_PER_DEGREE
from .parts import ReportInputs

# Coordinates are whole numbers on this canvas, which keeps the page small.
WIDTH, HEIGHT = 4000, 2600
_MAX_VERTICES = 120_000
_MIN_SPAN = 1500 / (360 * METRES_PER_DEGREE)


def _mercator(lon: Any, lat: Any) -> tuple[Any, Any]:
    """The world as a unit square, y down."""
    return lon / 360 + 0.5, 0.5 - np.arcsinh(np.tan(np.radians(np.clip(lat, -85, 85)))) / (2 * np.pi)


def _path(lines: np.ndarray, closed: bool) -> str:
    points, line = shapely.get_coordinates(lines, return_index=True)
    points, first = points.round().astype(int), np.diff(line, prepend=-1) > 0
    steps = np.where(first[:, None], points, np.diff(points, axis=0, prepend=points[:1])).tolist()
    moves = "".join(f"{'M' if start else 'l'}{x} {y}" for start, (x, y) in zip(first, steps, strict=True))
    return moves + "z" * closed


class View:
    """A frame around where most of the given positions are. Far-flung ones fall outside it."""

    def __init__(
        self, inputs: ReportInputs, lon: np.ndarray, lat: np.ndarray, weight: np.ndarray, keep: float = 0.96
    ) -> None:
        self.inputs, self.latitude = inputs, float(np.median(lat))
        tails = [(1 - keep) / 2, (1 + keep) / 2]
        (west, east), (north, south) = (
            np.quantile(axis, tails, weights=weight, method="inverted_cdf") for axis in _mercator(lon, lat)
        )
        self.scale = WIDTH / max(1.25 * (east - west), 1.25 * (south - north) * WIDTH / HEIGHT, _MIN_SPAN)
        self.west, self.north = (
            (west + east - WIDTH / self.scale) / 2,
            (north + south - HEIGHT / self.scale) / 2,
        )

    def xy(self, lon: Any, lat: Any) -> tuple[np.ndarray, np.ndarray]:
        x, y = _mercator(np.asarray(lon, float), np.asarray(lat, float))
        return (x - self.west) * self.scale, (y - self.north) * self.scale

    def _placed(self, shapes: np.ndarray) -> np.ndarray:
        on_canvas = shapely.transform(shapes, self.xy, interleaved=False)
        return shapely.simplify(shapely.clip_by_rect(on_canvas, -20, -20, WIDTH + 20, HEIGHT + 20), 1.5)

    def ground(self, name: str) -> Markup:
        """Defined once, for all maps of this view to use."""
        lines = shapely.get_parts(self._placed(self.inputs.ground))
        lines = lines[np.argsort(-shapely.length(lines), kind="stable")]
        lines = lines[np.cumsum(shapely.get_num_coordinates(lines)) <= _MAX_VERTICES]
        return Markup('<path id="{}" class="ground" d="{}"/>').format(name, _path(lines, False))

    def places(
        self,
        shapes: np.ndarray,
        lon: np.ndarray,
        lat: np.ndarray,
        fills: Sequence[str],
        titles: Sequence[str],
    ) -> Markup:
        """One element per place, in order: its polygon, or a dot where it has none or would be a speck."""
        placed, elements, budget = self._placed(shapes), [], _MAX_VERTICES
        for shape, x, y, fill, title in zip(placed, *self.xy(lon, lat), fills, titles, strict=True):
            if shape is not None and shape.area > 150 and budget > 0:
                budget -= shapely.get_num_coordinates(shape)
                outline = _path(shapely.get_rings(shapely.get_parts(shape)), True)
            else:
                outline = "" if np.isnan(x) else f"M{x - 9:.0f} {y:.0f}a9 9 0 1 0 18 0a9 9 0 1 0-18 0"
            elements.append(f'<path d="{outline}" fill="{fill}"><title>{escape(title)}</title></path>')
        return Markup("".join(elements))

    def arcs(self, start: tuple[Any, Any], end: tuple[Any, Any], widths: Any, kind: str) -> Markup:
        """Curves that bend to the right of travel, so that the two directions stay apart."""
        return Markup("").join(
            Markup('<path class="{}" stroke-width="{:.1f}" d="M{:.0f} {:.0f}Q{:.0f} {:.0f} {:.0f} {:.0f}"/>').format(
                kind, width, x1, y1, (x1 + x2) / 2 - (y2 - y1) / 6, (y1 + y2) / 2 + (x2 - x1) / 6, x2, y2
            )
            for x1, y1, x2, y2, width in zip(
                *self.xy(*start), *self.xy(*end), np.broadcast_to(widths, len(start[0])), strict=True
            )
        )

    def markers(self, lon: Any, lat: Any, labels: Sequence[str], kind: str) -> Markup:
        marker = Markup(
            '<g class="{}" transform="translate({:.0f} {:.0f})"><circle r="{}"/><text dy="24">{}</text></g>'
        )
        return Markup("").join(
            marker.format(kind, x, y, 40 + 20 * len(label), label)
            for x, y, label in zip(*self.xy(lon, lat), labels, strict=True)
        )

    def svg(self, *layers: Markup) -> Markup:
        metres = 360 * METRES_PER_DEGREE * math.cos(math.radians(self.latitude)) / self.scale
        decade = 10 ** math.floor(math.log10(metres * WIDTH / 6))
        bar_m = max(step * decade for step in (1, 2, 5) if step * decade <= metres * WIDTH / 6)
        label = f"{bar_m / 1000:g} km" if bar_m >= 1000 else f"{bar_m:g} m"
        bar = Markup('<g class="scale"><path d="M80 {0}h{1:.0f}"/><text x="80" y="{2}">{3}</text></g>').format(
            HEIGHT - 80, bar_m / metres, HEIGHT - 110, label
        )
        frame = Markup('<svg class="map" viewBox="0 0 {} {}" role="img">{}{}{}</svg>')
        return frame.format(WIDTH, HEIGHT, self._tiles(), Markup("").join(layers), bar)

    def _tiles(self) -> Markup:
        template = self.inputs.settings.tiles
        if template is None:
            return Markup("")
        zoom = min(18, max(0, round(math.log2(self.scale / 1000))))
        size = self.scale / 2**zoom
        left, top = self.west * 2**zoom, self.north * 2**zoom
        tile = Markup('<image href="{}" x="{:.0f}" y="{:.0f}" width="{:.0f}" height="{:.0f}"/>')
        return Markup("").join(
            tile.format(
                template.replace("{z}", str(zoom)).replace("{x}", str(x)).replace("{y}", str(y)),
                (x - left) * size,
                (y - top) * size,
                size + 1,
                size + 1,
            )
            for x in range(int(left), int(left + WIDTH / size) + 1)
            for y in range(int(top), int(top + HEIGHT / size) + 1)
        )


def group(kind: str, content: Markup, name: str = "") -> Markup:
    return Markup('<g class="{}"{}>{}</g>').format(kind, Markup(' id="{}"').format(name) if name else "", content)


def reuse(name: str) -> Markup:
    return Markup('<use href="#{}"/>').format(name)


def shades(values: np.ndarray) -> list[str]:
    """Pale to deep blue on a logarithmic scale."""
    level = np.log1p(values) - np.log1p(values.min())
    colours = np.array([214, 230, 244]) + np.outer(level / (level.max() or 1), [-200, -160, -110])
    return ["#{:02x}{:02x}{:02x}".format(*colour) for colour in colours.astype(int).tolist()]
