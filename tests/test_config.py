import json
import subprocess
import sys
from pathlib import Path

import pytest

from mobility import MobilityError
from mobility.config import load_config

BASE = "timezone: Asia/Shanghai\nworkspace: runs/x\ninput:\n  fixes: data\nmodel: remvl\n"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "beijing.yaml").write_text(BASE)
    return tmp_path / "beijing.yaml"


def test_paths_follow_the_file_and_overrides_follow_the_current_folder(path):
    config = load_config(path, ["input.roads=r.osm", "model.width=64", "stays.max_gap=90min"])
    assert (config.name, config.workspace) == ("beijing", str(path.parent / "runs/x"))
    assert (config.input.fixes, config.input.roads) == (str(path.parent / "data"), str(Path.cwd() / "r.osm"))
    assert (config.model.name, config.model.width, config.stays.max_gap.total_seconds()) == (
        "remvl",
        64,
        5400,
    )


def test_the_resolved_config_reads_back_as_itself(path):
    resolved = load_config(path, ["split.validation_from=2024-01-01", "split.test_from=2024-02-01"]).model_dump(
        mode="json"
    )
    assert load_config(resolved).model_dump(mode="json") == resolved
    assert repr(load_config(resolved).places) == repr(load_config(path).places)


def test_mappings_without_a_name_take_their_tasks_and_share_a_workspace_only_with_their_input():
    a, again, b = (load_config({"timezone": "UTC", "input": {"trips": name}}) for name in ("a.csv", "a.csv", "b.csv"))
    assert a.name == b.name == "destination"
    assert a.workspace == again.workspace != b.workspace


def test_a_yaml_error_names_the_place_and_does_not_quote_a_secret(path):
    for text, overrides in ((BASE, ["spark.conf={key: 'hunter2}"]), (f"{BASE}spark: {{conf: {{key: hunter2 : }}", [])):
        path.write_text(text)
        with pytest.raises(MobilityError, match=r"not valid YAML.* on line") as error:
            load_config(path, overrides)
        assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("stays.radius=5", r"stays\.radius is not a setting \(did you mean radius_m\?\)"),
        ("model.widht=5", "did you mean width"),
        ("model=bert", "model 'bert'. Choose"),
        ("timezone=Beijing", "not an IANA time zone"),
        ("stays.max_gap=24", "a number and a unit"),
        ("input.visits=v.csv", "exactly one of"),
        ("input.columns={longitude: lon}", "'longitude' is not one of ours"),
        ("places.method=blocks", r"needs input\.roads"),
        ("split.test=0.9", "no rows to train on"),
        ("seed", "key=value"),
        ("split.test_from=01/02/2024", "write '01/02/2024' as 2024-01-31"),
        ("name=a/b", "name may hold letters"),
    ],
)
def test_a_mistake_is_named(path, override, message):
    with pytest.raises(MobilityError, match=message):
        load_config(path, [override])


@pytest.mark.parametrize("spelling", ["2024-01-15", "20240115", "2024-01-15 00:00", "1705248000", "2024-01-14T16:00Z"])
def test_each_spelling_of_a_split_date_is_the_local_midnight(path, spelling):
    config = load_config(path, [f"split.validation_from={spelling}", "split.test_from=2024-02-01"])
    assert config.split.dates(config.timezone)[0] == 1705248000


def test_a_key_that_is_given_twice_is_refused_and_yaml_anchors_still_work(path):
    path.write_text(f"{BASE}study: {{variants: {{a: &a {{width: 8, layers: 1}}, b: {{<<: *a, width: 16}}}}}}\n")
    assert load_config(path).study.variants["b"] == {"width": 16, "layers": 1}
    path.write_text(f"{BASE}stays: {{radius_m: 100}}\nstays: {{max_gap: 1h}}\n")
    with pytest.raises(MobilityError, match="stays is given again on line 7"):
        load_config(path)


@pytest.mark.parametrize("config", sorted((Path(__file__).parents[1] / "conf").glob("*.yaml")), ids=lambda p: p.name)
def test_the_shipped_configs_are_valid(config):
    assert Path(load_config(config).workspace).parent.name == "runs"


FIXES = "user_id,time,lon,lat\n7,2024-01-01 08:00,116.3,39.9\n"
LINE = {"type": "LineString", "coordinates": [[116.3, 39.9], [116.4, 39.9]]}


@pytest.mark.parametrize(
    ("command", "files", "message"),
    [
        ("run", {"data/a.csv": "user_id,time,east,north\n"}, "a.csv has no column for lon; lat"),
        ("run input.roads=absent.osm", {}, "absent.osm does not exist"),
        ("run input.roads=r.geojson", {"r.geojson": "{"}, "r.geojson cannot be read as a map"),
        ("run input.roads=r.geojson input.columns.road_class=kind", {"r.geojson": json.dumps(LINE)}, "to 'kind'"),
        ("run input.pois=p.csv", {"p.csv": "lon,lat,colour\n116.3,39.9,red\n"}, "p.csv has no column for"),
        ("run input.pois=p.geojson", {"p.geojson": json.dumps(LINE)}, "p.geojson has no category"),
        ("run model=mine.py:Net", {}, "There is no file"),
        ("study study=ablat", {}, "has nothing to compare"),
        ("study study.variants.narrow.widht=5", {}, "did you mean width"),
    ],
)
def test_a_mistake_in_any_input_is_reported_plainly_before_any_engine_is_imported(path, command, files, message):
    (path.parent / "data").mkdir()
    for name, text in {"data/a.csv": FIXES, **files}.items():
        (path.parent / name).write_text(text)
    verb, *overrides = command.split()
    arguments = [sys.executable, "-X", "importtime", "-m", "mobility", verb, path, *overrides]
    done = subprocess.run(arguments, capture_output=True, text=True, cwd=path.parent)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert message in done.stderr.splitlines()[-1]
    assert "pyarrow" in imported
    assert not imported & {"pyspark", "torch", "ray", "mlflow"}
