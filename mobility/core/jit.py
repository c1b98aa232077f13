"""numba's compiler, with its cache where there is a folder to keep it in."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba


def cached_njit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """`numba.njit(cache=True)` fails on import where neither the package's folder nor the home can be written."""
    if function is None:
        return partial(cached_njit, **options)
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        return numba.njit(**options)(function)
