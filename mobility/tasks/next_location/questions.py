"""From a request's typed visits to histories as `prepare` would store them, and the moments to ask about."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import MobilityError
from ...sources.values import to_numpy
from .samples import Histories, Samples

_SAME_VISIT = ["user_id", "started_at", "place_id", "lon", "lat"]


def without_points(visits: pa.Table, points: Sequence[Sequence[float]]) -> pa.Table:
    """To a centimetre, since text may not keep a coordinate's last digit."""
    for lon, lat in points:
        there = (np.abs(to_numpy(visits["lon"]) - lon) < 1e-7) & (np.abs(to_numpy(visits["lat"]) - lat) < 1e-7)
        visits = visits.filter(~there) if there.any() else visits
    return visits


def without_repeats(visits: pa.Table) -> pa.Table:
    """Of rows for one visit, `prepare` keeps the one that ends last."""
    starts = visits.select(_SAME_VISIT[:2])
    if len(starts.group_by(starts.column_names, use_threads=False).aggregate([])) == len(visits):
        return visits
    visits = _sorted_missing_first(visits, ["category"])
    visits = visits.sort_by([("finished_at", "descending"), ("last_seen_at", "descending")])
    return visits.filter(~visits.select(_SAME_VISIT).to_pandas().duplicated().to_numpy())


def in_order(visits: pa.Table, ties_as_given: bool) -> pa.Table:
    keys = ["user_id", "started_at", *([] if ties_as_given else ["finished_at", "place_id", "lon", "lat"])]
    return _sorted_missing_first(visits, keys)


def _sorted_missing_first(rows: pa.Table, keys: Sequence[str]) -> pa.Table:
    """As Spark sorts. Arrow's own option for it is spelled differently from one supported version to another."""
    columns = [column for key in keys for column in (pc.invert(rows[key].is_null(nan_is_null=True)), rows[key])]
    order = pa.table(columns, names=[str(i) for i in range(len(columns))])
    return rows.take(pc.sort_indices(order, [(name, "ascending") for name in order.column_names]))


def questions(request: pa.Table, histories: Histories) -> Samples:
    """A sample for each user and `as_of` of theirs; without one, for when they were last seen at their last place.

    Someone whose first visit comes after the `as_of` is not asked about.
    """
    user = np.asarray(pc.index_in(request["user_id"], pa.array(histories.user_ids, pa.string()))).astype(np.int64)
    as_of, arrival = (_seconds(request[name]) for name in ("as_of", "arrival_at"))
    users, told = len(histories.user_ids), as_of >= 0
    keys, question = np.unique((user[told] << 34) + as_of[told], return_inverse=True)
    who, at = np.divmod(keys, 1 << 34)
    own_arrival, any_arrival = np.full(len(keys), -1), np.full(users, -1)
    np.maximum.at(own_arrival, question, arrival[told])
    np.maximum.at(any_arrival, user, arrival)

    current, others = histories.latest_at(who, at), np.setdiff1d(np.arange(users), who)
    last, joined = histories.bounds[others + 1] - 1, current >= histories.bounds[who]
    samples = histories.samples_at(
        np.append(current[joined], last),
        np.append(at[joined], histories.last_seen[last]),
        np.append(np.where(own_arrival < 0, any_arrival[who], own_arrival)[joined], any_arrival[others]),
        np.arange(joined.sum() + len(last)) < joined.sum(),
    )
    if not len(samples):
        raise MobilityError("Every user's as_of comes before their first visit. Give a later one.")
    return samples[np.argsort(samples.current, kind="stable")]


def _seconds(instants: pa.ChunkedArray) -> np.ndarray:
    """-1 where there is none."""
    return np.asarray(instants.cast(pa.int64()).fill_null(-1)) // 1_000_000
