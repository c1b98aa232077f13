"""Each worker reads its own files."""

import shutil
from dataclasses import replace

import pyarrow as pa
import pytest

from mobility.core import delta
from mobility.core.shards import GROUPS, SHARD_GROUP, SHARDS, shards_of


@pytest.mark.parametrize(("fixture", "name"), [("prepared", "visits"), ("taxis", "trips"), ("taxis", "flows")])
def test_a_worker_gets_its_rows_with_the_others_files_spoiled(fixture, name, request, tmp_path):
    tables, own = request.getfixturevalue(fixture).tables, shards_of(1, 2)
    expected = sum(shard >= SHARDS // 2 for shard in tables.read(name, ["shard"])["shard"].to_pylist())
    copy = replace(tables, root=shutil.copytree(tables.root, tmp_path / "tables"))
    others = [file for group in range(GROUPS // 2) for file in (copy.root / name).glob(f"{SHARD_GROUP}={group}/*")]
    for file in others:
        file.write_bytes(b"spoiled")
    assert others and len(copy.read(name, where=own)) == expected > 0
    with pytest.raises(Exception, match=r"(?i)parquet"):
        copy.read(name)


@pytest.mark.parametrize("parts", [1, 3, 7, 1500])
def test_every_shard_belongs_to_one_part(parts):
    ranges = [range(*map(int, shards_of(part, parts).split()[2::4])) for part in range(parts)]
    assert [shard for shards in ranges for shard in shards] == list(range(SHARDS))


def test_a_table_keeps_its_groups_apart_through_appends_and_rewrites(tmp_path):
    path, rows = str(tmp_path / "table"), pa.table({"shard": [0, 127, 128, 1023]})
    delta.write(path, rows.rename_columns(["earlier"]))
    delta.write(path, rows)
    delta.write(path, rows, append=True)
    assert delta.rewrite(path, lambda some: some) == 0
    assert sorted(folder.name[-1] for folder in (tmp_path / "table").glob(f"{SHARD_GROUP}=*")) == ["0", "1", "7"]
    assert pa.concat_tables(delta.batches(delta.opened(path))).sort_by("shard") == rows.take([0, 0, 1, 1, 2, 2, 3, 3])
