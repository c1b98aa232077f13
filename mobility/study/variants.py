"""What each study trains. The first variant is the one that the others are compared with."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from ..errors import MobilityError

if TYPE_CHECKING:
    from ..core.tables import Tables
    from ..core.task import Task
    from ..learning.settings import ModelSettings
    from .settings import StudySettings


@dataclass(frozen=True)
class Variant:
    label: str
    model: ModelSettings
    axis: str | None = None  # in a sweep: the setting that varies, and its value here
    value: object = None
    preparation: dict[str, Any] = field(default_factory=dict)  # what it changes in the tables' settings, by dotted key


@dataclass(frozen=True)
class StudyDesign:
    study: StudySettings
    task: Task
    base: ModelSettings
    build: Callable[[dict[str, Any]], ModelSettings]  # checks a model's settings
    tables: Tables | None = None  # None: only to find the study's mistakes, before there are tables
    sections: Collection[str] = ()  # those of the config that decide the tables, and that a variant may change

    def variants(self) -> list[Variant]:
        built_in = {"compare": _compare, "ablate": _ablate, "sweep": _sweep, **self.task.studies}
        by_label = {variant.label: variant for variant in built_in.get(self.study.name, _base)(self)}
        named = {Path(name).name: {"name": name} for name in self.study.models if name not in self.task.baselines}
        listed: dict[str, dict[str, Any]] = {**named, **self.study.variants}
        for label, changes in listed.items():
            by_label[label] = self.variant(label, changes)
        if len(by_label) < 2 and not self.listed_baselines():
            raise MobilityError(
                f"The study {self.study.name!r} has nothing to compare. Choose {', '.join(built_in)}, "
                "or list study.models or study.variants."
            )
        return list(by_label.values())

    def listed_baselines(self) -> set[str]:
        """They need no trial of their own, since every trial scores them."""
        return set(self.study.models) & set(self.task.baselines)

    def variant(self, label: str, changes: dict[str, Any], axis: str | None = None, value: object = None) -> Variant:
        """Its changes are the model's, but for those such as `stays.radius_m: 100` or `stays: {radius_m: 100}`."""
        model, preparation = {}, dict[str, Any]()
        for key, given in changes.items():
            if key.partition(".")[0] not in self.sections:
                model[key.removeprefix("model.")] = given
            elif key in self.sections and isinstance(given, dict):
                preparation |= {f"{key}.{inner}": one for inner, one in given.items()}
            else:
                preparation[key] = given
        return Variant(label, self.changed(model), axis, value, preparation)

    def changed(self, changes: dict[str, Any]) -> ModelSettings:
        """The config's model with these changes; another model starts from its own defaults."""
        same = changes.get("name", self.base.name) == self.base.name
        model = self.build({**self.base.model_dump(mode="json"), **changes} if same else changes)
        return model.model_copy(update={"epochs": min(model.epochs, self.study.max_epochs or model.epochs)})


def _base(design: StudyDesign) -> Iterator[Variant]:
    yield Variant(Path(design.base.name).name, design.changed({}))


def _compare(design: StudyDesign) -> Iterator[Variant]:
    yield from _base(design)
    for name in () if design.study.models else design.task.papers_models:
        yield Variant(name, design.changed({"name": name}))


def _ablate(design: StudyDesign) -> Iterator[Variant]:
    ablations = design.task.ablations.get(design.base.name)
    if ablations is None:
        without = type(design.base).model_fields.get("without")
        if without is None:
            able = ", ".join([design.task.default_model, *design.task.ablations])
            raise MobilityError(f"{design.base.name} has no built-in ablations. These do: {able}.")
        ablations = {f"w/o {group}": {"without": [group]} for group in get_args(get_args(without.annotation)[0])}
    for label, changes in {"full": {}, **ablations}.items():
        yield Variant(label, design.changed(changes))


def _sweep(design: StudyDesign) -> Iterator[Variant]:
    axes = {key: values for key, values in design.task.sweep.items() if key in type(design.base).model_fields}
    yield from _base(design)
    if any(key.partition(".")[0] in design.sections for key in design.study.sweep):
        axes = {}  # a sweep over the tables' settings is not meant to take in the papers' axes as well
    for key, values in {**axes, **design.study.sweep}.items():
        for value in values:
            yield design.variant(f"{key} {value}", {key: value}, key, value)
