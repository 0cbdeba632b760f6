"""A first-order hidden Markov model, by counting."""

import numpy as np

from iotbed_detectors.contract import State
from iotbed_detectors.records import Array, Ragged
from iotbed_detectors.taggers import words


def count(corpus: words.Corpus, smoothing: float) -> State:
    """Each word is taken to have been seen `smoothing` more times, with the tags in their overall shares."""
    numbers, tags, size = np.asarray(corpus.sentences.items), np.asarray(corpus.tags.items), corpus.tag_count
    lengths = corpus.tags.lengths
    before = np.roll(tags, 1)
    before[(lengths.cumsum() - lengths)[lengths > 0]] = size  # the last row is for a sentence's start
    moves = np.bincount(before * size + tags, minlength=(size + 1) * size).reshape(-1, size) + 0.01
    seen = np.bincount(numbers * size + tags, minlength=corpus.word_count * size).reshape(-1, size)
    emissions = seen + smoothing * moves.sum(axis=0) / moves.sum()
    return {
        "moves": (moves / moves.sum(axis=1, keepdims=True)).astype(np.float32),
        "emissions": (emissions / emissions.sum(axis=0)).astype(np.float32),
    }


def posteriors(model: State, sentences: Ragged) -> Array:
    """Forward and backward, in float64: what batching does to its last bits is lost in rounding to float32."""
    moves, opening = model["moves"][:-1].astype(float), model["moves"][-1:].astype(float)
    places, steps = words.steps(sentences.lengths)
    emitted = model["emissions"].take(np.asarray(sentences.items).take(places), axis=0)
    beliefs, ahead = np.empty(emitted.shape), opening
    for step in steps:
        beliefs[step] = _normalised(ahead[: step.stop - step.start] * emitted[step])
        ahead = beliefs[step] @ moves
    behind = np.ones((len(sentences), len(moves)))
    for step in reversed(steps):
        going = behind[: step.stop - step.start]
        beliefs[step] *= going
        going[:] = _normalised((going * emitted[step]) @ moves.T)
    shares = np.empty(beliefs.shape, np.float32)
    shares[places] = _normalised(beliefs)
    return shares


def _normalised(rows: Array) -> Array:
    shares: Array = rows / rows.sum(axis=-1, keepdims=True)
    return shares
