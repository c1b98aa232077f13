"""Writes a table or an aggregate for other tools, by the rules for people's data."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..config import Config
from ..core.tables import Tables
from ..errors import MobilityError
from ..export.aggregates import Aggregates
from ..export.files import check_format, is_map, write_rows
from ..export.filters import Times
from ..export.layers import Geometries, table_batches
from ..export.matrix import ENDS
from ..export.samples import sample_batches
from ..export.zones import Zones, has_users_zones
from ..tasks import TASKS


def export(config: Config, tables: Tables, name: str, out: Path, **selection: Any) -> None:
    check_format(out)
    task, timezone = TASKS[config.task], tables.manifest.settings.get("timezone", config.timezone)
    aggregates = Aggregates(tables, config.privacy.min_people * tables.has_people)
    declared = next((table for table in task.tables(config) if table.name == name), None)
    is_pooled = aggregates.min_people > 1
    batches: Iterable[pa.Table]
    if name in ("od", "presence"):
        batches = [_aggregate(config, aggregates, name, is_map(out), timezone, **selection)]
    elif any(value not in (None, "", (), []) for value in selection.values()):
        raise MobilityError("Dates, days, hours, --by and --zones are for `od` and `presence`, and no other table.")
    elif name == "samples":
        batches, is_pooled = sample_batches(task, tables, timezone, out.suffix), False
    elif is_pooled and declared and declared.totals:
        batches = [Geometries(tables).add(tables.as_shown(aggregates.table(name, declared.totals)))]
    else:
        batches, is_pooled = map(Geometries(tables).add, table_batches(tables, name)), False
    is_personal = tables.has_people and not is_pooled and not (declared and declared.is_impersonal)
    write_rows(batches, out, timezone, is_personal)


def _aggregate(
    config: Config,
    aggregates: Aggregates,
    name: str,
    is_for_map: bool,
    timezone: str,
    by: str | Sequence[str] | None = None,
    zones: str | Path | None = None,
    **when: Any,
) -> pa.Table:
    tables, times, by = aggregates.tables, Times.of(timezone, **when), [by] if isinstance(by, str) else by or []
    tables.digest()
    if name == "presence" and not tables.has_people:
        raise MobilityError("`presence` counts people, and these tables name none. It needs rows with a user_id.")
    if not (tables.has_people or zones):
        return Geometries(tables).add(aggregates.od(None, times, by))
    rule = tables.facts(TASKS[config.task].split_table)["places"]
    location = zones or (None if has_users_zones(tables, rule) else config.input.zones)
    chosen = Zones.of(tables, rule, config.input, location and str(location))
    if name == "od":
        rows = aggregates.od(chosen, times, by)
        return chosen.geometries(np.concatenate([rows[end].to_numpy() for end in ENDS])).add(rows)
    radius_m = tables.manifest.settings.get("stays", {}).get("radius_m", config.stays.radius_m)
    rows = aggregates.presence(chosen, times, by, radius_m)
    # A zone's outline in each of its hours would swell a plain table.
    return chosen.geometries(rows["region_id"].to_numpy()).add(rows) if is_for_map else rows
