"""What habit keeps of other people: the places and moves that at least three of them share."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from .....core.geometry import on_sphere_m
from .....sources.values import to_numpy
from ...forecaster import Knowledge

if TYPE_CHECKING:
    from .....core.tables import Tables

# Evidence counts only when this many people besides the one who is asking share it.
SHARED_BY = 3
MOVES_PER_PLACE = 48
_POPULAR = 32


def shared_knowledge(tables: Tables) -> Knowledge:
    columns = ["place_id", "lon", "lat", "category", "train_users"]
    places = tables.read("places", columns, where=f"train_users >= {SHARED_BY}").sort_by("place_id")
    place_ids = pd.Index(np.asarray(places["place_id"]), object)
    categories = pd.Index(np.unique(np.asarray(places["category"].drop_null())), object)
    moves = (
        tables.read("transitions", where=f"users >= {SHARED_BY}")
        .to_pandas()
        .sort_values(["from_place_id", "users", "to_place_id"], ascending=[True, False, True])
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
