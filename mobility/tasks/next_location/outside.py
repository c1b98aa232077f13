"""Our protocol for models that run elsewhere: the questions that they are given, and how their guesses are scored."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ...core.progress import say
from ...core.splits import TEST, TRAIN, VALIDATION
from ...core.tables import Tables
from ...errors import MobilityError
from ...sources.layouts import VISITS, Column, Layout
from .evaluate import novelty, target_columns
from .samples import Histories, user_parts

GUESSES = Layout(
    "guesses",
    {
        "user_id": VISITS.columns["user_id"],
        "position": Column("number"),
        "rank": Column("number"),
        "place_id": VISITS.columns["place_id"],
        "model": Column("text"),
    },
    [[["user_id"]], [["position"]], [["rank"]], [["place_id"]]],
    "user_id",
)
_EARLIER_VISITS = 63  # with the current one, as many as the networks here read
_QUESTIONS_AT_ONCE = 10_000
_LOWEST_RANK = 1_000_000  # lower ones score next to nothing, and cost memory


def _histories(tables: Tables, timezone: str) -> Iterator[Histories]:
    return (Histories.of_table(tables.read("visits", where=own), timezone, pd.Index([])) for own in user_parts(tables))


def questions(tables: Tables, timezone: str) -> Iterator[pa.Table]:
    """A row per target, with what was known when it was asked. The current visit's end is often the target's start."""

    def times(seconds: np.ndarray) -> pa.Array:
        return pa.array(seconds * 1_000_000, pa.timestamp("us", timezone))

    extras, told, total = tables.extra_columns, 0, 0
    for histories in _histories(tables, timezone):
        visits, started = histories.table, histories.started
        described = {name: visits[name].combine_chunks() for name in ("place_id", "lon", "lat", "category", "activity")}
        # Only visits before the current one are listed, so the next one's start is in the past.
        finished = np.minimum(histories.finished, np.roll(started, -1))
        records = pa.StructArray.from_arrays(
            [times(started), times(finished), *described.values()], ["started_at", "finished_at", *described]
        )
        current: dict[str, Any] = {"started_at": times(started), **described}
        current |= {stored if name in current else name: visits[stored] for name, stored in extras.items()}
        for period in (TRAIN, VALIDATION, TEST):
            every = histories.samples(period)
            told, total = told + int(np.sum(every.asked_at >= every.arrival)), total + len(every)
            for start in range(0, max(len(every), 1), _QUESTIONS_AT_ONCE):
                samples = every[start : start + _QUESTIONS_AT_ONCE]
                counts = np.minimum(
                    samples.current - histories.bounds[histories.user[samples.current]], _EARLIER_VISITS
                )
                ends = np.cumsum(counts)
                earlier = np.repeat(samples.current - ends, counts) + np.arange(counts.sum())
                targets = visits.select(["user_id", "position", "split"]).take(samples.current + 1)
                yield pa.table(
                    {
                        **dict(zip(targets.column_names, targets.columns, strict=True)),
                        "asked_at": times(samples.asked_at),
                        **{f"current_{name}": values.take(samples.current) for name, values in current.items()},
                        "history": pa.ListArray.from_arrays(np.append(0, ends), records.take(earlier)),
                    }
                )
    if told > total / 20:
        say(
            f"For {told / total:.0%} of targets, the input's visit before lasts until the target begins, so asked_at "
            "gives away its time. The models here are asked at the same moments."
        )


def score_guesses(
    tables: Tables, timezone: str, read: Callable[[], Iterator[pa.Table]], name: str, counts: Counter[str]
) -> Iterator[tuple[str, pa.Table]]:
    """Rows as in `predictions` for every validation and test target, guessed or not. It adds up faults in `counts`."""
    places, users = tables.read("places", ["place_id", "train_visits"]), tables.read("users", ["user_id"])
    training_places = np.asarray(places.filter(pc.greater(places["train_visits"], 0))["place_id"])
    as_user, as_place = _respelling(users["user_id"]), _respelling(places["place_id"])
    for number, histories in enumerate(_histories(tables, timezone)):
        samples = {period: histories.samples(period) for period in (VALIDATION, TEST)}
        targets = {period: pa.table(target_columns(histories, one)) for period, one in samples.items()}
        held_out = pa.concat_tables(targets.values())
        keys = pd.MultiIndex.from_arrays([np.asarray(held_out[column]) for column in ("user_id", "position")])
        parts, models = [], set[Any]()
        for rows in read():
            models.update(rows["model"].drop_null().unique().to_pylist())
            _check(rows, name, models)
            rows = rows.filter(pc.and_(rows["rank"].is_valid(), rows["place_id"].is_valid()))
            target = keys.get_indexer(
                pd.MultiIndex.from_arrays([as_user(rows["user_id"]), np.asarray(rows["position"])])
            )
            guesses = {"target": target, "rank": np.asarray(rows["rank"]), "place_id": as_place(rows["place_id"])}
            parts.append(pd.DataFrame(guesses)[target >= 0])
            counts["guesses"] += len(rows) * (number == 0)
        guessed = pd.concat(parts)
        counts["guesses_for_targets"] += len(guessed)
        counts["unknown_places"] += int((~guessed["place_id"].isin(np.asarray(places["place_id"]))).sum())
        answers, first = _ranked(guessed, np.asarray(held_out["place_id"])), 0
        for period, rows in targets.items():
            own = answers.slice(first, len(rows))
            columns = dict(zip(rows.column_names + own.column_names, rows.columns + own.columns, strict=True))
            flags = novelty(histories, samples[period], training_places)
            yield period, pa.table({**columns, "model": pa.repeat(name, len(rows)), **flags})
            counts[f"{period}_missing"] += own["top_place_id"].null_count
            first += len(rows)


def _check(rows: pa.Table, name: str, models: set[str]) -> None:
    if len(models) > 1:
        raise MobilityError(
            f"{name} holds the guesses of {' and '.join(sorted(models)[:2])}. Give a file for each model."
        )
    position, rank = (np.asarray(rows[column]) for column in ("position", "rank"))
    faults = {
        "no whole number for position": position % 1 != 0,
        "a rank that is not a whole number from 0 up; the first guess has the lowest": (rank % 1 > 0) | (rank < 0),
    }
    for fault, broken in faults.items():
        if broken.any():
            row = rows.select(["user_id", "position", "rank", "place_id"]).slice(int(broken.argmax()), 1)
            raise MobilityError(f"{name} has a row with {fault}: {row.to_pylist()[0]}. Mend or drop it.")


def _ranked(guesses: pd.DataFrame, truth: np.ndarray) -> pa.Table:
    """A row per target. A place stands no higher than its rank says, nor than the places ranked before it allow."""
    guesses = guesses.sort_values(["target", "rank"], kind="stable").drop_duplicates(["target", "place_id"])
    ranks = guesses.groupby("target")["rank"]
    best, last = ranks.rank("min"), ranks.rank("max")
    guesses = guesses.assign(rank=np.maximum(best, guesses["rank"].clip(upper=_LOWEST_RANK)), ties=last - best + 1)
    every = np.arange(len(truth))
    right = guesses[guesses["place_id"] == truth[guesses["target"]]].set_index("target").reindex(every)
    top = guesses.drop_duplicates("target").set_index("target").reindex(every)
    columns = {name: pa.array(right[name], pa.int64(), from_pandas=True) for name in ("rank", "ties")}
    return pa.table({**columns, "top_place_id": pa.array(top["place_id"], pa.string(), from_pandas=True)})


def _respelling(known: pa.ChunkedArray) -> Callable[[pa.ChunkedArray], np.ndarray]:
    """Gives ids as the tables spell them. Other tools read 007 as 7 or 7.0, and keep the apostrophe of our CSV."""

    def plain(ids: pa.ChunkedArray) -> pa.ChunkedArray:
        return pc.replace_substring_regex(pc.utf8_ltrim(ids, "'"), r"^0*(\d+?)(\.0*)?$", r"\1")

    spellings = plain(known)
    alone = pa.array(~spellings.to_pandas().duplicated(keep=False))
    spellings, originals = spellings.filter(alone), known.filter(alone)

    def respelled(ids: pa.ChunkedArray) -> np.ndarray:
        return np.asarray(pc.coalesce(originals.take(pc.index_in(plain(ids), spellings)), ids))

    return respelled
