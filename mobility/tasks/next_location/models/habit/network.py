"""A small MLP per candidate, one pooling step across them, and a softmax each for old and new places."""

from collections.abc import Mapping
from math import inf
from types import ModuleType

from .....serving.arrays import Array
from .features import CONTEXT, EVIDENCE, Features
from .layers import Layers

# The outcomes that come before the candidates: a place that is not among them, new to the person or not.
UNLISTED_NEW, UNLISTED_OLD = range(2)
UNLISTED = 2
_CORRECTION = 3.0  # the most that the network can add to the log odds of exploring
_NEW, _EXPLORING = list(EVIDENCE).index("new"), list(CONTEXT).index("exploring")


def forward(xp: ModuleType, weights: Mapping[str, Array], features: Features, training: bool = False) -> Array:
    """Log probabilities, [samples, UNLISTED + candidates]; padding has -inf."""
    evidence, category, first = features.evidence, features.category, features.first_block
    layers = Layers(xp, weights, training)
    layer, standardised = layers.linear, layers.standardised

    def per_block(x: Array) -> Array:  # [samples, width] -> [blocks, 1, width]
        return xp.take(x, features.sample)[:, None]

    def per_sample(x: Array) -> Array:  # [blocks, BLOCK] -> [samples, candidates]
        return xp.take(x.reshape(-1), features.rows.reshape(-1)).reshape(features.rows.shape)

    categories = weights["category.weight"]
    context = standardised("context", features.context) + standardised("here", evidence[first, 0])
    context = xp.silu(context + layer("here_category", xp.take(categories, category[first, 0])))
    x = standardised("evidence", evidence)  # [blocks, BLOCK, width]
    x += per_block(layer("first", context))
    x = xp.relu_(x)
    mean = xp.sum_groups(xp.float32(features.share[:, None] @ x)[:, 0], features.sample, len(first))
    summary = xp.silu(layer("pooled.0", xp.concat([context, mean], 1)))
    x = layer("hidden", x)
    x += per_block(layer("second", summary))
    scores = per_sample(xp.float32(xp.relu_(x) @ per_block(layer("score", summary)).mT)) / 4
    scores = scores + xp.take_in_rows(xp.float32(layer("wanted", summary) @ categories.T), per_sample(category))
    scores = xp.concat([xp.float32(layer("unlisted", summary)), xp.where(features.listed, scores, -inf)], 1)

    always = features.listed[:, :1]  # the current place is a candidate
    is_new = xp.concat([always, ~always, per_sample(evidence[..., _NEW]) > 0], 1)
    # Whether to explore is a bounded correction to the person's own odds, so it is sane for anyone.
    odds = _CORRECTION * xp.tanh(xp.float32(layer("explore", summary)) / _CORRECTION)
    odds = odds + features.context[:, _EXPLORING, None]
    new = xp.log_sigmoid(odds) - xp.log_sum_exp(xp.where(is_new, scores, -inf))
    old = xp.log_sigmoid(-odds) - xp.log_sum_exp(xp.where(is_new, -inf, scores))
    return scores + xp.where(is_new, new, old)
