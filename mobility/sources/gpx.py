"""GPX tracks. Routes and waypoints are plans, not fixes, and are not read."""

from collections.abc import Iterator
from dataclasses import dataclass
from xml.etree import ElementTree

import pyarrow as pa

from ..errors import MobilityError
from .files import File
from .layouts import Layout
from .part import FIRST_LOOK_ROWS, Part, match_header
from .settings import InputSettings

_HEADER = ("lat", "lon", "time")
_BYTES_PER_ROW = 120


@dataclass
class GpxPart(Part):
    def read(self, first_look: bool = False) -> Iterator[pa.Table]:
        points = []
        with self.file.stream() as stream:
            try:
                for _, element in ElementTree.iterparse(stream):
                    if element.tag.rpartition("}")[2] == "trkpt":
                        points.append({**element.attrib, "time": element.findtext("{*}time")})
                        element.clear()
                    if first_look and len(points) == FIRST_LOOK_ROWS:
                        break
            except ElementTree.ParseError as error:
                raise MobilityError(f"{self.file.uri} is not GPX: {error}.") from None
        yield pa.Table.from_pylist(points, pa.schema(dict.fromkeys(_HEADER, pa.string())))


def parts(file: File, layout: Layout, settings: InputSettings) -> list[Part]:
    return [GpxPart(file, match_header(file, _HEADER, layout, {}), _HEADER, file.size // _BYTES_PER_ROW)]
