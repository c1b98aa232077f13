"""The paper's decision tree and random forest. Trees cannot be shared out, so all workers grow them."""

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from ....learning.job import Epoch
from ..dataset import Dataset
from ..regions import Regions
from ..samples import History, Trips
from ..settings import TreeSettings
from ..slots import SLOT_NAMES
from .features import Classifier

_SMOOTHINGS = (0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5)


class Tree:
    """A fitted tree's splits and its leaves' shares, in a quarter of the memory that scikit-learn keeps."""

    def __init__(self, fitted: DecisionTreeClassifier, region_count: int) -> None:
        nodes = fitted.tree_
        self.children = np.stack([nodes.children_left, nodes.children_right])
        self.feature, self.threshold = nodes.feature.copy(), nodes.threshold.copy()
        is_leaf = nodes.children_left < 0
        self.leaf_of_node = np.cumsum(is_leaf) - 1
        self.shares = np.zeros((is_leaf.sum(), region_count), np.float32)
        self.shares[:, fitted.classes_] = nodes.value[is_leaf, 0]

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        node = np.zeros(len(features), int)
        while len(rows := np.flatnonzero(self.children[0, node] >= 0)):
            at = node[rows]
            node[rows] = self.children[(features[rows, self.feature[at]] > self.threshold[at]).astype(int), at]
        return self.shares[self.leaf_of_node[node]]


class Trees(Classifier):
    def __init__(self, regions: Regions, settings: TreeSettings) -> None:
        slots = len(SLOT_NAMES[settings.slots])
        # Trees cut numbers, so a slot is its day and its time of day.
        super().__init__(regions, settings, np.column_stack(np.divmod(np.arange(slots), 12 if slots == 24 else 24)))
        self.trees: list[Tree] = []
        self.smoothing = 0.0  # the share given to the slot's popularity, as a leaf has seen few regions

    def logits(self, trips: Trips, history: History) -> np.ndarray:
        features, mean = self.features(trips, history.latest_destination(trips)), np.float32(0)
        for tree in self.trees:
            mean += tree.probabilities(features)
        popular = np.exp(self.popularity[trips.hour])
        with np.errstate(divide="ignore"):  # until `smoothing` is chosen
            return np.log(mean * ((1 - self.smoothing) / len(self.trees)) + self.smoothing * popular)

    def fit(self, dataset: Dataset) -> list[Epoch]:
        train, sampled, history = dataset.histories(everyone=True)
        targets = train.trips.between_regions(len(self.regions))
        features, truth = (
            self.features(train.trips, train.previous)[targets],
            train.trips.destination[targets],
        )
        random, is_forest = np.random.default_rng(dataset.job.seed), self.settings.trees > 1
        for _ in range(self.settings.trees):
            tree = DecisionTreeClassifier(
                max_leaf_nodes=self.settings.max_leaves,
                min_samples_leaf=self.settings.min_leaf_trips,
                max_features="sqrt" if is_forest else None,
                random_state=random.integers(2**31),
            )
            bootstrap = np.bincount(random.integers(len(truth), size=len(truth)), minlength=len(truth))
            self.trees.append(Tree(tree.fit(features, truth, bootstrap if is_forest else None), len(self.regions)))
        own = np.exp(self.true_log_probabilities(sampled, history))
        popular = np.exp(self.popularity)[sampled.hour, sampled.destination]
        self.smoothing = max(_SMOOTHINGS, key=lambda share: np.log((1 - share) * own + share * popular).sum())
        return []
