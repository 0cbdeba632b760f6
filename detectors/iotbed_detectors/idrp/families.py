"""From labels to a network's classes, and from its outputs to a verdict, a family and calibrated odds."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from iotbed_detectors.errors import BadInput
from iotbed_detectors.names import key
from iotbed_detectors.records import Answers, Array, Labels, Text

Family = tuple[str, bool]
"""Its name, and whether it is an attack."""

MOST = 256


def numbered(labels: Labels, known: Sequence[Family] = ()) -> tuple[list[Family], Array]:
    """The families, beginning with those known, and each record's number among them."""
    classes = labels.classes or Text.coded(["benign", "attack"], labels.attack)
    pairs, which = np.unique(2 * classes.codes + labels.attack, return_inverse=True)
    families, numbers = list(known), []
    for pair in pairs.tolist():
        name, attack = classes.values[pair // 2], bool(pair % 2)
        keys = [(key(other), is_attack) for other, is_attack in families]
        if (key(name), attack) not in keys:
            families.append((name, attack))
        numbers.append([*keys, (key(name), attack)].index((key(name), attack)))
        if len(families) > MOST:
            raise BadInput(f"the labels name over {MOST} classes, which is the limit; choose a coarser --label")
    return families, np.array(numbers, np.int32)[which]


def odds(outputs: Array, temperature: float) -> Array:
    """A row for each family."""
    powers: Array = np.ascontiguousarray(outputs.T) / np.float32(temperature)
    powers -= powers.max(axis=0)
    powers /= _added(np.exp(powers, out=powers))
    return powers


class Calibration(NamedTuple):
    temperature: float
    surprise: float
    """Cross-entropy at that temperature."""


def calibrate(outputs: Array, numbers: Array) -> Calibration:
    """The temperature at which held-out records are least surprising. One imagined error keeps it modest."""
    from scipy.optimize import minimize_scalar

    def surprise(power: float) -> float:
        costs = -np.log(odds(outputs, np.exp(power)).clip(1e-30))
        return float(costs[numbers, np.arange(len(numbers))].mean() + costs.mean() / len(numbers))

    found = minimize_scalar(surprise, bounds=(-4, 3), options={"xatol": 0.01})
    return Calibration(float(np.exp(found.x)), found.fun)


def answerer(families: Sequence[Family], temperature: float) -> Callable[[Array], Answers]:
    """The verdict goes by all attack families together, and the family named agrees with it."""
    names, attack = [name for name, _ in families], np.array([is_attack for _, is_attack in families])

    def answer(outputs: Array) -> Answers:
        shares = odds(outputs, temperature)
        scores = _added(shares[attack])
        named = outputs.argmax(axis=1)
        if len(odd := (attack.take(named) != (scores > 0.5)).nonzero()[0]):
            named[odd] = np.where(attack == attack[named[odd], None], -np.inf, outputs[odd]).argmax(axis=1)
        by_name: dict[str, Array] = {}
        for name, share in zip(names, shares, strict=True):
            by_name[name] = by_name[name] + share if name in by_name else share
        return Answers.of(scores, classes=Text.coded(names, named), class_scores=by_name)

    return answer


def _added(rows: Array) -> Array:
    """Row by row. numpy would add a lone column in another order."""
    if rows.shape[1] == 1:
        return _added(rows.repeat(2, axis=1))[:1]
    total: Array = np.add.reduce(rows)
    return total
