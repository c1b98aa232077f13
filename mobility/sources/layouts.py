"""The columns of each kind of input, and the names they usually go by."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Column:
    kind: Literal["text", "number", "time", "flag"]
    aliases: str = ""  # best first; case, spaces and punctuation do not count


def comparable(name: str) -> str:
    """A column's name without case, spaces, punctuation or a unit that we assume anyway."""
    return re.sub(r"[(\[](m|deg|degrees|°|wgs ?84)[)\]]|[\W_]", "", unicodedata.normalize("NFC", name).lower())


@dataclass(frozen=True)
class Layout:
    name: str
    columns: Mapping[str, Column]
    # Each need is met by any one of its groups of columns.
    needs: Sequence[Sequence[Sequence[str]]]

    def match(self, header: Sequence[str], mapped: Mapping[str, str]) -> dict[str, int]:
        """Our name to its position in `header`, for the columns that are there."""
        plain = [comparable(name) for name in header]
        claimed = {comparable(theirs) for ours, theirs in mapped.items() if ours in self.columns}
        found = {}
        for ours, column in self.columns.items():
            usual = [name for name in (comparable(ours), *column.aliases.split()) if name not in claimed]
            names = [comparable(mapped[ours]), *usual] if ours in mapped else usual
            if (name := next((name for name in names if name in plain), None)) is not None:
                found[ours] = plain.index(name)
        return found

    def unmet(self, found: Mapping[str, int]) -> list[str]:
        """The needs that `found` leaves open, in words."""
        return [
            " or ".join(" and ".join(group) for group in need)
            for need in self.needs
            if not any(all(name in found for name in group) for group in need)
        ]


_USER = Column("text", "user uid deviceid device personid person participantid participant subjectid agentid")
_LON = Column("number", "longitude lng long x")
_LAT = Column("number", "latitude y")
_STARTS = "starttime start startdatetime startdate"
_ENDS = "endedat endtime stoptime end enddatetime enddate"

FIXES = Layout(
    "fixes",
    {
        "user_id": _USER,
        "time": Column("time", "trackedat timestamp datetime recordedat ts t date"),
        "date": Column("text", "day"),  # read only when `time` holds no date
        "lon": _LON,
        "lat": _LAT,
        "accuracy_m": Column("number", "accuracy horizontalaccuracy hacc"),
    },
    [[["time"]], [["lon"]], [["lat"]]],
)
VISITS = Layout(
    "visits",
    {
        "user_id": _USER,
        "started_at": Column("time", f"{_STARTS} checkintime arrivaltime arrival timestamp datetime time"),
        "date": Column("text", "day"),
        "last_seen_at": Column("time"),
        "finished_at": Column("time", f"{_ENDS} leavingdatetime departuretime departure"),
        "lon": _LON,
        "lat": _LAT,
        "place_id": Column("text", "locationid venueid poiid place venue"),
        "category": Column("text", "venuecategory poicategory categoryname"),
        "split": Column("text"),
        "is_target": Column("flag"),
    },
    [[["started_at"]], [["lon", "lat"], ["place_id"]]],
)
VISIT_QUERIES = Layout(
    "visits",
    {
        **{name: column for name, column in VISITS.columns.items() if name not in ("split", "is_target")},
        "as_of": Column("time"),
        "arrival_at": Column("time"),
    },
    VISITS.needs,
)


def _trip_end(end: str, prefixes: str, zone_ids: str) -> dict[str, Column]:
    def spelled(*suffixes: str) -> str:
        return " ".join(prefix + suffix for suffix in suffixes for prefix in prefixes.split())

    return {
        f"{end}_lon": Column("number", spelled("longitude", "lon", "lng", "stationlongitude", "centroidlongitude")),
        f"{end}_lat": Column("number", spelled("latitude", "lat", "stationlatitude", "centroidlatitude")),
        f"{end}_zone": Column("text", f"{zone_ids} {spelled('zone', 'zoneid', 'locationid', 'stationid')}"),
        f"{end}_name": Column("text", spelled("stationname", "station")),
    }


def _tlc_times(event: str) -> str:
    return " ".join(f"{prefix}{event}datetime" for prefix in ("", "tpep", "lpep", "trip")) + f" {event}time"


_COORDINATES = ["origin_lon", "origin_lat", "destination_lon", "destination_lat"]
TRIPS = Layout(
    "trips",
    {
        "started_at": Column("time", f"{_tlc_times('pickup')} tripstarttimestamp {_STARTS}"),
        "finished_at": Column("time", f"{_tlc_times('dropoff')} tripendtimestamp {_ENDS}"),
        **_trip_end("origin", "origin pickup start from", "pulocationid"),
        **_trip_end("destination", "destination dest dropoff end to", "dolocationid"),
    },
    [
        [["started_at"]],
        [_COORDINATES, ["origin_zone", "destination_zone"], ["origin_name", "destination_name"]],
    ],
)
TRIP_QUERIES = Layout(
    "trips",
    TRIPS.columns,
    [[["started_at"]], [["origin_lon", "origin_lat"], ["origin_zone"], ["origin_name"]]],
)
MOMENTS = Layout("moments", {"started_at": Column("time")}, [[["started_at"]]])
POIS = Layout(
    "pois",
    {
        "poi_lon": Column("number", f"lon {_LON.aliases}"),
        "poi_lat": Column("number", f"lat {_LAT.aliases}"),
        "poi_category": Column("text", "category venuecategory fclass subtype type amenity class"),
        "poi_weight": Column("number"),
    },
    [[["poi_lon"]], [["poi_lat"]], [["poi_category"]]],
)
ROADS = Layout("roads", {"road_class": Column("text", "highway fclass")}, [])
ZONES = Layout(
    "zones",
    {
        "zone_id": Column("text", "locationid placeid regionid geoid id code objectid fid zone name"),
        "zone_name": Column("text", "name zone label"),
    },
    [],
)
COLUMN_NAMES = {name for layout in (FIXES, VISITS, VISIT_QUERIES, TRIPS, POIS, ROADS, ZONES) for name in layout.columns}


def holds_visits(header: Sequence[str], mapped: Mapping[str, str]) -> bool:
    """Whether rows of a user, a time and a position are visits, and not raw fixes."""
    found = VISIT_QUERIES.match(header, mapped)
    only_in_visits = {"finished_at", "last_seen_at", "place_id", "as_of", "arrival_at", "category"}
    if VISIT_QUERIES.unmet(found):
        return False
    return bool(only_in_visits & set(found)) or comparable(header[found["started_at"]]).startswith("start")
