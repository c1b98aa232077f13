"""A user's own network, named as `model: my_file.py:MyNet`. Its source is stored with the model."""

import hashlib
import inspect
import linecache
import sys
from collections.abc import Mapping
from types import ModuleType

import numpy as np
import torch
from torch import Tensor, nn

from ..errors import MobilityError
from .settings import OwnClassSettings


def own_network(
    source: str, settings: OwnClassSettings, sizes: Mapping[str, int], offered: Mapping[str, np.ndarray]
) -> nn.Module:
    """The class is given `sizes`, of which the first is how many scores it returns, and what it names of `offered`."""
    name = settings.name
    found = getattr(_module(source, name), name.rpartition(":")[2], None)
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise MobilityError(f"{name} is not a class that extends torch.nn.Module. Check the name after the colon.")
    signature, (*others, last) = inspect.signature(found), sizes
    named = {
        key: torch.tensor(rows, dtype=torch.float32) for key, rows in offered.items() if key in signature.parameters
    }
    try:
        arguments = signature.bind(**sizes, **named | settings.options)
    except TypeError as error:
        raise MobilityError(
            f"{name} cannot be built: {error}. Its __init__ must take {', '.join(others)} and {last}, and whatever "
            f"model.options holds. It may also take {' and '.join(offered)}."
        ) from None
    network = found(*arguments.args, **arguments.kwargs)
    if not any(weight.requires_grad for weight in network.parameters()):
        raise MobilityError(f"{name} has no weights to train. Give it a layer or an nn.Parameter.")
    choices, count = next(iter(sizes.items()))

    def check_scores(_: nn.Module, inputs: tuple[dict[str, Tensor]], scores: object) -> None:
        wanted, shape = (len(next(iter(inputs[0].values()))), count), getattr(scores, "shape", None)
        if shape != wanted:
            given = type(scores).__name__ if shape is None else list(shape)
            raise MobilityError(
                f"{name} returned {given}. Its forward must return one score per sample for each of the {choices}: "
                f"{list(wanted)} for this batch."
            )

    network.register_forward_hook(check_scores)
    return network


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
