"""A trace that is taken up at a resume point gives the rest of what the whole trace gives, whatever follows."""

import numpy as np
import pyarrow as pa
import pytest

from mobility.core.clock import INSTANT
from mobility.core.geometry import METRES_PER_DEGREE
from mobility.core.schemas import FIX_COUNTS
from mobility.prepare.resuming import Stretches
from mobility.prepare.settings import Preparation
from mobility.prepare.trace_trips import cut_fixes, cut_pings
from mobility.sources.rows import REASON


def erratic_trace(random):
    """Rests, walks and silences, with jumps of every length and duration that do or do not come back."""
    seconds, metres, here = [], [], np.zeros(2)
    step_s = random.choice([20, 300, 1200])
    for _ in range(150):
        count, kind = random.choice([1, 1, 2, 3, 4, 10, 60]), random.integers(4)
        gaps = random.choice([0, 1, step_s, 4 * 3600, 30 * 3600], count, p=[0.03, 0.03, 0.92, 0.015, 0.005])
        away = random.normal(size=2) * random.choice([150, 1000, 100_000])
        path = here + (
            np.linspace(0, 1, count)[:, None] * away if kind == 0 else away * (kind < 3) * np.ones((count, 1))
        )
        here = path[-1] if kind < 2 else here
        seconds.append(gaps)
        metres.append(path + random.normal(size=(count, 2)) * random.choice([5, 80]))
    lon, lat = np.concatenate(metres).T / METRES_PER_DEGREE + 20
    time = pa.array(np.concatenate(seconds).cumsum() * 1_000_000, INSTANT)
    nulls = {"accuracy_m": pa.nulls(len(time), pa.float64()), REASON: pa.nulls(len(time), pa.string())}
    occupied = (np.cumsum(random.random(len(time)) < 0.1) % 2 == 1) ^ (random.random(len(time)) < 0.1)
    return pa.table({"user_id": ["u"] * len(time), "time": time, "lon": lon, "lat": lat, "occupied": occupied, **nulls})


@pytest.mark.parametrize(("cut", "method"), [(cut_fixes, "robust"), (cut_fixes, "paper"), (cut_pings, "robust")])
def test_nothing_after_a_point_was_settled_changes_what_came_before_it(cut, method):
    settings = Preparation(timezone="UTC", input={"fixes": "."}, stays={"method": method})

    def analysed(fixes, resumed=None):
        return cut(fixes, settings, resumed)

    def kept_times(traces):
        return traces.kept.time[: traces.kept.bounds[-1]].tolist()

    points = 0
    for seed in range(10 if cut is cut_pings else 40):
        fixes = erratic_trace(random := np.random.default_rng(seed))
        time, whole = np.asarray(fixes["time"].cast(pa.int64())), analysed(fixes)
        stretches = Stretches(
            whole.kept, whole.is_restart, whole.arrivals, FIX_COUNTS.schema.empty_table(), whole.radius_m
        )
        for since, settled_by, restart in list(
            zip(stretches.since, stretches.settled_by, stretches.restart, strict=True)
        )[1:]:
            before = [rows.filter(first_fix < restart) for rows, first_fix in whole.found]
            # The trace goes on as it did, ends, or skips ahead.
            for follows in (time > settled_by, time < 0, time > random.integers(settled_by, time[-1])):
                chosen = (time <= settled_by) | follows
                fresh = analysed(fixes.filter(chosen))
                resumed = analysed(fixes.filter(chosen & (time >= since)), pa.array(["u"]))
                for settled, (rest, _), (expected, _) in zip(before, resumed.found, fresh.found, strict=True):
                    assert pa.concat_tables([settled, rest]).equals(expected)
                assert kept_times(whole)[: restart - 2] + kept_times(resumed) == kept_times(fresh)
            points += 1
    assert points > (50 if cut is cut_pings else 200)
