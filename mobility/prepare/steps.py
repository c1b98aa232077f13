"""The steps that `counts` covers: whether each is known, and its period."""

from typing import Any

import numpy as np
import pyarrow as pa

from ..core.clock import DAY_S, INSTANT
from ..core.progress import say
from ..core.schemas import FLOWS, TRIPS
from ..core.splits import HISTORY, TEST, TRAIN, VALIDATION, SplitSettings, describe_cuts
from ..core.workspace import fingerprint
from ..errors import MobilityError
from .areas import scheme_facts, scheme_of
from .coverage import Coverage
from .demand_settings import holidays_of
from .demand_tables import OUTLINE, STEPS
from .runner import StageRunner


def write_steps(run: StageRunner, coverage: Coverage, digests_by_day: dict[str, str]) -> dict[str, Any]:
    """Returns what training needs to know about them."""
    settings, steps, timezone = run.settings, coverage.steps, run.settings.timezone
    if settings.trips.split_each_hour or settings.split.by == "user":
        raise MobilityError("Demand is split by time alone. Remove split.by and trips.split_each_hour.")
    if settings.input.counts:
        scheme = scheme_of(run.tables, settings.regions.rule("areas" if settings.input.zones else "given"))
        places, cuts_s = scheme_facts(scheme), _cuts(coverage, settings.split)
    else:
        places = {key: run.tables.facts(TRIPS.name)[key] for key in ("places", "places_digest")}
        cuts_s = run.tables.facts(FLOWS.name)["cuts"]
    first = steps.first_from(cuts_s[0] - settings.split.train_days * DAY_S) if settings.split.train_days else 0
    cuts = steps.first_from(cuts_s)
    period = np.array([HISTORY, TRAIN, VALIDATION, TEST])[
        np.searchsorted(np.append(first, cuts), np.arange(len(steps)), "right")
    ]
    run.write(
        STEPS, pa.table([pa.array(steps.starts_s * 1_000_000, INSTANT), coverage.known, period], schema=STEPS.schema)
    )
    if run.files["boundary"]:  # after an erasure it may have gone, and the stored one stays
        from ..sources.shapes import read_boundary

        run.write(OUTLINE, pa.table({"geometry": [read_boundary(run.files["boundary"]).wkb]}))
    if unknown := np.count_nonzero(~coverage.known[np.argmax(coverage.known) : coverage.end]):
        say(f"  The feed has gaps: {unknown:,} of {len(steps):,} steps are unknown")

    validation_s, test_s = steps.edges_s[cuts].tolist()
    until = str(np.datetime64(int(steps.local_s[max(cuts[0] - 1, 0)]), "s"))
    return {
        **places,
        "split": describe_cuts([validation_s, test_s], timezone, settings.split.train_days),
        "train_rows": fingerprint(
            int(first), validation_s, sorted(item for item in digests_by_day.items() if item[0] < until)
        ),
        "trained_until": validation_s - 1,
        "validation_from": validation_s,
        "step_s": steps.step_s,
        "horizon": settings.demand.horizon,
        "holidays": holidays_of(settings.demand, timezone),
        "most_regions": None if settings.input.counts else settings.regions.count,
    }


def _cuts(coverage: Coverage, split: SplitSettings) -> list[int]:
    """The epoch seconds at which validation and test begin. Shares are of the known steps."""
    edges_s = coverage.steps.edges_s
    if split.train_days:
        return [int(edges_s[coverage.end]) - split.validation_days * DAY_S, int(edges_s[coverage.end])]
    starts_s = np.append(coverage.steps.starts_s[coverage.known], edges_s[-1])
    shares = [int(starts_s[int(share * (len(starts_s) - 1) + 1e-6)]) for share in split.quantiles]
    return split.dates(coverage.steps.timezone) or shares
