"""A user's own network, named as `model: my_file.py:MyNet`. Its source is stored with the model."""

import hashlib
import inspect
import linecache
import sys
from types import ModuleType

import numpy as np
from torch import nn

from ....errors import MobilityError
from ....learning.job import Job
from ..forecaster import Knowledge
from ..settings import OwnSettings
from ..windows import WindowForecaster


class Own(WindowForecaster):
    settings: OwnSettings

    @classmethod
    def fit_knowledge(cls, job: Job) -> Knowledge:
        assert isinstance(job.model, OwnSettings)
        knowledge = {**super().fit_knowledge(job), "source": np.array([job.model.source()], object)}
        cls(knowledge, job.model)  # so that a fault in the file shows before any worker starts
        return knowledge

    def build(self) -> nn.Module:
        name, options = self.settings.name, self.settings.options
        found = getattr(_module(self.knowledge["source"][0], name), name.rpartition(":")[2], None)
        if not (isinstance(found, type) and issubclass(found, nn.Module)):
            raise MobilityError(f"{name} is not a class that extends torch.nn.Module. Check the name after the colon.")
        arguments = {"places": len(self.places), "users": len(self.users), "categories": self.category_count}
        try:
            inspect.signature(found).bind(**arguments, **options)
        except TypeError as error:
            raise MobilityError(
                f"{name} cannot be built: {error}. Its __init__ must take places, users and categories, "
                "and whatever model.options holds."
            ) from None
        network = found(**arguments, **options)
        if not any(weight.requires_grad for weight in network.parameters()):
            raise MobilityError(f"{name} has no weights to train. Give it a layer or an nn.Parameter.")
        network.register_forward_hook(self._check_scores)
        return network

    def _check_scores(self, network: nn.Module, inputs: tuple, scores: object) -> None:
        wanted, shape = (len(inputs[0]["length"]), len(self.places)), getattr(scores, "shape", None)
        if shape != wanted:
            given = type(scores).__name__ if shape is None else list(shape)
            raise MobilityError(
                f"{self.settings.name} returned {given}. Its forward must return one score per sample and "
                f"place: {list(wanted)} for this batch."
            )


def _module(source: str, name: str) -> ModuleType:
    module = ModuleType(f"own_model_{hashlib.sha256(source.encode()).hexdigest()[:16]}")
    # Tracebacks quote the stored source, not a file that may since have changed or gone.
    label = f"{name.rpartition(':')[0]} (as stored)"
    linecache.cache[label] = len(source), None, source.splitlines(keepends=True), label
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, label, "exec"), module.__dict__)
    except (ImportError, SyntaxError) as error:
        raise MobilityError(
            f"{name} cannot be loaded: {error}. It must be valid Python, and import only installed packages."
        ) from error
    return module
