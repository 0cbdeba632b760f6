"""Two ways to generate detectors. Self is benign traffic; positive detectors match it, negative ones do not."""

import numpy as np

from iotbed_detectors.immune.matching import Repertoire, gaps
from iotbed_detectors.records import Array

_COMPARISONS = 2**21  # of candidates with codes, which bounds memory


def greedy(codes: Array, attack: Array, length: int, positive: int, negative: int) -> tuple[Repertoire, Repertoire]:
    """Centre detectors on training codes, and keep those that cover the most records."""
    distinct, counts = np.unique(codes, return_counts=True)
    lean = 2.0 * np.bincount(np.searchsorted(distinct, codes[attack]), minlength=len(distinct)) - counts
    own, foreign = lean < 0, lean > 0
    return (
        _cover(distinct[own], -lean[own], distinct[foreign], length, positive),
        _cover(distinct[foreign], lean[foreign], distinct[own], length, negative),
    )


def _cover(codes: Array, weights: Array, forbidden: Array, length: int, count: int) -> Repertoire:
    candidates = max(count, _COMPARISONS // (1 + len(codes) + len(forbidden)))
    strings = codes[np.argsort(-weights, kind="stable")[:candidates]]
    # Censoring: a detector grows until one bit more would match a code of the other class.
    radii = np.bitwise_count(forbidden[:, None] ^ strings).min(axis=0, initial=length + 1) - 1
    matches = np.bitwise_count(codes[:, None] ^ strings) <= radii
    gains, uncovered, chosen = weights @ matches, np.ones(len(codes), bool), []
    for _ in range(min(count, len(strings))):
        chosen.append(best := gains.argmax())
        newly = (matches[:, best] & uncovered).nonzero()[0]
        gains -= weights[newly] @ matches[newly]
        uncovered[newly], gains[best] = False, -1
    return Repertoire(strings[chosen], radii[chosen])


def at_random(
    benign_codes: Array, length: int, positive: int, negative: int, radius: int, seed: int
) -> tuple[Repertoire, Repertoire]:
    """The textbook method: draw strings at random, and sort them by whether they match self."""
    drawn = np.random.default_rng(seed).permutation(2**length).astype(np.uint32)
    matches_self = gaps(Repertoire(benign_codes, np.zeros(len(benign_codes), np.uint8)), length)[drawn] <= radius
    positives, negatives = (
        Repertoire(strings, np.full(len(strings), radius, np.uint8))
        for strings in (drawn[matches_self][:positive], drawn[~matches_self][:negative])
    )
    return positives, negatives
