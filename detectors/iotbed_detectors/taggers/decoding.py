"""From tag probabilities to a verdict and tags, by a rule that held-out sentences choose."""

from collections.abc import Sequence

import numpy as np

from iotbed_detectors.contract import State
from iotbed_detectors.records import Answers, Array, Labels, Ragged, Text
from iotbed_detectors.taggers import spans

_DISCOUNTS = (1, 0.7, 0.5, 0.35, 0.25, 0.15, 0.1, 0.05)


def learn(shares: Array, tags: Sequence[str], truth: Labels) -> State:
    """The threshold with the best F1 on sentences; then the discount on O with the best F1 on spans."""
    assert truth.tags is not None
    expected, lengths = truth.tags, truth.tags.lengths
    scores = _relevance(shares, lengths, tags)
    cuts = np.quantile(scores, np.linspace(0.02, 0.98, 97))
    alarms = scores > cuts[:, None]
    f1 = 2 * (alarms @ truth.attack.astype(int)) / (alarms.sum(axis=1) + truth.attack.sum()).clip(1)
    rules: list[State] = [
        {"tags": tags, "threshold": float(cuts[f1.argmax()]), "discount": each} for each in _DISCOUNTS
    ]
    return max(rules, key=lambda rule: spans.f1(expected, _tags(shares, lengths, scores, rule)))


def answers(shares: Array, lengths: Array, rule: State) -> Answers:
    scores = _relevance(shares, lengths, rule["tags"])
    return Answers.of(scores, rule["threshold"], tags=_tags(shares, lengths, scores, rule))


def _relevance(shares: Array, lengths: Array, tags: Sequence[str]) -> Array:
    """Of the words' probabilities of lying in a span: the geometric mean of the highest and the average."""
    inside = 1 - shares[:, tags.index(spans.OUTSIDE)]
    scores = np.zeros(len(lengths), np.float32)
    starts, counts = (lengths.cumsum() - lengths)[lengths > 0], lengths[lengths > 0]
    scores[lengths > 0] = np.sqrt(np.maximum.reduceat(inside, starts) * np.add.reduceat(inside, starts) / counts)
    return scores


def _tags(shares: Array, lengths: Array, scores: Array, rule: State) -> Ragged:
    """Only a relevant sentence has spans."""
    outside = rule["tags"].index(spans.OUTSIDE)
    relevant = np.repeat(scores > rule["threshold"], lengths)
    stays = shares[:, outside] * rule["discount"]
    # Where O outweighs all other tags together, as it mostly does, there is nothing to choose.
    doubtful = np.flatnonzero(relevant & (stays < 1.001 - shares[:, outside]))
    weighed = shares[doubtful]
    weighed[:, outside] = stays[doubtful]
    codes = np.full(len(shares), outside)
    codes[doubtful] = weighed.argmax(axis=1)
    return Ragged(Text.coded(rule["tags"], codes), lengths)
