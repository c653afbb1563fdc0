"""The results that a script gets, and the errors that carry some."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from qmon.model.arrays import ArrayInfo, shape_text
from qmon.model.errors import BadInput, Failure, suggest
from qmon.model.units import counted, format_bytes

_SURE_BYTES = 256 << 20


@dataclass(frozen=True, eq=False, repr=False)
class Results(Mapping[str, NDArray[Any]]):
    """The results of some records: for each result's name, an array with the records first."""

    record: NDArray[np.int64]  # the number of each
    time_s: NDArray[np.float64]  # when each was complete, since the start of the run
    span: range  # the numbers that these results account for; those that `record` lacks are missing
    incomplete: tuple[int, ...] = ()  # records with a gap in or just before their input
    skipped: int = 0  # how many of the missing were processed, but came faster than this script took them
    _arrays: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    _infos: tuple[ArrayInfo, ...] = ()

    @property
    def missing(self) -> int:
        """How many records are absent, whether the run lost them or this script missed them."""
        return len(self.span) - len(self.record)

    @property
    def gaps(self) -> list[range]:
        """The numbers of the missing records."""
        edges = np.concatenate([[self.span.start - 1], self.record, [self.span.stop]])
        return [range(edges[at] + 1, edges[at + 1]) for at in np.flatnonzero(np.diff(edges) > 1)]

    @property
    def axes(self) -> dict[str, dict[str, NDArray[np.float64]]]:
        """For each result, the values along each axis after the first, by the axis's name."""
        return {info.name: {axis.name: axis.values() for axis in info.axes} for info in self._infos}

    @property
    def units(self) -> dict[str, str]:
        """Of each result, and of each axis."""
        axes = {axis.name: axis.unit for info in self._infos for axis in info.axes}
        return axes | {info.name: info.unit for info in self._infos}

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._arrays:
            raise KeyError(f"There is no result {name!r}. {suggest(str(name), self._arrays)}")
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        arrays = "".join(f", {name} {shape_text(array.shape)}" for name, array in self._arrays.items())
        records = counted(len(self.record), "record")
        return f"<Results of {records} from {self.span.start:,}, {self.missing:,} missing{arrays}>"


def no_results(span: range, skipped: int = 0) -> Results:
    return Results(np.empty(0, np.int64), np.empty(0), span, skipped=skipped)


def _check_memory(records: int, record_bytes: int) -> None:
    nbytes = records * record_bytes
    if nbytes > _SURE_BYTES and nbytes > psutil.virtual_memory().available:
        raise BadInput(
            f"The results of {counted(records, 'record')} take {format_bytes(nbytes)}, more than the free memory. "
            "Ask for fewer, loop over run.results(), or use run.save."
        )


class Collection:
    """Copies consecutive results of one form into arrays of its own, as they come."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._count = 0
        self._span: range | None = None
        self._incomplete: list[int] = []
        self._skipped = 0
        self._infos: tuple[ArrayInfo, ...] = ()
        self._columns: list[NDArray[Any]] = []

    def takes(self, part: Results) -> bool:
        return not (self._infos and part._infos) or part._infos == self._infos

    def add(self, part: Results) -> None:
        self._span = part.span if self._span is None else range(self._span.start, part.span.stop)
        self._incomplete += part.incomplete
        self._skipped += part.skipped
        if not len(part.record):
            return
        columns = [part.record, part.time_s, *part.values()]
        if not self._columns:
            self._infos = part._infos
            _check_memory(self._capacity, sum(one[0].nbytes for one in columns))
            self._columns = [np.empty((self._capacity, *one.shape[1:]), one.dtype) for one in columns]
        end = self._count + len(part.record)
        for whole, column in zip(self._columns, columns, strict=True):
            whole[self._count : end] = column
        self._count = end

    def results(self) -> Results:
        span = range(0) if self._span is None else self._span
        if not self._columns:
            return no_results(span, self._skipped)
        record, time_s, *arrays = (whole[: self._count] for whole in self._columns)
        named = {info.name: array for info, array in zip(self._infos, arrays, strict=True)}
        return Results(record, time_s, span, tuple(self._incomplete), self._skipped, named, self._infos)


def joined(parts: Sequence[Results]) -> Results:
    collection = Collection(sum(len(part.record) for part in parts))
    for part in parts:
        collection.add(part)
    return collection.results()


class Incomplete(Failure):
    """`acquire` could not give all that was asked for. `results` holds what there is."""

    def __init__(self, message: str, results: Results | None = None) -> None:
        super().__init__(message)
        self.results = no_results(range(0)) if results is None else results


class DataLost(Incomplete):
    """Some of the records are missing, or lack part of their input."""


class SourceEnded(Incomplete):
    """The source or the run ended first."""


class Timeout(Incomplete):
    """The time ran out first."""
