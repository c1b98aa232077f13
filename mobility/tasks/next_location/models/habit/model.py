"""habit as it answers, with NumPy."""

from typing import ClassVar

import numpy as np

from .....serving import arrays
from ...forecaster import Forecaster, Knowledge, LeavingTimes, Scorer, Scores
from ...samples import Histories, Samples
from ...settings import HabitSettings
from .candidates import Candidates
from .features import FeatureBuilder, Features
from .leaving import LEVELS, StayFeatures, chances_gone, leaving_odds, quantiles_s
from .network import UNLISTED, UNLISTED_NEW, forward
from .past import Past
from .reasons import reasons
from .stay_counts import INTERVALS

_LEAVING = ("leaves_at", "leaves_from", "leaves_until")


class Habit(Forecaster):
    extra_output: ClassVar = {"new_place_probability": "double", "reason": "string"} | dict.fromkeys(
        _LEAVING, "datetime"
    )
    settings: HabitSettings

    def __init__(self, knowledge: Knowledge, settings: HabitSettings) -> None:
        super().__init__(knowledge, settings)
        self.builder = FeatureBuilder(knowledge, settings)

    def load(self, weights: dict[str, np.ndarray]) -> None:
        self.weights = weights

    def log_probabilities(self, features: Features) -> np.ndarray:
        return forward(arrays, self.weights, features)

    def leaving_odds(self, stays: StayFeatures) -> np.ndarray:
        return leaving_odds(arrays, self.weights, stays)

    def levels(self) -> np.ndarray:
        """LEVELS, with the ends of the interval as calibration set them."""
        return self.weights["leaving.levels"]

    def leaving_times(self, histories: Histories) -> LeavingTimes | None:
        past = self.builder.read(histories)
        return (lambda samples: self._leaving_times(past, samples)[:, :3]) if self.builder.have_ends else None

    def scorer(self, histories: Histories) -> Scorer:
        past = self.builder.read(histories)

        def score(samples: Samples) -> Scores:
            just_arrived = ~histories.has_end[samples.current] & self.builder.have_ends
            ongoing = samples.ongoing | just_arrived
            leaves = np.repeat(histories.finished[samples.current, None], len(LEVELS), axis=1)
            if self.builder.have_ends and (unknown := ongoing | ~histories.is_finished[samples.current]).any():
                leaves[unknown] = self._leaving_times(past, samples[unknown])
            # Where they go depends on when they leave, so the places of a stay that goes on are averaged over that.
            averaged = ongoing & self.builder.asks_at_leaving
            samples = histories.asked_at(samples, np.where(averaged, leaves[:, 0], samples.asked_at), ongoing)
            found, features, outcomes = self._outcomes(past, samples)
            if averaged.any():
                for at in leaves[averaged, 1:].T:
                    other = self._outcomes(past, histories.asked_at(samples[averaged], at, True))[2]
                    outcomes[averaged, : other.shape[1]] += other
                outcomes[averaged] /= len(LEVELS)
            probability, width = outcomes[:, UNLISTED:], features.listed.shape[1]

            def explain(chosen: np.ndarray) -> dict[str, np.ndarray]:
                new = outcomes[:, UNLISTED_NEW] + np.sum(probability * found.new[:, :width], axis=1)
                why = reasons(histories, samples, features, chosen)
                return {"new_place_probability": new[:, None], "reason": why, **self._told(samples, leaves)}

            return Scores(found.place[:, :width], np.where(features.listed, probability, np.nan), explain)

        return score

    def _outcomes(self, past: Past, samples: Samples) -> tuple[Candidates, Features, np.ndarray]:
        found, features = self.builder.build(past, samples, samples.current)
        return found, features, np.exp(arrays.log_softmax(self.log_probabilities(features).astype(float)))

    def _leaving_times(self, past: Past, samples: Samples) -> np.ndarray:
        """[samples, LEVELS] epoch seconds, on whole minutes and never before the moment of asking."""
        times = samples.asked_at[:, None] + quantiles_s(self._chances_gone(past, samples), self.levels())
        return np.maximum(np.rint(times / 60), np.ceil(samples.asked_at[:, None] / 60)).astype(np.int64) * 60

    def _chances_gone(self, past: Past, samples: Samples) -> np.ndarray:
        stays = self.builder.build_stays(past, samples, np.full(len(samples), INTERVALS))
        return chances_gone(self.leaving_odds(stays))

    def _told(self, samples: Samples, leaves: np.ndarray) -> dict[str, np.ndarray]:
        """The caller's columns. Check-ins say when someone next shows up, and not when they leave."""
        if self.settings.arrival_time:
            leaves = np.minimum(leaves, np.maximum(samples.arrival, samples.asked_at)[:, None])
        times = leaves.astype("datetime64[s]")
        if not self.builder.have_ends:
            times[:] = None
        return {name: times[:, column, None] for column, name in enumerate(_LEAVING)}
