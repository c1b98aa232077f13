import bz2
import gzip
import json
import lzma
import os
import shutil
import subprocess
import sys
import uuid
from datetime import UTC, datetime
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import pytest
import shapely
from deltalake import write_deltalake

from mobility import MobilityError
from mobility.core import storage
from mobility.sources import files
from mobility.sources.files import list_shapes, list_source, signature
from mobility.sources.layouts import FIXES

CSV = "user_id,time,lon,lat\n7,2024-01-13 09:00:00,13.4,52.5\n"
TIME = datetime(2024, 1, 13, 8, tzinfo=UTC)
ROW = {"user_id": ["7"], "time": [TIME], "lon": [13.4], "lat": [52.5]}
NAMES = ["ws [2024]", "run #2", "what?", "a%20b", "a|b", "a!b"]


def only_fixes(columns):
    return {name: columns[name] for name in ROW}


def signed(folder):
    return signature(list_source(str(folder), FIXES))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("X.CSV.GZ", gzip.compress(CSV.encode())),
        ("feb.csv.xz", lzma.compress(CSV.encode())),
        ("feb.csv.bz2", bz2.compress(CSV.encode())),
        ("feb.csv.zst", pa.compress(CSV.encode(), "zstd", asbytes=True)),
        ("feb.csv.lz4", pa.compress(CSV.encode(), "lz4", asbytes=True)),
        ("feb.txt", CSV),
        ("licensed.csv", CSV),
        ("feb.jsonl", '{"lat": 52.5, "lon": "13.4", "user_id": 7, "time": "2024-01-13T09:00:00+01:00"}\n\n'),
        ("feb.json.gz", gzip.compress(b'{"lat": 52.5, "lon": 13.4, "user_id": "7", "time": 1705132800}')),
    ],
    ids=range(9),
)
def test_a_file_of_another_format_is_read_with_the_rest(save, read, name, content):
    save("jan.csv", CSV)
    save(name, content)
    assert only_fixes(read()) == {name: values * 2 for name, values in ROW.items()}


def test_every_sheet_of_a_workbook_is_read_and_notes_are_named(tmp_path, read, capfd):
    row = pa.table({**ROW, "user_id": [7.0], "time": [datetime(2024, 1, 13, 9)]})
    for sheet, table in {"about": pa.table({"made by": ["us"]}), "jan": row, "feb": row}.items():
        pyogrio.write_arrow(table, tmp_path / "a.xlsx", layer=sheet, append=sheet != "about")
    assert only_fixes(read()) == {name: values * 2 for name, values in ROW.items()}
    assert "sheet 'about' of a.xlsx" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("feb.csv.crdownload", CSV),
        ("feb.avro", "x"),
        ("feb.tar.gz", "x"),
        ("part-00000", CSV),
        ("feb.xlsx", "x"),
        ("feb.json", "[\n{\n}\n]"),
        ("feb.csv.xz", lzma.compress(CSV.encode())[:-20]),
        ("feb.txt", CSV.split("\n")[1]),
        ("feb.txt", CSV.replace("lat", "north")),
    ],
    ids=range(9),
)
def test_a_file_that_cannot_be_read_is_named_in_an_error(save, read, name, content):
    save("jan.csv", CSV)
    save(name, content)
    with pytest.raises(MobilityError, match=name):
        read()


@pytest.mark.parametrize("name", ["README", "about.txt", "_old.csv", "roads.geojson", "city.yaml", "empty.csv"])
def test_what_is_not_data_is_named_as_it_is_left_out(save, read, capfd, name):
    folder = save(f"{name}-/jan.csv", CSV).parent
    save(f"{name}-/{name}", "" if name == "empty.csv" else "Collected in 2024.")
    files._say_once.cache_clear()
    assert only_fixes(read(folder)) == ROW
    assert f"Not read as data: {name}" in capfd.readouterr().err


def test_the_workspace_may_lie_among_the_data(tmp_path, save, read):
    save("jan.csv", CSV)
    write_deltalake(tmp_path / "runs/city/tables/quality", pa.table(ROW))
    save("runs/city/mlflow.db", "x")
    assert only_fixes(read()) == only_fixes(read(tmp_path / "**/*")) == ROW


@pytest.mark.parametrize("log", ["metadata/00001-a.metadata.json", ".hoodie/hoodie.properties"])
def test_tables_whose_files_hold_deleted_rows_are_refused(tmp_path, save, read, log):
    save(log, "{}")
    pq.write_table(pa.table(ROW), save("data/a.parquet", ""))
    for path in (tmp_path, tmp_path / "**/*.parquet", tmp_path / "data")[: 3 if "metadata" in log else 2]:
        with pytest.raises(MobilityError, match="Iceberg or Hudi"):
            read(path)


def test_parquet_needs_no_suffix_and_may_have_uuids(tmp_path, read):
    user = uuid.UUID(int=2024 << 100)
    pq.write_table(pa.table({**ROW, "user_id": pa.array([user.bytes], pa.uuid())}), tmp_path / "000000_0")
    assert only_fixes(read()) == {**ROW, "user_id": [str(user)]}


@pytest.mark.parametrize(
    "point",
    [
        "POINT (13.4 52.5)",
        "SRID=4326;POINT Z (13.4 52.5 30)",
        shapely.Point(13.4, 52.5).wkb,
        shapely.to_wkb(shapely.set_srid(shapely.Point(13.4, 52.5), 4326), hex=True, include_srid=True),
        {"x": 13.4, "y": 52.5},
    ],
    ids=["WKT", "EWKT", "WKB", "PostGIS", "GeoArrow"],
)
def test_one_column_of_points_gives_both_coordinates(tmp_path, read, point):
    pq.write_table(pa.table({"user_id": ["7"], "time": [TIME], "geometry": [point]}), tmp_path / "a.parquet")
    assert only_fixes(read()) == ROW


@pytest.mark.parametrize(("precision", "scale"), [(9, 6), (10, 7), (15, 12), (20, 17)])
def test_decimals_come_to_the_doubles_that_arrow_gives(tmp_path, read, precision, scale):
    degrees = pa.array(np.random.default_rng(0).uniform(-90, 90, 2000)).cast(pa.decimal128(precision, scale))
    rows = {"user_id": ["7"] * 2000, "time": [TIME] * 2000, "lon": degrees, "lat": degrees}
    pq.write_table(pa.table(rows), tmp_path / "a.parquet", store_decimal_as_integer=True)
    assert read()["lon"] == degrees.cast(pa.float64()).to_pylist()


@pytest.mark.parametrize("name", NAMES)
def test_a_folder_may_have_any_name(tmp_path, save, read, name):
    folder = save(f"{name}/csv/a.csv", CSV).parents[1]
    write_deltalake(tmp_path / "delta", pa.table(ROW))
    (tmp_path / "delta").rename(folder / "delta")
    for path in ("csv", "csv/a.csv", "*/*.csv", "delta"):
        assert only_fixes(read(folder / path)) == ROW
    storage.copy(folder, folder.with_name(f"{name} copy") / "below")
    copied = f"{folder} copy/below/csv/a.csv"
    assert storage.read_bytes(copied) == CSV.encode()
    storage.remove(f"{folder} copy")
    assert not storage.exists(copied)


def test_a_copy_of_a_small_input_has_its_signature_and_another_file_has_not(tmp_path, save):
    original = save("a/fixes.csv", CSV * 2000)
    shutil.copytree(tmp_path / "a", tmp_path / "copy", copy_function=shutil.copy)
    other = save("b/fixes.csv", CSV * 700 + CSV.replace("52.5", "52.6") + CSV * 1299)
    os.utime(other, ns=(0, original.stat().st_mtime_ns))
    assert signed(tmp_path / "copy") == signed(tmp_path / "a") != signed(tmp_path / "b")


def test_a_large_input_is_known_by_its_times_and_some_of_its_bytes(tmp_path, save, monkeypatch):
    monkeypatch.setattr(files, "_WHOLE_BYTES", 0)
    original, other = save("a/fixes.csv", CSV * 2000), save("b/fixes.csv", CSV.replace("52.5", "52.6") * 2000)
    shutil.copytree(tmp_path / "a", tmp_path / "moved")
    os.utime(other, ns=(0, original.stat().st_mtime_ns))
    assert signed(tmp_path / "moved") == signed(tmp_path / "a") != signed(tmp_path / "b")
    os.utime(original, ns=(0, 0))
    assert signed(tmp_path / "moved") != signed(tmp_path / "a")


def test_a_signature_covers_a_shapefile_s_attributes_and_the_layer(save):
    path = str(save("zones.shp", "shapes"))
    seen = []
    for attributes, layer in (("1", ""), ("2", ""), ("2", "|layername=a")):
        save("zones.dbf", attributes)
        seen.append(json.dumps(signature(list_shapes(path + layer))))
    assert len(set(seen)) == 3


def test_listing_and_reading_import_only_what_they_need(tmp_path, save):
    with ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", CSV)
    script = """if True:
        import sys
        def lacks(names):
            assert not set(names.split()) & set(sys.modules), set(names.split()) & set(sys.modules)
        from mobility.sources import files, layouts, preflight, rows, settings, source, times, values
        found = files.list_source(sys.argv[1], layouts.FIXES)
        files.signature([*found, *files.list_shapes(sys.argv[1]), *files.list_pois(sys.argv[1])])
        lacks("pandas pyarrow.dataset fsspec")
        source.open_source(found, layouts.FIXES, settings.InputSettings(fixes="."), "Europe/Berlin").read_all()
        lacks("pyogrio pyproj shapely deltalake rich")"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
