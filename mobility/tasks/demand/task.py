"""The demand task, as the rest of the product sees it."""

from ...core.task import Headline, Task
from ...prepare.stages import demand_stages
from .settings import BASELINES

DEMAND = Task(
    name="demand",
    package=str(__package__),
    title="How many trips, where and when",
    inputs=("counts", "trips", "pings", "fixes"),
    stages=demand_stages,
    split_table="steps",
    headline=Headline(
        metric="mae", meaning="is off by", group_column="day", group_name="days", chosen_by="rmse", is_error=True
    ),
    papers_models=(),
    baselines=BASELINES,
    sweep={"width": [32, 64, 128], "noise": [0, 0.05, 0.1, 0.2]},
)
