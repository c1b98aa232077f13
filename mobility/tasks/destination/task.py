"""The destination task, as the rest of the product sees it."""

from collections.abc import Iterator

from ...core.clock import INSTANT
from ...core.schemas import FLOWS, REAL, TEXT, Table
from ...core.task import Headline, Task
from ...errors import MobilityError
from ...prepare.stages import trip_stages
from ...study.variants import StudyDesign, Variant

EXPECTED_TRIPS = Table(
    "expected_trips", {"hour": INSTANT, "origin_id": TEXT, "destination_id": TEXT, "trips": REAL}, "hour"
)
_TRAINING_SHARES, _WIDTHS, _SHARE_FOR_WIDTHS = (50, 60, 70, 80, 90), (10, 20, 30, 40, 50), 60
_TRIP_COUNTS = "SELECT count(CASE WHEN split = 'train' THEN 1 END) AS training, count(*) AS total FROM trips"


def _robustness(design: StudyDesign) -> Iterator[Variant]:
    """A share of all trips, counted back from the end of training, so the test trips stay the same."""
    if not {"max_trips", "width"} <= type(design.base).model_fields.keys():
        raise MobilityError("The robustness study is TPRM's. Set model: tprm.")
    training, total = design.tables.query(_TRIP_COUNTS).to_pylist()[0].values() if design.tables else (100, 100)
    if training < total * (max(_TRAINING_SHARES) - 0.5) / 100:
        raise MobilityError(
            "The robustness study trains on up to 90% of the trips. Set split.validation and split.test to 0.05."
        )
    for share in _TRAINING_SHARES:
        model = design.changed({"max_trips": total * share // 100, "width": _WIDTHS[0]})
        yield Variant(f"training share {share}%", model, "training share (%)", share)
    for width in _WIDTHS:
        model = design.changed({"max_trips": total * _SHARE_FOR_WIDTHS // 100, "width": width})
        yield Variant(f"width {width}", model, "width", width)


DESTINATION = Task(
    name="destination",
    package=str(__package__),
    title="Where trips end",
    inputs=("trips", "pings", "fixes"),
    stages=trip_stages,
    split_table=FLOWS.name,
    headline=Headline(
        metric="pre@10",
        meaning="has the destination among its first ten guesses",
        group_column="origin_id",
        group_name="origins",
        chosen_by="log_loss",
    ),
    papers_models=("tprm", "random", "decision-tree", "linear", "random-forest", "flow"),
    sweep={"width": [32, 64, 128, 256, 512]},
    studies={"robustness": _robustness},
    compares_on_shared=True,
)
