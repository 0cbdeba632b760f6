"""Turn a table row into a bit string: each bit is one question about one feature."""

from collections.abc import Callable, Sequence

import numpy as np

from iotbed_detectors import names
from iotbed_detectors.immune import cells, cuts
from iotbed_detectors.records import Array, Records, Text

Question = float | tuple[str, ...]
"""Is the number above this threshold? Or: is the text one of these? A missing number is not above."""
Bit = tuple[str, Question]

_CATEGORIES = 255
_BLOCK = 2**18  # values examined at a time, which bounds memory


def encoder(bits: Sequence[Bit]) -> Callable[[Records], Array]:
    numeric = {place: bit for place, bit in enumerate(bits) if not isinstance(bit[1], tuple)}
    textual = [(np.uint32(2**place), name, of) for place, (name, of) in enumerate(bits) if isinstance(of, tuple)]
    features = tuple(feature for feature, _ in numeric.values())
    thresholds = np.array([threshold for _, threshold in numeric.values()], np.float32)
    # float32 is exact up to 2**24, and lets BLAS add the bits up.
    place_values = np.array([2**place for place in numeric], np.float32)

    def encode(records: Records) -> Array:
        codes: Array = ((records.numbers_of(features) > thresholds) @ place_values).astype(np.uint32)
        for value, feature, members in textual:
            codes |= records.text[feature].isin(members) * value
        return codes

    return encode


def learn(records: Records, attack: Array, length: int) -> list[Bit]:
    """Choose each bit as the question that best separates the classes, given the bits so far."""
    # Ties go to the first feature, so order them by name and not by their place in the file.
    features = sorted(records.schema.names, key=names.key)
    ranked = {feature: _ranked(column, attack) for feature, column in records.text.items()}
    asked: list[tuple[str, float]] = []
    answers, places, step = list[Array](), list[int](), max(1, _BLOCK // len(records))
    for start in range(0, len(features), step):
        block = features[start : start + step]
        columns = np.array([ranked[each][0] if each in ranked else records.column(each) for each in block], np.float32)
        which, thresholds = cuts.candidates(columns, attack)
        first = 8 * sum(each.shape[1] for each in answers)
        places += range(first, first + len(which))
        answers.append(cuts.answers(columns, which, thresholds))
        asked += zip(np.array(block, object)[which], thresholds.tolist(), strict=True)
    chosen = (asked[number] for number in cells.choose(np.hstack(answers), np.array(places), attack, length))
    return [(name, ranked[name][1][int(cut) :] if name in ranked else cut) for name, cut in chosen]


def _ranked(column: Text, attack: Array) -> tuple[Array, tuple[str, ...]]:
    """Each record's rank, from 1, and the common categories by their share of attacks. Others have rank 0."""
    counts = np.bincount(column.codes)
    share = (np.bincount(column.codes, attack) + attack.mean()) / (counts + 1)
    common = np.argsort(-counts, kind="stable")[:_CATEGORIES]
    common = common[counts[common] > 1]  # a category seen once says nothing of other records
    ranked = common[np.argsort(share[common], kind="stable")]
    rank = np.zeros(len(counts), np.uint8)
    rank[ranked] = np.arange(1, len(ranked) + 1)
    return rank[column.codes], tuple(column.values[code] for code in ranked)
