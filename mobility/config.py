"""Reads a config, and gathers each component's own settings into one."""

import difflib
import json
import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar

import yaml
from pydantic import BaseModel, Field, SerializeAsAny, ValidationError, model_validator

from .core import storage
from .core.task import Task
from .core.workspace import fingerprint
from .engines.mlflow.settings import MlflowSettings
from .engines.ray.settings import RaySettings
from .errors import MobilityError
from .learning.settings import ModelSettings
from .prepare.settings import Preparation
from .report.settings import ReportSettings
from .sources.settings import PATH_KEYS
from .study.settings import StudySettings
from .tasks import TASKS

_NAMED = ("model", "study")  # a name alone stands for a mapping with that name
_Checked = TypeVar("_Checked", bound=BaseModel)


class Config(Preparation):
    name: str = Field(pattern=r"^\w[\w. -]*$", coerce_numbers_to_str=True)
    workspace: str
    model: SerializeAsAny[ModelSettings] | None
    ray: RaySettings = RaySettings()
    mlflow: MlflowSettings = Field(default_factory=MlflowSettings)  # which reads the environment
    study: StudySettings = StudySettings()
    report: ReportSettings = ReportSettings()
    file: str | None = Field(default=None, exclude=True)

    @model_validator(mode="after")
    def _has_the_tasks_input(self) -> Self:
        if not any(getattr(self.input, key) for key in TASKS[self.task].inputs):
            raise ValueError(f"task: {self.task} reads input.{' or input.'.join(TASKS[self.task].inputs)}")
        return self

    def trained_model(self) -> ModelSettings:
        if self.model is None:
            raise MobilityError("The model is none, so there is nothing to train. Name one with `model:`.")
        return self.model

    def as_prepared(self, stored: Mapping[str, Any]) -> "Config":
        """With a manifest's settings in place of those that decide the tables. Tables of format 1 have none."""
        if not stored:
            return self
        if stored["task"] != self.task:
            raise MobilityError(f"{self.workspace} holds tables for {stored['task']}. Run `mobility prepare` first.")
        # These also act after preparing, so they can be changed without it.
        inputs = {**stored["input"], **self.input.model_dump(include={"synthetic", "max_rejected_share"})}
        later = {"input": inputs, "seed": self.seed}
        later["privacy"] = {**stored["privacy"], **self.privacy.model_dump(exclude={"retention"})}
        prepared = _validated(Preparation, {**stored, **later}, self.workspace)
        return self.model_copy(update={key: getattr(prepared, key) for key in stored})

    @property
    def table_sections(self) -> set[str]:
        """Those whose settings a study may vary: all that decide the tables, but for which rows may be read."""
        nested = {key for key in Preparation.model_fields if isinstance(getattr(self, key), BaseModel)}
        return nested - {"input", "privacy", "spark"}

    def with_tables_by(self, changes: Mapping[str, Any], where: str) -> "Config":
        """With other settings in those sections, given by dotted key."""
        values = self.model_dump(mode="json", include=set(Preparation.model_fields), exclude_unset=True)
        for key, value in changes.items():
            _override(values, f"{key}={json.dumps(value)}")
        changed = _validated(Preparation, values, where)
        return self.model_copy(update={key: getattr(changed, key) for key in self.table_sections})

    def to_log(self) -> dict[str, Any]:
        values = self.model_dump(mode="json")
        values["spark"]["conf"] = dict.fromkeys(self.spark.conf, "***")  # any may hold a secret, under any name
        return values


def load_config(source: str | PathLike[str] | Mapping[str, Any], overrides: Sequence[str] = ()) -> Config:
    """Paths in a file are relative to that file; in a mapping or an override, to the current folder."""
    file = None if isinstance(source, Mapping) else str(_absolute(source, str(Path.cwd())))
    values = deepcopy(dict(source)) if isinstance(source, Mapping) else _read(str(source))
    base = file.rpartition("/")[0] if file else str(Path.cwd())
    values = _anchored(values, base)
    for override in overrides:
        _override(values, override)
    values = _anchored(values, str(Path.cwd()))
    inputs = values["input"] if isinstance(values.get("input"), dict) else {}
    fitting = (name for name, task in TASKS.items() if any(map(inputs.get, task.inputs)))
    values.setdefault("task", next(fitting, next(iter(TASKS))))
    # Mappings without a name must not take each other's tables and champion.
    main_input = [str(inputs[key]) for task in TASKS.values() for key in task.inputs if inputs.get(key)]
    apart = "" if file or "name" in values else f"-{fingerprint(main_input)[:8]}"
    values.setdefault("name", Path(file).stem if file else values["task"])
    values.setdefault("workspace", f"{base}/runs/{values['name']}{apart}")
    where = str(source) if file else "The config"
    model = _model(values["task"], values.get("model", {}), where)
    return _validated(Config, {**values, "model": model, "file": file}, where)


class _Loader(yaml.SafeLoader):
    """PyYAML would drop the first of two equal keys without a word."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        keys = [key.value for key, _ in node.value]
        for position, (key, _) in enumerate(node.value):
            if key.value in keys[:position]:
                raise ValueError(f"{key.value} is given again on line {key.start_mark.line + 1}. Join the two.")
        return node


def _parse(text: str | bytes, where: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:  # whose own text quotes the line, which may hold a secret
        mark = error.problem_mark or error.context_mark
        place = f" on line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise MobilityError(f"{where} is not valid YAML: {error.problem or error.context}{place}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise MobilityError(f"{where} is not valid YAML: {' '.join(str(error).split())}") from None


def _read(path: str) -> dict[str, Any]:
    values = _parse(storage.read_bytes(path), path)
    if not isinstance(values, dict):
        raise MobilityError(f"{path} is not a config: it needs keys such as name, timezone and input.")
    return values


def _absolute(path: object, base: str) -> object:
    if not isinstance(path, str | PathLike) or storage.is_remote(path):
        return path
    local = os.path.expanduser(str(path).removeprefix("file://"))  # noqa: PTH111
    scheme, mark, folder = ("", "", "") if local.startswith("/") else base.rpartition("://")
    return scheme + mark + os.path.normpath(Path(folder, local))


def _anchored(values: dict[str, Any], base: str) -> dict[str, Any]:
    """Make paths absolute, and spell the model and the study as mappings."""
    if "workspace" in values:
        values["workspace"] = _absolute(values["workspace"], base)
    if isinstance(inputs := values.get("input"), dict):
        inputs.update({key: _absolute(inputs[key], base) for key in PATH_KEYS if key in inputs})
    if isinstance(privacy := values.get("privacy"), dict) and "forget_list" in privacy:
        privacy["forget_list"] = _absolute(privacy["forget_list"], base)
    for key in _NAMED:
        if isinstance(values.get(key), str):
            values[key] = {"name": values[key]}
    study = values["study"] if isinstance(values.get("study"), dict) else {}
    if isinstance(study.get("models"), list):
        study["models"] = [_model_name(name, base) for name in study["models"]]
    variants = study.get("variants")
    for model in [values.get("model"), *(variants.values() if isinstance(variants, dict) else [])]:
        if isinstance(model, dict) and "name" in model:
            model["name"] = _model_name(model["name"], base)
    return values


def _model_name(name: object, base: str) -> object:
    return _absolute(name, base) if ".py:" in str(name) else name


def _override(values: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    if not equals:
        raise MobilityError(f"{override!r} is not a setting. Write key=value, such as model.epochs=5.")
    *parents, last = key.split(".")
    for parent in parents:
        inner = values.get(parent)
        if not isinstance(inner, dict):
            values[parent] = {"name": inner} if parent in _NAMED and inner else {}
        values = values[parent]
    is_path = key in ("workspace", "privacy.forget_list") or (parents == ["input"] and last in PATH_KEYS)
    values[last] = text if is_path and text != "null" else _parse(text, f"The value of {key}")


def _model(task: object, given: Any, where: str) -> ModelSettings | None:
    if not isinstance(task, str) or task not in TASKS:
        raise MobilityError(f"{where}: task must be {' or '.join(TASKS)}, not {task!r}.")
    if given is not None and not isinstance(given, dict):
        raise MobilityError(f"{where}: model must be a name, or a mapping with `name` and its settings.")
    return None if given is None or given.get("name") == "none" else model_settings(TASKS[task], given, where)


def model_settings(task: Task, given: dict[str, Any], where: str) -> ModelSettings:
    name = str(given.get("name", task.default_model))
    return _validated(task.settings_class(name), {**given, "name": name}, where, "model")


def _validated(kind: type[_Checked], values: dict[str, Any], where: str, *prefix: str) -> _Checked:
    try:
        return kind.model_validate(values)
    except ValidationError as invalid:
        faults = []
        for error in invalid.errors():
            key = ".".join(map(str, (*prefix, *error["loc"])))
            if error["type"] == "extra_forbidden":
                faults.append(f"{key} is not a setting{_suggestion(kind, error['loc'])}")
            elif key == "name" and error["type"] == "string_pattern_mismatch":
                faults.append(f"name may hold letters, digits, spaces, '.', '-' and '_', so not {error['input']!r}")
            elif error["type"] == "missing":
                faults.append(f"{key} is missing")
            else:
                faults.append(f"{key}: " * bool(key) + error["msg"].removeprefix("Value error, "))
        raise MobilityError(f"{where}: {'; '.join(faults)}.") from None


def _suggestion(kind: Any, location: tuple[int | str, ...]) -> str:
    for parent in location[:-1]:
        kind = getattr(kind, "model_fields", {}).get(parent, Field()).annotation
    close = difflib.get_close_matches(str(location[-1]), getattr(kind, "model_fields", {}), 1)
    return f" (did you mean {close[0]}?)" if close else ""
