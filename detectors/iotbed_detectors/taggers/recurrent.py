"""Run the fitted recurrent taggers."""

from collections.abc import Callable, Sequence

import numpy as np

from iotbed_detectors.records import Array, Ragged
from iotbed_detectors.taggers import words

Posteriors = Callable[[Ragged], Array]
"""From sentences of word numbers to a row of tag probabilities for each word."""


def plain(weights: Sequence[Array]) -> Posteriors:
    """In numpy, which is quicker at this than ONNX Runtime. What batching does to float64 is lost in float32."""
    embeddings, kernel, recurrence, bias, readout, offsets = (each.astype(float) for each in weights)
    pushes = embeddings @ kernel + bias

    def posteriors(sentences: Ragged) -> Array:
        steps = words.steps(sentences.lengths)
        places = np.concatenate([np.zeros(0, int), *steps])
        states = pushes.take(np.asarray(sentences.items)[places], axis=0)
        before, start = np.zeros((len(sentences), len(bias))), 0
        for count in map(len, steps):
            now = states[start : start + count]
            now += before[:count] @ recurrence
            before, start = np.tanh(now, out=now), start + count
        powers = readout.T @ states.T
        powers += offsets[:, None]
        powers /= np.exp(powers, out=powers).sum(axis=0)  # bounded, since the states are
        back = np.empty_like(places)
        back[places] = np.arange(len(places))
        shares: Array = powers.astype(np.float32).take(back, axis=1).T
        return shares

    return posteriors


def gated(graph: bytes, tag_count: int) -> Posteriors:
    from iotbed_detectors.graphs import runtime

    run = runtime.runner(graph)

    def posteriors(sentences: Ragged) -> Array:
        tiles, places = words.tiles(sentences, runtime.TILE)
        outputs = [run(tile).reshape(-1, tag_count) for tile in tiles]
        return np.concatenate([np.zeros((0, tag_count), np.float32), *outputs]).take(places, axis=0)

    return posteriors
