"""Words as numbers, and sentences as padded blocks."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, repeat
from typing import NamedTuple

import numpy as np

from iotbed_detectors.records import Array, Ragged, Text

PADDING, UNKNOWN, FIRST = 0, 1, 2


class Corpus(NamedTuple):
    sentences: Ragged
    tags: Ragged
    word_count: int
    tag_count: int


def commonest(sentences: Ragged, most: int) -> list[str]:
    """In lower case. Words seen once stay unknown, so that the unknown word is learnt too."""
    assert isinstance(sentences.items, Text)
    counts: Counter[str] = Counter()
    for word, count in zip(sentences.items.values, np.bincount(sentences.items.codes).tolist(), strict=True):
        counts[word.lower()] += count
    return [word for word, count in counts.most_common(most) if count > 1]


def numberer(known: Sequence[str]) -> Callable[[Ragged], Ragged]:
    number_of = {word: number for number, word in enumerate(known, FIRST)}

    def number(sentences: Ragged) -> Ragged:
        assert isinstance(sentences.items, Text)
        numbers = map(number_of.get, map(str.lower, sentences.items.values), repeat(UNKNOWN))
        return Ragged(np.fromiter(numbers, np.int32).take(sentences.items.codes), sentences.lengths)

    return number


def blocks(lengths: Array, size: int, order: Array | None = None) -> Iterator[tuple[Array, Array]]:
    """Sentences of like length together: each word's place among all words, and which places are no padding."""
    starts = lengths.cumsum() - lengths
    order = np.argsort(lengths, kind="stable") if order is None else order
    order = order[lengths[order] > 0]
    for first in range(0, len(order), size):
        rows = order[first : first + size]
        steps = np.arange(lengths[rows].max())
        present = steps < lengths[rows, None]
        yield (starts[rows, None] + steps) * present, present


def tiles(sentences: Ragged, size: int) -> tuple[list[Array], Array]:
    """Padded blocks of `size` sentences of like length, and each word's place in them, counting through all."""
    lengths = sentences.lengths
    order = np.argsort(-lengths)
    widths = lengths[order[::size]].repeat(size)
    ends, shifts = widths.cumsum(), lengths - lengths.cumsum()
    shifts[order] += (ends - widths)[: len(order)]
    places = shifts.repeat(lengths) + np.arange(len(sentences.items))
    padded = np.full(widths.sum(), PADDING, np.int32)
    padded[places] = sentences.items
    edges = [0, *ends[size - 1 :: size].tolist()]
    return [padded[start:stop].reshape(size, -1) for start, stop in pairwise(edges) if stop > start], places


def steps(lengths: Array) -> tuple[Array, list[slice]]:
    """The places of all first words, then of all second words and so on, and where each of those steps lies.

    Within a step, sentences that end sooner come last.
    """
    order = np.argsort(-lengths, kind="stable")
    starts = (lengths.cumsum() - lengths)[order]
    still_going = np.searchsorted(-lengths[order], -np.arange(lengths.max(initial=0)))
    ends = still_going.cumsum()
    sentence = np.arange(lengths.sum()) - (ends - still_going).repeat(still_going)
    edges = [0, *ends.tolist()]
    return starts.take(sentence) + np.arange(len(ends)).repeat(still_going), [*map(slice, edges, edges[1:])]


def padded(sequences: Ragged, places: Array, present: Array, filler: int = PADDING) -> Array:
    return np.where(present, np.asarray(sequences.items)[places], np.int32(filler))
