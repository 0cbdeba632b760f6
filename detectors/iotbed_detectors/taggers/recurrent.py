"""Run the fitted recurrent taggers."""

from collections.abc import Callable, Sequence

import numpy as np

from iotbed_detectors.records import Array, Ragged
from iotbed_detectors.taggers import words

Posteriors = Callable[[Ragged], Array]
"""From sentences of word numbers to a row of tag probabilities for each word."""


def plain(weights: Sequence[Array]) -> Posteriors:
    """In numpy, which is quicker at this than ONNX Runtime. What batching does to float64 is lost in float32.

    Products in float32 would be quicker still, but BLAS for AVX2 rounds a row by its place in the batch.
    """
    embeddings, kernel, recurrence, bias, readout, offsets = (each.astype(float) for each in weights)
    pushes = embeddings @ kernel + bias
    readout = np.pad(readout, ((0, 0), (0, -len(offsets) % 4)))  # BLAS is slow on columns left over

    def posteriors(sentences: Ragged) -> Array:
        places, steps = words.steps(sentences.lengths)
        states = pushes.take(np.asarray(sentences.items).take(places), axis=0)
        before = None
        for step in steps:
            now = states[step]
            if before is not None:
                now += before[: len(now)].dot(recurrence)
            before = np.tanh(now, out=now)
        powers = (readout.T @ states.T)[: len(offsets)]
        powers += offsets[:, None]
        powers *= 1 / np.exp(powers, out=powers).sum(axis=0)  # bounded, since the states are
        back = np.empty_like(places)
        back[places] = np.arange(len(places))
        shares: Array = powers.astype(np.float32).take(back, axis=1, mode="wrap").T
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
