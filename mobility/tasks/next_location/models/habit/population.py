"""What habit keeps of other people: the places and moves that at least three of them share."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from .....core.geometry import on_sphere_m
from .....core.splits import TRAIN, VALIDATION
from .....sources.values import to_numpy
from ...forecaster import Knowledge
from ...samples import user_parts

if TYPE_CHECKING:
    from .....core.tables import Tables

# Evidence counts only when this many people besides the one who is asking share it.
SHARED_BY = 3
MOVES_PER_PLACE = 48
_POPULAR = 32


def shared_knowledge(tables: Tables) -> Knowledge:
    columns = ["place_id", "lon", "lat", "category", "train_users"]
    places = tables.read("places", columns, where=f"train_users >= {SHARED_BY}").sort_by("place_id")
    moves = tables.read("transitions", where=f"users >= {SHARED_BY}").to_pandas()
    return _knowledge(places, moves, np.unique(np.asarray(places["category"].drop_null())))


def with_validation(tables: Tables, trained: Knowledge) -> Knowledge:
    """The same over both periods. The categories stay, since the network has a vector for each."""

    def shared(*keys: str) -> pd.DataFrame:
        learned = f"CASE WHEN split IN ('{TRAIN}', '{VALIDATION}') THEN place_id END"
        steps = f"user_id, {learned} AS to_place_id"
        steps += f", lag({learned}) OVER (PARTITION BY user_id ORDER BY position) AS from_place_id"
        counts = f"SELECT {', '.join(keys)}, count(DISTINCT user_id) AS users FROM steps GROUP BY {', '.join(keys)}"
        parts = (f"WITH steps AS (SELECT {steps} FROM visits WHERE {own}) {counts}" for own in user_parts(tables))
        users = pa.concat_tables(map(tables.query, parts)).to_pandas().groupby(list(keys))["users"].sum()
        return users[users >= SHARED_BY].reset_index()

    users = shared("to_place_id").set_axis(["place_id", "train_users"], axis=1)
    places = users.merge(tables.read("places", ["place_id", "lon", "lat", "category"]).to_pandas())
    return _knowledge(pa.Table.from_pandas(places), shared("from_place_id", "to_place_id"), trained["category"])


def _knowledge(places: pa.Table, moves: pd.DataFrame, category_names: np.ndarray) -> Knowledge:
    place_ids, categories = pd.Index(np.asarray(places["place_id"]), object), pd.Index(category_names, object)
    moves = (
        moves.sort_values(["from_place_id", "users", "to_place_id"], ascending=[True, False, True])
        .groupby("from_place_id")
        .head(MOVES_PER_PLACE)
    )
    return {
        "place_id": place_ids.to_numpy(),
        "place_lon": to_numpy(places["lon"]),
        "place_lat": to_numpy(places["lat"]),
        "place_users": np.array(places["train_users"]),
        "place_category": categories.get_indexer(np.asarray(places["category"])),
        "category": categories.to_numpy(),
        "move_from": place_ids.get_indexer(moves["from_place_id"]),
        "move_to": place_ids.get_indexer(moves["to_place_id"]),
        "move_users": moves["users"].to_numpy(np.int64),
    }


class Population(NamedTuple):
    """The same, laid out for the kernels. Counts are of distinct people, the asker perhaps among them."""

    position: np.ndarray  # [places, 3] metres; NaN if unknown
    users: np.ndarray
    category: np.ndarray
    popular: np.ndarray
    move_bounds: np.ndarray  # the moves out of place p are move_bounds[p] up to move_bounds[p + 1]
    move_to: np.ndarray
    move_users: np.ndarray


def population_of(knowledge: Knowledge) -> Population:
    users = np.array(knowledge["place_users"])
    return Population(
        position=on_sphere_m(knowledge["place_lon"], knowledge["place_lat"]),
        users=users,
        category=np.array(knowledge["place_category"]),
        popular=np.argsort(-users, kind="stable")[:_POPULAR],
        move_bounds=np.searchsorted(knowledge["move_from"], np.arange(len(users) + 1)),
        move_to=np.array(knowledge["move_to"]),
        move_users=np.array(knowledge["move_users"]),
    )
