"""Writes rows as CSV, GeoParquet, GeoJSON or GeoPackage, a batch at a time."""

import errno
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import shapely

from ..core.progress import say
from ..errors import MobilityError

GEOMETRY = "geometry"  # WKB, in longitude and latitude
FORMATS = (".csv", ".parquet", ".geojson", ".gpkg")
_FORMULA = r"^(?![+-]?[\d.]+$)(?=[=+@\t\r-])"


def to_csv(rows: pd.DataFrame, header: bool = True) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = {
        name: rows[name].str.replace(_FORMULA, "'", regex=True)
        for name in rows
        if pd.api.types.infer_dtype(rows[name]) == "string"
    }
    return rows.assign(**text).to_csv(index=False, header=header)


def check_format(path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise MobilityError(f"{path} must end in {', '.join(FORMATS)}.")


def is_map(path: Path) -> bool:
    return path.suffix.lower() in (".geojson", ".gpkg")


def write_rows(batches: Iterable[pa.Table], path: Path, timezone: str, is_personal: bool = False) -> None:
    """Times are written in `timezone`, with their offsets. There must be at least one batch.

    Rows with a `user_id` are personal data in any case, and so are for the file's owner alone.
    """
    check_format(path)
    suffix = path.suffix.lower()
    local = (in_zone(batch, timezone, as_text=suffix != ".parquet") for batch in batches)
    first = next(local)
    rows = chain([first], local)
    is_personal = is_personal or "user_id" in first.column_names
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Only its owner can enter this folder, so no one else can open the file while it is written.
        with TemporaryDirectory(prefix=".", dir=path.parent) as folder:
            draft = Path(folder, path.name)
            if suffix == ".csv":
                _write_csv(rows, draft)
            elif suffix == ".parquet":
                _write_parquet(rows, first.schema, draft)
            else:
                _write_layer(rows, first.schema, draft, path.stem)
            if is_personal:
                draft.chmod(0o600)
            draft.replace(path)
    except OSError as error:
        raise MobilityError(f"{path} cannot be written: {error.strerror or error}.") from error
    if is_personal:
        say(f"{path} holds personal data, so only you can read it. Do not publish it.")


def in_zone(rows: pa.Table, timezone: str, as_text: bool) -> pa.Table:
    for index, field in enumerate(rows.schema):
        if pa.types.is_timestamp(field.type):
            times = rows[index].cast(pa.timestamp("us", timezone))
            if as_text:
                # Always with a fraction: readers guess one format for a whole column.
                times = pc.strftime(times, "%Y-%m-%dT%H:%M:%S%Ez")
            rows = rows.set_column(
                index, pa.field(field.name, times.type, metadata={"GDAL:OGR:type": "DateTime"}), times
            )
    return rows


def _write_csv(batches: Iterator[pa.Table], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for number, batch in enumerate(batches):
            rows = batch.to_pandas(integer_object_nulls=True)
            if GEOMETRY in rows:
                rows[GEOMETRY] = shapely.to_wkt(shapely.from_wkb(rows[GEOMETRY]), rounding_precision=7)
            file.write(to_csv(rows, header=number == 0))


def _write_parquet(batches: Iterator[pa.Table], schema: pa.Schema, path: Path) -> None:
    if GEOMETRY in schema.names:
        # A column that names no CRS is in WGS 84 longitude and latitude, by the GeoParquet standard.
        columns = {GEOMETRY: {"encoding": "WKB", "geometry_types": []}}
        schema = schema.with_metadata(
            {"geo": json.dumps({"version": "1.1.0", "primary_column": GEOMETRY, "columns": columns})}
        )
    with pq.ParquetWriter(path, schema) as writer:
        for batch in batches:
            writer.write_table(batch)


def _write_layer(batches: Iterator[pa.Table], schema: pa.Schema, path: Path, layer: str) -> None:
    import pyogrio

    reader = pa.RecordBatchReader.from_batches(schema, (part for batch in batches for part in batch.to_batches()))
    spatial = (
        {"geometry_name": GEOMETRY, "geometry_type": "Unknown", "crs": "EPSG:4326"} if GEOMETRY in schema.names else {}
    )
    driver = (
        {"driver": "GPKG", "DATETIME_PRECISION": "MILLISECOND"}
        if path.suffix.lower() == ".gpkg"
        else {"driver": "GeoJSON"}
    )
    try:
        pyogrio.write_arrow(reader, path, layer=layer, **driver, **spatial)
    except RuntimeError as error:  # all of pyogrio's errors
        raise OSError(str(error) if shutil.disk_usage(path.parent).free else os.strerror(errno.ENOSPC)) from error
    if driver["driver"] == "GeoJSON":  # GDAL does not say when its last writes fail
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 8))
            if file.read().splitlines()[-2:] != [b"]", b"}"]:
                raise OSError(os.strerror(errno.ENOSPC))
