"""One id for each physical dock, however the trips name it."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from ..core.aliases import alias_of
from ..core.docks import SAME_LABEL_M, Docks, Station
from ..core.schemas import DOCK_ALIASES, REGIONS, TRIPS
from ..core.splits import TEST, TRAIN, VALIDATION
from ..engines.spark.engine import to_arrow
from ..errors import MobilityError
from .frames import ratio, shard_of
from .runner import StageRunner
from .trip_filter import ENDS
from .trip_periods import period_in

_FEWEST_ENDS = 3  # fewer, far from the rest of their station's, are stray fixes
_STRAY_SHARE = 0.2  # and so is a smaller share than this, while the rest go on
Sighting = dict[str, Any]  # a row of `sightings`


@dataclass
class _Site(Station):
    ends: int = 0
    located_ends: int = 0

    def add(self, seen: Sighting) -> None:
        self.first_s, self.last_s = min(self.first_s, seen["first_s"]), max(self.last_s, seen["last_s"])
        self.ends += seen["ends"]
        there = _site_of(seen)
        if there.is_located and not self.distance_m(there) > SAME_LABEL_M:
            lon, lat = (self.lon, self.lat) if self.located_ends else (there.lon, there.lat)
            self.located_ends += seen["ends"]
            share = seen["ends"] / self.located_ends
            self.lon, self.lat = lon + share * (there.lon - lon), lat + share * (there.lat - lat)


def write_aliases(run: StageRunner, trips: DataFrame, periods: dict[str, str]) -> DataFrame | None:
    """Write `dock_aliases`, and give it back unless every trip has its dock's id already."""
    if run.tables.facts(TRIPS.name)["method"] != "stations":
        run.write(DOCK_ALIASES, DOCK_ALIASES.schema.empty_table())
        return None
    seen = sightings(trips, period_in(periods))
    given = dict(zip(seen["alias"].to_pylist(), seen["id"].to_pylist(), strict=True))
    earlier: dict[str, str] = {}
    if not run.settings.regions.refit:
        with suppress(MobilityError):  # there are no such tables yet
            regions = set(run.tables.read(REGIONS.name)["region_id"].to_pylist())
            earlier |= {alias: station for alias, station in given.items() if station in regions}
            earlier |= _docks_by_alias(run.tables.read(DOCK_ALIASES.name))
    found = find_docks(seen, earlier)
    run.write(DOCK_ALIASES, aliases := run.engine.from_arrow(found).withColumn("shard", shard_of("region_id")))
    return None if _docks_by_alias(found) == given else aliases


def _docks_by_alias(aliases: pa.Table) -> dict[str, str]:
    return dict(zip(aliases["alias"].to_pylist(), aliases["region_id"].to_pylist(), strict=True))


def sightings(trips: DataFrame, period: Column) -> pa.Table:
    """The trips' ends, counted by period and `alias`: their id, name and square of about a kilometre."""
    origins, destinations = (
        trips.select(
            period.alias("split"),
            F.expr(alias_of(end)).alias("alias"),
            F.unix_seconds("started_at").alias("at_s"),
            *(F.col(f"{end}_{column}").alias(column) for column in ("id", "name", "lon", "lat")),
        )
        for end in ENDS
    )
    # Whole numbers add up to the same in any order.
    means = (
        (ratio(F.sum(F.round(F.col(axis) * 1e7).cast("long")), F.count(axis)) / 1e7).alias(axis)
        for axis in ("lon", "lat")
    )
    ends = origins.unionByName(destinations).groupBy("split", "alias", "id", "name")
    return to_arrow(
        ends.agg(*means, F.count("*").alias("ends"), F.min("at_s").alias("first_s"), F.max("at_s").alias("last_s"))
    )


def find_docks(seen: pa.Table, earlier: dict[str, str]) -> pa.Table:
    """`dock_aliases`, but for its shards. A dock keeps the id that its aliases had `earlier`, or else its first.

    Each period is settled before the next is looked at, so later trips never change an earlier one's dock.
    """
    docks, rows = Docks(), seen.sort_by([("ends", "descending"), ("alias", "ascending")]).to_pylist()
    site_of: dict[str, _Site] = {}
    labelled: dict[tuple[str, str | None], list[_Site]] = defaultdict(list)
    aliases: dict[str, dict[str, Any]] = {}
    taken: set[str] = set()
    for period in (TRAIN, VALIDATION, TEST):
        new, own = [], [row for row in rows if row["split"] == period]
        for row in own:
            sites = labelled[row["id"], row["name"]]
            if not (site := site_of.get(row["alias"]) or _site_among(sites, row)):
                sites.append(site := _site_of(row))
                new.append(site)
            site_of[row["alias"]] = site
            site.add(row)
        had = {id(site_of[row["alias"]]): earlier[row["alias"]] for row in own[::-1] if row["alias"] in earlier}
        founded: dict[str, list[_Site]] = {}
        for number, site in enumerate(sorted(new, key=lambda site: site.first_s)):
            known = docks.find(site)
            site.dock = known.dock if known else f"\0{number}"  # until all of its sites are known
            if known and known.is_located != site.is_located:
                located, other = (known, site) if known.is_located else (site, known)
                other.lon, other.lat = located.lon, located.lat
            if not known or site.dock in founded:
                founded.setdefault(site.dock, []).append(site)
            docks.add(site)
        _name_docks(list(founded.values()), had, taken)
        for row in own:
            site = site_of[row["alias"]]
            aliases.setdefault(row["alias"], {**row, "station_id": site.id, "region_id": site.dock})
            if period != TEST or aliases[row["alias"]]["split"] == TEST:
                aliases[row["alias"]] |= {"lon": site.lon, "lat": site.lat} if site.is_located else {}
                aliases[row["alias"]]["last_seen_at"] = site.last_s * 10**6
    schema = DOCK_ALIASES.schema
    return pa.Table.from_pylist(list(aliases.values()), schema.remove(schema.get_field_index("shard")))


def _site_of(seen: Sighting) -> _Site:
    """Where the files give no id, the name has stood in for it."""
    position = {axis: seen[axis] for axis in ("lon", "lat") if None not in (seen["lon"], seen["lat"])}
    return _Site(None if seen["id"] == seen["name"] else seen["id"], seen["name"], **position)


def _site_among(sites: list[_Site], seen: Sighting) -> _Site | None:
    """Of the sites with its id and name, the one that a sighting belongs to. None if it shows another."""
    there = _site_of(seen)
    if near := [site for site in sites if not there.distance_m(site) > SAME_LABEL_M]:
        return min(near, key=there.distance_m)
    for site in sites:
        meanwhile = site.first_s < seen["last_s"] and seen["first_s"] < site.last_s
        if seen["ends"] < max(_FEWEST_ENDS, meanwhile * _STRAY_SHARE * site.ends):
            return site
    return None


def _name_docks(docks: list[list[_Site]], had: dict[int, str], taken: set[str]) -> None:
    """Those that had an id choose first. A second dock with the id 72 is "72 (2)"."""
    for sites in sorted(docks, key=lambda sites: not any(id(site) in had for site in sites)):
        first = next((site.id for site in sites if site.id), str(sites[0].name))
        wishes = [*(had[id(site)] for site in sites if id(site) in had), first]
        free = [wish for wish in wishes if wish not in taken]
        name = free[0] if free else next(name for number in count(2) if (name := f"{first} ({number})") not in taken)
        taken.add(name)
        for site in sites:
            site.dock = name


def with_docks(trips: DataFrame, aliases: DataFrame | None) -> DataFrame:
    """The trips, with their docks' ids for their own."""
    if aliases is None:
        return trips
    for end in ENDS:
        docks = F.broadcast(aliases.select("alias", "region_id"))
        trips = trips.withColumn("alias", F.expr(alias_of(end))).join(docks, "alias", "left")
        trips = trips.withColumn(f"{end}_id", F.coalesce("region_id", f"{end}_id")).drop("alias", "region_id")
    return trips
