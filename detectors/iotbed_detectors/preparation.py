"""Table rows as a matrix of finite numbers, for the detectors that need one."""

from collections.abc import Callable, Sequence

import numpy as np

from iotbed_detectors.contract import State
from iotbed_detectors.errors import BadInput
from iotbed_detectors.names import key
from iotbed_detectors.records import Array, Records, Text

MOST_CATEGORIES = 64
_ROWS_FOR_CORRELATION = 20_000
_SIGN = np.uint32(2**31)


def learn(records: Records, *, standardise: bool, correlation: float = 1, least_deviation: float = 0) -> State:
    """Leave out each feature that correlates above `correlation` with one that is kept.

    Constant features go too, unless they are granted a least deviation.

    To standardise is to take a signed logarithm, since traffic's figures span many powers of ten,
    and then to give each number a mean of 0 and a deviation of 1.
    """
    numbers = tuple(sorted(records.names, key=key))  # so that the order of a file's columns changes nothing
    stand_ins = np.array([_stand_ins(records.column(name)) for name in numbers], np.float32).reshape(-1, 3).T
    categories = [(name, value) for name in sorted(records.text, key=key) for value in _common(records.text[name])]
    matrix = encoder({"numbers": numbers, "stand_ins": stand_ins, "categories": categories})(records)
    kept = (matrix.min(axis=0) < matrix.max(axis=0)) | bool(least_deviation)
    if correlation < 1 and kept.any():
        kept[kept] = _uncorrelated(matrix[:: -(-len(matrix) // _ROWS_FOR_CORRELATION), kept], correlation)
    kept[:1] |= not kept.any()
    of_numbers, of_categories = np.flatnonzero(kept[: len(numbers)]), np.flatnonzero(kept[len(numbers) :])
    state = {
        "numbers": tuple(numbers[column] for column in of_numbers),
        "stand_ins": stand_ins[:, of_numbers],
        "categories": tuple(categories[column] for column in of_categories),
    }
    if standardise:
        logs = signed_log(matrix[:, of_numbers])
        deviation = np.array([column.std(dtype=np.float64) for column in logs.T]).clip(least_deviation)
        state["mean"] = logs.mean(axis=0, dtype=np.float64).astype(np.float32)
        state["scale"] = (1 / np.where(deviation > 1e-6, deviation, 1)).astype(np.float32)
    return state


def row_bytes(records: Records, cell_bytes: int = 4, more_columns: int = 0) -> int:
    """The widest of a record as it comes, with all its categories spread out, and as a learner holds it."""
    spread = len(records.names) + sum(len(_common(column)) for column in records.text.values())
    kept = len(needs(learn(records, standardise=False)))
    return max(records.row_bytes, 4 * (spread + more_columns), cell_bytes * (kept + more_columns))


def needs(state: State) -> list[str]:
    return [*state["numbers"], *(name for name, _ in state["categories"])]


def encoder(state: State) -> Callable[[Records], Array]:
    """Numbers first, then a column of 0 and 1 for each category."""
    names = tuple(state["numbers"])
    count, places = len(names), dict[str, dict[str, int]]()
    for place, (name, value) in enumerate(state["categories"], count):
        places.setdefault(name, {})[value] = place

    def encode(records: Records) -> Array:
        numbers = records.numbers_of(names)
        if not np.isfinite(numbers).all():
            least, median, most = state["stand_ins"]
            numbers = np.nan_to_num(numbers, nan=median, posinf=most, neginf=least)
        if "mean" in state:
            numbers = signed_log(numbers)
            numbers -= state["mean"]
            numbers *= state["scale"]
        if not places:
            return numbers
        matrix = np.zeros((len(numbers), count + len(state["categories"])), np.float32)
        matrix[:, :count] = numbers
        for name, place_of in places.items():
            column = records.text[name]
            hot = np.array([place_of.get(value, -1) for value in column.values])[column.codes]
            known = np.flatnonzero(hot >= 0)
            matrix[known, hot[known]] = 1
        return matrix

    return encode


def signed_log(numbers: Array) -> Array:
    """Of float32."""
    logs: Array = np.abs(numbers)
    bits = np.log1p(logs, out=logs).view(np.uint32)
    bits |= numbers.view(np.uint32) & _SIGN  # copysign takes four times as long
    return logs


def rounded_down(cuts: Array) -> Array:
    """As float32, such that every float32 goes the same way as at the float64 threshold."""
    nearest = cuts.astype(np.float32)
    return np.where(nearest > cuts, np.nextafter(nearest, np.float32("-inf")), nearest)


def match(wanted: Sequence[str], present: Sequence[str]) -> list[str]:
    """The data's own spelling of each name that a user gave."""
    spelling = {key(name): name for name in present}
    if missing := [name for name in wanted if key(name) not in spelling]:
        raise BadInput(f"the data has no feature {missing[0]!r} of that type; `iotbed data inspect` lists its features")
    return [spelling[key(name)] for name in wanted]


def _stand_ins(column: Array) -> tuple[float, float, float]:
    """For minus infinity, a missing number and infinity."""
    finite = np.sort(column[np.isfinite(column)])
    return (finite[0], finite[len(finite) // 2], finite[-1]) if len(finite) else (0, 0, 0)


def _common(column: Text) -> list[str]:
    commonest = np.argsort(-np.bincount(column.codes), kind="stable")[:MOST_CATEGORIES]
    return [column.values[code] for code in sorted(commonest)]


def _uncorrelated(matrix: Array, limit: float) -> Array:
    with np.errstate(all="ignore"):  # a column that is constant in this sample correlates with none
        scaled = matrix / np.abs(matrix).max(axis=0)  # or squares would overflow
        alike = np.abs(np.atleast_2d(np.corrcoef(scaled, rowvar=False, dtype=np.float32))) > limit
    kept = np.zeros(len(alike), bool)
    for column, others in enumerate(alike):
        kept[column] = not (others & kept).any()
    return kept
