"""What each study trains. The first variant is the one that the others are compared with."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from ..errors import MobilityError
from ..learning.settings import ModelSettings
from .settings import StudySettings

Changes = dict[str, Any]
PAPERS_MODELS = {
    "next-location": ["remvl", "rnn", "serm", "mssrm", "mupt", "mhsa", "getnext", "habit"],
    "destination": ["tprm", "random", "decision-tree", "linear", "random-forest", "flow"],
}
REMVL_ABLATIONS: dict[str, Changes] = {
    "w/o transformer": {"encoder": "lstm"},
    "w/o gated MLP": {"gated_residual": False},
    "w/o Node2vec": {"node2vec": False},
    "w/o Time2vec": {"time2vec": False},
    **{f"w/o {head} head": {"without_heads": [head]} for head in ("time", "activity", "community")},
    **{
        f"w/o {name}": {"without_inputs": [name]}
        for name in ("week", "day", "hour", "duration", "activity", "community", "user")
    },
}
PAPERS_SWEEP: dict[str, list[Any]] = {
    "window": [f"{days}d" for days in range(1, 8)],
    "heads": [1, 2, 4, 8],
    "layers": [1, 2, 3, 4],
    "width": [32, 64, 128, 256, 512],
    "p": [0.2, 0.4, 0.6, 0.8],
    "q": [0.2, 0.4, 0.6, 0.8],
}
_TRAINING_SHARES, _WIDTHS, _SHARE_FOR_WIDTHS = (50, 60, 70, 80, 90), (10, 20, 30, 40, 50), 60


@dataclass(frozen=True)
class Variant:
    label: str
    model: ModelSettings
    axis: str | None = None  # in a sweep: the setting that varies, and its value here
    value: object = None


@dataclass(frozen=True)
class Designer:
    study: StudySettings
    task: str
    base: ModelSettings
    build: Callable[[Changes], ModelSettings]  # checks a model's settings
    trips: Callable[[], tuple[int, int]]  # how many are in training, and in all

    def check(self) -> None:
        """Find the study's mistakes before there are tables."""
        for variant in replace(self, trips=lambda: (100, 100)).variants():
            variant.model.depends_on()

    def variants(self) -> list[Variant]:
        built_in = {
            "compare": self._compare,
            "ablate": self._ablate,
            "sweep": self._sweep,
            "robustness": self._robustness,
        }
        variants = list(built_in.get(self.study.name, self._base)())
        listed: dict[str, Changes] = {
            **{Path(name).name: {"name": name} for name in self.study.models},
            **self.study.variants,
        }
        by_label = {variant.label: variant for variant in variants}
        by_label |= {label: Variant(label, self._changed(changes)) for label, changes in listed.items()}
        if len(by_label) < 2:
            raise MobilityError(
                f"The study {self.study.name!r} has nothing to compare. Choose {', '.join(built_in)}, "
                "or list study.models or study.variants."
            )
        return list(by_label.values())

    def _changed(self, changes: Changes) -> ModelSettings:
        """The config's model with these changes; another model starts from its own defaults."""
        same = changes.get("name", self.base.name) == self.base.name
        model = self.build({**self.base.model_dump(mode="json"), **changes} if same else changes)
        return model.model_copy(update={"epochs": min(model.epochs, self.study.max_epochs or model.epochs)})

    def _base(self) -> Iterator[Variant]:
        yield Variant(Path(self.base.name).name, self._changed({}))

    def _compare(self) -> Iterator[Variant]:
        yield from self._base()
        for name in [] if self.study.models else PAPERS_MODELS[self.task]:
            yield Variant(name, self._changed({"name": name}))

    def _ablate(self) -> Iterator[Variant]:
        ablations = REMVL_ABLATIONS
        if self.base.name != "remvl":
            without = type(self.base).model_fields.get("without")
            if without is None:
                raise MobilityError(f"{self.base.name} has no built-in ablations; remvl, habit and flow do.")
            ablations = {f"w/o {group}": {"without": [group]} for group in get_args(get_args(without.annotation)[0])}
        for label, changes in {"full": {}, **ablations}.items():
            yield Variant(label, self._changed(changes))

    def _sweep(self) -> Iterator[Variant]:
        axes = {key: values for key, values in PAPERS_SWEEP.items() if key in type(self.base).model_fields}
        yield from self._base()
        for key, values in (axes | self.study.sweep).items():
            for value in values:
                yield Variant(f"{key} {value}", self._changed({key: value}), key, value)

    def _robustness(self) -> Iterator[Variant]:
        """A share of all trips, counted back from the end of training, so the test trips stay the same."""
        if "max_trips" not in type(self.base).model_fields or "width" not in type(self.base).model_fields:
            raise MobilityError("The robustness study is TPRM's. Set model: tprm.")
        training, total = self.trips()
        if training < total * (max(_TRAINING_SHARES) - 0.5) / 100:
            raise MobilityError(
                "The robustness study trains on up to 90% of the trips. Set split.validation and split.test to 0.05."
            )

        def model(share: int, width: int) -> ModelSettings:
            return self._changed({"max_trips": total * share // 100, "width": width})

        for share in _TRAINING_SHARES:
            yield Variant(f"training share {share}%", model(share, _WIDTHS[0]), "training share (%)", share)
        for width in _WIDTHS:
            yield Variant(f"width {width}", model(_SHARE_FOR_WIDTHS, width), "width", width)
