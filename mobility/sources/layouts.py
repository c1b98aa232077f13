"""The columns of each kind of input, and the names they usually go by."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Literal


@dataclass(frozen=True)
class Column:
    kind: Literal["text", "number", "time", "date", "flag", "count"]
    aliases: str = ""  # best first; case, spaces and punctuation do not count
    last_resorts: str = ""  # names that may hold only a part of a time


@lru_cache(4096)
def comparable(name: str) -> str:
    """A column's name without case, spaces, punctuation or a unit that we assume anyway."""
    return re.sub(r"[(\[](m|deg|degrees|°|wgs ?84)[)\]]|[\W_]", "", unicodedata.normalize("NFC", name).lower())


@dataclass(frozen=True)
class Layout:
    name: str
    columns: Mapping[str, Column]
    # Each need is met by any one of its groups of columns.
    needs: Sequence[Sequence[Sequence[str]]]
    owner: str | None = None  # says whose every row is; a file's name may stand in for it

    def match(self, header: Sequence[str], mapped: Mapping[str, str]) -> dict[str, int]:
        """Our name to its position in `header`, for the columns that are there."""
        plain = [comparable(name) for name in header]
        claimed = {comparable(theirs) for ours, theirs in mapped.items() if ours in self.columns}
        usual = {name: at for at, name in reversed(list(enumerate(plain))) if name not in claimed}
        # "Time (UTC)" and "local_time" are times too. UTC has no repeated hour, so it is the better of the two.
        clocked = [
            {name.replace(clock, ""): at for name, at in usual.items() if clock in name}
            for clock in ("utc", "gmt", "local")
        ]
        found = {}
        for ours, column in self.columns.items():
            names = [comparable(ours), *column.aliases.split()]
            tries = product([names, column.last_resorts.split()], [usual, *clocked * (column.kind in ("time", "date"))])
            if ours in mapped and comparable(mapped[ours]) in plain:
                found[ours] = plain.index(comparable(mapped[ours]))
            elif positions := [known[name] for names, known in tries for name in names if name in known]:
                found[ours] = positions[0]
        # A date column is read only to complete another column's time of day.
        times = {at for ours, at in found.items() if self.columns[ours].kind == "time"}
        return {ours: at for ours, at in found.items() if self.columns[ours].kind != "date" or at not in times}

    def unmet(self, found: Mapping[str, int]) -> list[str]:
        """The needs that `found` leaves open, in words."""
        return [
            " or ".join(" and ".join(group) for group in need)
            for need in self.needs
            if not any(all(name in found for name in group) for group in need)
        ]


def named_utc(header: Sequence[str], found: Mapping[str, int]) -> frozenset[str]:
    """Those of our columns whose names in the header say that they are in UTC."""
    utc = r"((?<![a-z])(utc|gmt)|(utc|gmt)(?![a-z])|UTC|GMT|Utc|Gmt)(?! ?[+-] ?0?[1-9])"
    return frozenset(ours for ours, at in found.items() if re.search(utc, header[at]))


_USER = Column(
    "text", "user uid deviceid device personid person participantid participant subjectid agentid caid maid adid"
)
_POINT = "geometry geom thegeom wkt wkb"  # one column that holds both coordinates
_LON = Column("number", f"longitude lng long x {_POINT}")
_LAT = Column("number", f"latitude y {_POINT}")
_STARTS = "starttime start startdatetime"
_ENDS = "endedat endtime stoptime end enddatetime"
_START_DATES, _END_DATES = "startdate pickupdate checkindate arrivaldate", "enddate stopdate dropoffdate departuredate"
_DATES = {"date": Column("date", f"{_START_DATES} day"), "end_date": Column("date", _END_DATES)}

FIXES = Layout(
    "fixes",
    {
        "user_id": _USER,
        "time": Column("time", "trackedat timestamp datetime recordedat ts t", "timeofday hour date"),
        "date": Column("date", "day"),
        "lon": _LON,
        "lat": _LAT,
        "accuracy_m": Column("number", "accuracy horizontalaccuracy hacc"),
    },
    [[["time"]], [["lon"]], [["lat"]]],
    "user_id",
)
PINGS = Layout(
    "pings",
    {
        "vehicle_id": Column("text", "vehicle taxiid taxi cabid cab carid medallion plate deviceid device unitid"),
        **{name: column for name, column in FIXES.columns.items() if name != "user_id"},
        "occupied": Column("flag", "isoccupied occupancy occupancystatus hired onhire engaged haspassenger meteron"),
    },
    [*FIXES.needs, [["occupied"]]],
    "vehicle_id",
)
VISITS = Layout(
    "visits",
    {
        "user_id": _USER,
        "started_at": Column(
            "time", f"{_STARTS} checkintime arrivaltime arrival timestamp datetime time", "starthour startdate"
        ),
        "last_seen_at": Column("time"),
        "finished_at": Column("time", f"{_ENDS} leavingdatetime departuretime departure", "endhour enddate"),
        **_DATES,
        "lon": _LON,
        "lat": _LAT,
        "place_id": Column("text", "locationid venueid poiid place venue"),
        "category": Column("text", "venuecategory poicategory categoryname"),
        "split": Column("text"),
        "is_target": Column("flag"),
    },
    [[["started_at"]], [["lon", "lat"], ["place_id"]]],
    "user_id",
)
VISIT_QUERIES = Layout(
    "visits",
    {
        **{name: column for name, column in VISITS.columns.items() if name not in ("split", "is_target")},
        "as_of": Column("time"),
        "arrival_at": Column("time"),
    },
    VISITS.needs,
    "user_id",
)


def _trip_end(end: str, prefixes: str, zone_ids: str) -> dict[str, Column]:
    def spelled(*suffixes: str) -> str:
        return " ".join(prefix + suffix for suffix in suffixes for prefix in prefixes.split())

    lon = spelled("longitude", "lon", "lng", "stationlongitude", "centroidlongitude", *_POINT.split())
    lat = spelled("latitude", "lat", "stationlatitude", "centroidlatitude", *_POINT.split())
    return {
        f"{end}_lon": Column("number", lon),
        f"{end}_lat": Column("number", lat),
        f"{end}_zone": Column("text", f"{zone_ids} {spelled('zone', 'zoneid', 'locationid', 'stationid')}"),
        f"{end}_name": Column("text", spelled("stationname", "station")),
    }


def _tlc_times(event: str) -> str:
    return " ".join(f"{prefix}{event}datetime" for prefix in ("", "tpep", "lpep", "trip")) + f" {event}time"


_COORDINATES = ["origin_lon", "origin_lat", "destination_lon", "destination_lat"]
TRIPS = Layout(
    "trips",
    {
        "started_at": Column("time", f"{_tlc_times('pickup')} tripstarttimestamp {_STARTS}", "starthour startdate"),
        "finished_at": Column("time", f"{_tlc_times('dropoff')} tripendtimestamp {_ENDS}", "endhour enddate"),
        **_DATES,
        **_trip_end("origin", "origin pickup start from", "pulocationid"),
        **_trip_end("destination", "destination dest dropoff end to", "dolocationid"),
        "centroid_lon": Column("number", "pickupcentroidlongitude startcentroidlongitude origincentroidlongitude"),
        "trip_id": Column("text", "rideid rentalid journeyid tripuuid"),
        # Not a device, which in a fleet's trips is the vehicle.
        "user_id": Column("text", "user uid personid person participantid riderid passengerid customerid memberid"),
        "duration_s": Column(
            "number", "tripseconds tripduration durationsec durationseconds tripdurationseconds triptimeinsecs"
        ),
    },
    [
        [["started_at"]],
        [_COORDINATES, ["origin_zone", "destination_zone"], ["origin_name", "destination_name"]],
    ],
)
TRIP_QUERIES = Layout(
    "trips",
    {n: column for n, column in TRIPS.columns.items() if n not in ("trip_id", "user_id", "duration_s", "centroid_lon")},
    [[["started_at"]], [["origin_lon", "origin_lat"], ["origin_zone"], ["origin_name"]]],
)
_STEP = {
    "time": Column(
        "time",
        f"timestamp datetime startedat {_STARTS} periodstart intervalstart timeslot timebin ds ts t",
        "timeofday hour date day",
    ),
    "date": Column("date", "day"),
    "region_id": Column("text", "region zoneid zone stationid station locationid areaid area cellid cell placeid"),
}
COUNTS = Layout(
    "counts",
    {
        **_STEP,
        "departures": Column("count", "pickups outflow starts tripstarts rentals checkouts"),
        "arrivals": Column("count", "dropoffs inflow ends tripends returns checkins"),
        "origin_id": Column("text", "origin originzone originregion from fromid fromzone pulocationid"),
        "destination_id": Column(
            "text", "destination dest destinationzone destinationregion to toid tozone dolocationid"
        ),
        "trips": Column("count", "tripcount numtrips count counts rides flow volume demand n"),
    },
    [[["time"]], [["region_id", "departures"], ["region_id", "trips"], ["origin_id", "destination_id", "trips"]]],
)
KNOWN_AHEAD = Layout("known ahead", _STEP, [[["time"]]])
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
        "zone_id": Column("text", "locationid placeid regionid geoid"),
        "zone_name": Column("text", "name zone label"),
    },
    [],
)
MAIN_LAYOUTS = {layout.name: layout for layout in (FIXES, VISITS, PINGS, TRIPS, COUNTS)}  # by key of `input`
COLUMN_NAMES = {
    name for layout in (*MAIN_LAYOUTS.values(), VISIT_QUERIES, POIS, ROADS, ZONES) for name in layout.columns
}


def holds_visits(header: Sequence[str], mapped: Mapping[str, str]) -> bool:
    """Whether rows of a user, a time and a position are visits, and not raw fixes."""
    found = VISIT_QUERIES.match(header, mapped)
    only_in_visits = {"finished_at", "last_seen_at", "place_id", "as_of", "arrival_at", "category"}
    if VISIT_QUERIES.unmet(found):
        return False
    return bool(only_in_visits & set(found)) or comparable(header[found["started_at"]]).startswith("start")
