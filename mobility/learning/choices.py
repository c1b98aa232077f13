"""What validation chose, remembered for a refit, which has no rows left to choose on."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import TypeVar

_Candidate = TypeVar("_Candidate")


class Choices:
    def __init__(self) -> None:
        self._made: dict[str, int] = {}

    def best(self, name: str, candidates: Iterable[_Candidate], score: Callable[[_Candidate], float]) -> _Candidate:
        """The one with the highest score; if `name` was chosen before, the one in the same position."""
        if name in self._made:
            return next(islice(candidates, self._made[name], None))
        self._made[name], chosen = max(enumerate(candidates), key=lambda numbered: score(numbered[1]))
        return chosen
