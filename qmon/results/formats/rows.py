"""What a results file is given to write: rows of results, and notes about the records among and between them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qmon.results.formats.disk import Buffers, split
from qmon.results.origin import Origin

Integers = NDArray[np.int64]


class Mark(IntEnum):
    """What a note says about a range of records. In lower case, the names are those in the files."""

    UNWRITTEN = 0
    LEFT_OUT = 1
    HOLED = 2
    NONFINITE = 3
    PADDED = 4  # its count is of bytes
    RESTARTED = 5
    OUT_OF_RANGE = 6  # its count is a channel


ABSENT = (Mark.UNWRITTEN, Mark.LEFT_OUT)  # these explain gaps


@dataclass(frozen=True, slots=True)
class ResultsChange:
    record: int
    reason: str
    origin: Origin  # from this record on


def marks_of(kind: Mark, records: ArrayLike, counts: ArrayLike = 1) -> Integers:
    firsts = np.atleast_1d(np.asarray(records, np.int64))
    marks = np.empty((len(firsts), 3), np.int64)
    marks[:, 0] = kind
    marks[:, 1] = firsts
    marks[:, 2] = counts
    return marks


def merged(ranges: Integers) -> Integers:
    """Joins the adjacent ones among sorted rows of a first record and a count."""
    if len(ranges) < 2:
        return ranges
    starts = np.flatnonzero(np.r_[True, ranges[1:, 0] != ranges[:-1].sum(axis=1)])
    return np.column_stack([ranges[starts, 0], np.add.reduceat(ranges[:, 1], starts)])


def ranges_of(records: Integers) -> Integers:
    """Sorted record numbers as rows of a first record and a count."""
    return merged(np.column_stack([records, np.ones_like(records)]))


def gaps_before(records: Integers, due: int) -> Integers:
    """The ranges that are missing from `due` up to the last of the records."""
    if records[-1] - due + 1 == len(records):
        return np.empty((0, 2), np.int64)
    expected = np.r_[due, records[:-1] + 1]
    gaps: Integers = np.column_stack([expected, records - expected])[records > expected]
    return gaps


@dataclass(frozen=True, slots=True)
class Notes:
    marks: Integers = field(default_factory=lambda: np.empty((0, 3), np.int64))  # a kind, a record and a count
    changes: tuple[ResultsChange, ...] = ()

    def __bool__(self) -> bool:
        return bool(len(self.marks) or self.changes)

    def plus(self, marks: Iterable[Integers] = (), changes: Iterable[ResultsChange] = ()) -> "Notes":
        return Notes(np.concatenate([self.marks, *marks]), (*self.changes, *changes))

    def ranges(self, kind: Mark) -> Integers:
        ranges = self.marks[self.marks[:, 0] == kind, 1:]
        ranges = ranges[np.argsort(ranges[:, 0], kind="stable")]
        return merged(ranges) if kind in ABSENT else ranges

    def absent(self) -> "Notes":
        """Only the notes that explain gaps, with adjacent ones joined."""
        return Notes().plus(marks_of(kind, *self.ranges(kind).T) for kind in ABSENT)

    def compacted(self) -> "Notes":
        others = self.marks[~np.isin(self.marks[:, 0], ABSENT)]
        return self.absent().plus([others], self.changes)

    def first_absent(self, record: int) -> int:
        """The earliest record that a note on a gap names, if that is before `record`."""
        return int(self.absent().marks[:, 1].min(initial=record))

    def cut(self, record: int) -> tuple["Notes", "Notes"]:
        """The notes that begin before this record, and the rest."""
        if not self:
            return self, self
        is_earlier = self.marks[:, 1] < record
        earlier = Notes(self.marks[is_earlier], tuple(one for one in self.changes if one.record < record))
        later = Notes(self.marks[~is_earlier], tuple(one for one in self.changes if one.record >= record))
        return earlier, later


@dataclass(frozen=True, slots=True)
class Rows:
    """At least one row, in the order of the records. The notes go up to the last."""

    records: Integers
    times_s: NDArray[np.float64]
    columns: list[Buffers]  # for each array of the file, its rows
    notes: Notes = field(default_factory=Notes)
    triggers: Integers | None = None  # for each row, the first record of its event for which the condition held
    stamps: NDArray[np.void] | None = None  # the instrument's own numbers and times

    def __len__(self) -> int:
        return len(self.records)

    @property
    def end(self) -> int:
        return int(self.records[-1]) + 1

    def cut(self, count: int) -> tuple["Rows", "Rows"]:
        """The first `count` rows and the rest. Neither may be empty. No result is copied."""
        halves = [split(one, sum(buffer.nbytes for buffer in one) // len(self) * count) for one in self.columns]
        notes = self.notes.cut(int(self.records[count - 1]) + 1)
        first = self._part(slice(count), [half[0] for half in halves], notes[0])
        return first, self._part(slice(count, None), [half[1] for half in halves], notes[1])

    def _part(self, rows: slice, columns: list[Buffers], notes: Notes) -> "Rows":
        def of(values: NDArray[Any] | None) -> NDArray[Any] | None:
            return None if values is None else values[rows]

        return Rows(self.records[rows], self.times_s[rows], columns, notes, of(self.triggers), of(self.stamps))


def joined(buffers: Buffers, dtype: str, shape: tuple[int, ...]) -> NDArray[Any]:
    """A copy of a column's rows, as values."""
    return np.concatenate([buffer.reshape(-1) for buffer in buffers]).view(dtype).reshape(-1, *shape)
