"""Choose questions one by one. A cell is the records that gave the same answers to all those chosen so far."""

import numpy as np

from iotbed_detectors.records import Array

_RUN = 255  # answers are added up in bytes
_MOST_COUNTS = 2**20  # cells times questions, which bounds memory; from there on, cells stay whole


def choose(answers: Array, places: Array, attack: Array, count: int) -> list[int]:
    """Each time, the question that leaves the cells purest.

    `answers` has a row of packed bits for each record, and `places` says which bit belongs to each question.
    """
    cells, chosen = _Cells(answers, attack), list[int]()
    for _ in range(min(count, len(places))):
        if chosen:
            cells.split(places[chosen[-1]])
        impurities = cells.impurities()[places]
        impurities[chosen] = np.inf
        chosen.append(int(impurities.argmin()))
    return chosen


class _Cells:
    """Counts who would say yes to each question, by cell and class.

    A split counts only the smaller part of each cell that it cuts, and subtracts to get the larger.
    """

    def __init__(self, answers: Array, attack: Array) -> None:
        self._answers, self._attack = answers, attack.astype(np.uint16)
        self._cell, self._count = np.zeros(len(attack), np.intp), 1
        questions = 8 * answers.shape[1]
        room = min(len(attack), 1 + _MOST_COUNTS // (1 + questions))
        self._yes, self._sizes = np.empty((room, 2, questions), np.float32), np.empty((room, 2, 1), np.float32)
        self._impurities = np.empty((room, questions), np.float32)
        self._tally(np.arange(len(attack)), self._attack, slice(0, 1))
        self._rate(np.arange(1))

    def impurities(self) -> Array:
        """In all, if each question were asked next."""
        total: Array = self._impurities[: self._count].sum(axis=0)
        return total

    def split(self, question: int) -> None:
        yes, sizes = self._yes[: self._count, :, question].sum(axis=1), self._sizes[: self._count].sum(axis=(1, 2))
        cut = np.flatnonzero((yes > 0) & (yes < sizes))[: len(self._yes) - self._count]
        leaving = np.full(self._count, 2, np.uint8)  # by cell, the answer of those who leave it
        leaving[cut] = 2 * yes[cut] < sizes[cut]
        said = self._answers[:, question // 8] >> (7 - question % 8) & 1
        rows = np.flatnonzero(said == leaving.take(self._cell))
        part, new = np.searchsorted(cut, self._cell[rows]), slice(self._count, self._count + len(cut))
        self._cell[rows], self._count = new.start + part, new.stop
        self._tally(rows, 2 * part.astype(np.uint16) + self._attack[rows], new)
        self._yes[cut] -= self._yes[new]
        self._sizes[cut] -= self._sizes[new]
        self._rate(np.concatenate([cut, np.arange(new.start, new.stop)]))

    def _tally(self, rows: Array, groups: Array, cells: slice) -> None:
        """A group is one class in one of these cells."""
        yes = self._yes[cells].reshape(2 * (cells.stop - cells.start), self._yes.shape[2])
        sizes = np.bincount(groups, minlength=len(yes))
        self._yes[cells], self._sizes[cells] = 0, sizes.reshape(-1, 2, 1)
        rows, first = rows[np.argsort(groups, kind="stable")], 0
        for group, last in enumerate(sizes.cumsum().tolist()):
            for start in range(first, last, _RUN):
                run = np.unpackbits(self._answers.take(rows[start : min(start + _RUN, last)], axis=0), axis=1)
                yes[group] += np.add.reduce(run, dtype=np.uint8)
            first = last

    def _rate(self, cells: Array) -> None:
        """Gini, with one imagined record of each class: splitting a pure or tiny cell then costs a little."""
        yes = self._yes[cells] + 1
        self._impurities[cells] = _gini(yes) + _gini(self._sizes[cells] + 2 - yes)


def _gini(counts: Array) -> Array:
    benign, attacks = counts[:, 0], counts[:, 1]
    impurity: Array = benign * attacks / (benign + attacks)
    return impurity
