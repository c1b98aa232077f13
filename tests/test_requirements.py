"""The three files that name versions agree with each other."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
RANGES = {canonicalize_name(each.name): each.specifier for each in map(Requirement, PROJECT["dependencies"])}


def listed(name):
    return [Requirement(line) for line in (ROOT / name).read_text().splitlines() if line and line[0] != "#"]


def test_every_dependency_is_pinned_within_its_range():
    pins = {pin.name: str(pin.specifier).removeprefix("==") for pin in listed("constraints.txt")}
    assert [name for name, allowed in RANGES.items() if name not in pins or pins[name] not in allowed] == []
    assert set(map(canonicalize_name, PROJECT["optional-dependencies"]["dev"])) <= set(pins)


def test_the_light_install_has_the_packages_own_ranges():
    light = {each.name.removesuffix("-skinny"): each.specifier for each in listed("requirements-spark.txt")}
    del light["alembic"], light["sqlalchemy"]  # which the whole of MLflow brings
    assert light == {name: RANGES[name] for name in light}
    assert not {"torch", "ray", "pyspark"} & set(light)
