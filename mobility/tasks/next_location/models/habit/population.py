"""The places that habit can offer anyone: those on the map, and the places and moves that three people share."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from .....core.geometry import on_sphere_m
from .....core.schemas import PUBLIC_PLACES
from .....core.splits import TRAIN, VALIDATION
from .....serving.stay_rules import rules_of
from ...forecaster import Knowledge
from ...samples import user_parts

if TYPE_CHECKING:
    from .....core.tables import Tables

# Evidence counts only when this many people besides the one who is asking share it.
SHARED_BY = 3
MOVES_PER_PLACE = 48
_POPULAR = 32
# In visitors: what a place on the map draws, and what it gains with the root of its POIs.
_BARE_PLACE_DRAW, _POI_DRAW = 0.1, 0.3


def shared_knowledge(tables: Tables) -> Knowledge:
    columns = ["place_id", "lon", "lat", "category", "train_users"]
    places = tables.read("places", columns, where=f"train_users >= {SHARED_BY}").sort_by("place_id")
    moves = tables.read("transitions", where=f"users >= {SHARED_BY}").to_pandas()
    return _knowledge(tables, places.to_pandas(), moves, np.unique(np.asarray(places["category"].drop_null())))


def kind_of_visits(tables: Tables) -> Knowledge:
    """Whether most training visits say when they end, and whether they are stays from fixes, which may be open."""
    ends = "CASE WHEN coalesce(finished_at, last_seen_at) > started_at THEN 1 ELSE -1 END"
    [[balance]] = tables.query(f"SELECT sum({ends}) FROM visits WHERE split = '{TRAIN}'").columns
    return {"have_ends": np.array([balance.as_py() > 0]), "from_fixes": np.array([rules_of(tables) is not None])}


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
    return _knowledge(tables, places, shared("from_place_id", "to_place_id"), trained["category"])


def _knowledge(tables: Tables, shared: pd.DataFrame, moves: pd.DataFrame, category_names: np.ndarray) -> Knowledge:
    """A public place that fewer than three people visit is kept just as one that no one does."""
    public = tables.read(PUBLIC_PLACES.name) if tables.has(PUBLIC_PLACES.name) else PUBLIC_PLACES.schema.empty_table()
    places = shared.set_index("place_id").combine_first(public.to_pandas().set_index("place_id")).sort_index()
    place_ids, categories = pd.Index(places.index, object), pd.Index(category_names, object)
    moves = (
        moves.sort_values(["from_place_id", "users", "to_place_id"], ascending=[True, False, True])
        .groupby("from_place_id")
        .head(MOVES_PER_PLACE)
    )
    return {
        "place_id": place_ids.to_numpy(),
        "place_lon": places["lon"].to_numpy(float),
        "place_lat": places["lat"].to_numpy(float),
        "place_users": places["train_users"].fillna(0).to_numpy(np.int64),
        "place_pois": places["pois"].to_numpy(float),  # NaN unless the place is public
        "place_category": categories.get_indexer(places["category"].to_numpy(object)),
        "category": categories.to_numpy(),
        "move_from": place_ids.get_indexer(moves["from_place_id"]),
        "move_to": place_ids.get_indexer(moves["to_place_id"]),
        "move_users": moves["users"].to_numpy(np.int64),
    }


class Population(NamedTuple):
    """The same, laid out for the kernels. Counts are of distinct people, the asker perhaps among them."""

    position: np.ndarray  # [places, 3] metres; NaN if unknown
    users: np.ndarray
    pois: np.ndarray
    public_draw: np.ndarray  # as a number of visitors; 0 unless the place is on the map
    category: np.ndarray
    popular: np.ndarray
    move_bounds: np.ndarray  # the moves out of place p are move_bounds[p] up to move_bounds[p + 1]
    move_to: np.ndarray
    move_users: np.ndarray


def population_of(knowledge: Knowledge) -> Population:
    users, pois = np.array(knowledge["place_users"]), knowledge["place_pois"]
    return Population(
        position=on_sphere_m(knowledge["place_lon"], knowledge["place_lat"]),
        users=users,
        pois=np.nan_to_num(pois),
        public_draw=np.nan_to_num(_BARE_PLACE_DRAW + _POI_DRAW * np.sqrt(pois)),
        category=np.array(knowledge["place_category"]),
        popular=np.argsort(-users, kind="stable")[: min(_POPULAR, np.count_nonzero(users))],
        move_bounds=np.searchsorted(knowledge["move_from"], np.arange(len(users) + 1)),
        move_to=np.array(knowledge["move_to"]),
        move_users=np.array(knowledge["move_users"]),
    )
