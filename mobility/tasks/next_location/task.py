"""The next-location task, as the rest of the product sees it."""

from typing import Any

from ...core import schemas
from ...core.task import Headline, Task
from ...prepare.stages import people_stages

NEXT_PLACES = schemas.Table("next_places", person="user_id")
_REMVL_ABLATIONS: dict[str, dict[str, Any]] = {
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

NEXT_LOCATION = Task(
    name="next-location",
    package=str(__package__),
    title="Where people go next",
    inputs=("fixes", "visits"),
    stages=people_stages,
    split_table=schemas.VISITS.name,
    personal=(schemas.VISIT_PREDICTIONS, NEXT_PLACES),
    headline=Headline(
        metric="acc@1",
        meaning="names the next place at the first guess",
        group_column="user_id",
        group_name="people",
        chosen_by="mrr",
    ),
    papers_models=("remvl", "rnn", "serm", "mssrm", "mupt", "mhsa", "getnext", "habit"),
    baselines=("markov", "recent-markov"),
    sweep={
        "window": [f"{days}d" for days in range(1, 8)],
        "heads": [1, 2, 4, 8],
        "layers": [1, 2, 3, 4],
        "width": [32, 64, 128, 256, 512],
        "p": [0.2, 0.4, 0.6, 0.8],
        "q": [0.2, 0.4, 0.6, 0.8],
    },
    ablations={"remvl": _REMVL_ABLATIONS},
)
