"""Scores every target of a period. A place that the model cannot name is a miss."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...core.schemas import TEXT, VISIT_PREDICTIONS, VISITS
from ...core.splits import TRAIN
from ...learning.job import Worker
from ...learning.metrics import Ranks, check_scores, true_scores
from .forecaster import Scorer, in_batches
from .samples import Histories, Samples

_CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Outcomes:
    """One value per sample."""

    ranks: Ranks
    probability: np.ndarray  # given to the true place; NaN if it was not named
    top_place: np.ndarray  # -1 if nothing was named
    top_probability: np.ndarray
    likelihood: np.ndarray  # of what happened: the true place, or else any place that was not named
    same_place: np.ndarray  # whether the target is in the place of the visit before
    new_to_user: np.ndarray  # or in one where the person has never been


def evaluate(scorer: Scorer, histories: Histories, samples: Samples) -> Outcomes:
    parts = [[np.zeros(0, int)] * 6]
    for batch in in_batches(samples):
        scores = scorer(batch)
        check_scores(scores.probability[scores.places >= 0])
        is_true = scores.places == histories.place[batch.current + 1][:, None]
        truth = np.where(is_true.any(axis=1), is_true.argmax(axis=1), -1)
        ranks, top = Ranks.of(scores.probability, truth), (np.arange(len(batch)), scores.best(1)[:, 0])
        top_place = np.where(np.isnan(scores.probability[top]), -1, scores.places[top])
        probability = true_scores(scores.probability, truth)
        unnamed = 1 - np.nansum(scores.probability, axis=1)
        parts.append(
            [
                ranks.best,
                ranks.ties,
                probability,
                top_place,
                scores.probability[top],
                np.where(truth < 0, unnamed, probability),
            ]
        )
    best, ties, *rest = (np.concatenate(column) for column in zip(*parts, strict=True))
    kinds = _same_place(histories, samples), histories.is_first_there[samples.current + 1]
    return Outcomes(Ranks(best, ties), *[*rest, *kinds])


def rank_scores(ranks: Ranks, same_place: np.ndarray, new_to_user: np.ndarray) -> dict[str, np.ndarray]:
    """Each target's value of each metric. One with a prefix is NaN for the targets that it leaves out."""
    every = {**{f"acc@{k}": ranks.hits(k) for k in (1, 5, 10)}, "mrr": ranks.reciprocal(), "ndcg@10": ranks.ndcg(10)}
    moves = {f"moves_{key}": np.where(same_place, np.nan, every[key]) for key in ("acc@1", "mrr")}
    return every | moves | {"new_to_user_acc@10": np.where(new_to_user, every["acc@10"], np.nan)}


def summarise(outcomes: Outcomes, worker: Worker) -> dict[str, float]:
    """The metrics over all workers' samples."""
    per_row = rank_scores(outcomes.ranks, outcomes.same_place, outcomes.new_to_user)
    metrics = worker.means({key: values[~np.isnan(values)] for key, values in per_row.items()})
    # Expected calibration error: how far the top place's probability is from how often it is right.
    confidence = np.nan_to_num(outcomes.top_probability)
    bins = np.minimum(confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    gaps = worker.total(np.bincount(bins, confidence - per_row["acc@1"], _CALIBRATION_BINS))
    return {**metrics, "ece": float(np.abs(gaps).sum() / max(1, worker.total(len(confidence))))}


def novelty(histories: Histories, samples: Samples, training_place_ids: np.ndarray) -> dict[str, np.ndarray]:
    """Whether each target's place and user are absent from training, and the place is the current one or new."""
    place = histories.place[samples.current + 1]
    trained = np.isin(histories.user[samples.current], histories.user[histories.in_period(TRAIN)])
    known = set(training_place_ids)
    return {
        "new_place": np.array([place_id not in known for place_id in histories.place_ids(place)], bool),
        "new_user": ~trained,
        "same_place": _same_place(histories, samples),
        "new_to_user": histories.is_first_there[samples.current + 1],
    }


def _same_place(histories: Histories, samples: Samples) -> np.ndarray:
    return histories.place[samples.current + 1] == histories.place[samples.current]


def target_columns(histories: Histories, samples: Samples) -> dict[str, pa.ChunkedArray]:
    """What `predictions` says of each target, with the user's extra columns."""
    extras = [name for name in histories.table.column_names if name not in VISITS.schema.names]
    targets = histories.table.select(["user_id", "position", "started_at", "place_id", *extras])
    return dict(zip(targets.column_names, targets.take(samples.current + 1).columns, strict=True))


def prediction_rows(
    model: str, outcomes: Outcomes, histories: Histories, samples: Samples, flags: dict[str, np.ndarray]
) -> pa.Table:
    missed, silent = outcomes.ranks.ties == 0, outcomes.top_place < 0
    columns = {
        **target_columns(histories, samples),
        "model": [model] * len(samples),
        "rank": pa.array(outcomes.ranks.best, mask=missed),
        "ties": pa.array(outcomes.ranks.ties, mask=missed),
        "probability": np.nan_to_num(outcomes.probability),
        "top_place_id": pa.array(histories.place_ids(np.maximum(outcomes.top_place, 0)), pa.string(), mask=silent),
        "top_probability": pa.array(outcomes.top_probability, mask=silent),
        **flags,
    }
    extras = [(name, TEXT) for name in columns if name not in VISIT_PREDICTIONS.schema.names]
    return pa.table(columns, schema=pa.schema([*VISIT_PREDICTIONS.schema, *extras]))
