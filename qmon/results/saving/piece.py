"""Consecutive records on their way to a file."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Protocol

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from qmon.acquisition.buffers import Block
from qmon.model.results.spans import Span
from qmon.model.samples import Bytes
from qmon.results.origin import Origin

_ROUNDING_NS = 2


class Lent(Protocol):
    """Memory that is reused after its last `release`."""

    def hold(self) -> None: ...

    def release(self) -> None: ...


class Piece(Struct, eq=False):  # copied for every block, which takes a dataclass several microseconds
    """Some or all of a block's records. Whoever keeps a piece calls `hold`, and later `release`."""

    block: Block
    record: int  # the first
    count: int
    origin: Origin
    parts: Sequence[Bytes | None] = ()  # rows of each download and then of the input; empty if they were skipped
    memory: Lent | None = None
    copies: Sequence[Future[None]] = ()  # that are still filling its parts
    nonfinite: Sequence[int] = ()  # among the block's records
    chosen: NDArray[np.bool_] | None = None  # which of its records are kept, unless all are
    triggers: NDArray[np.int64] | int | None = None  # of each record's event
    out_of_range: Sequence[tuple[int, int]] = ()  # among the block's records, each with a channel

    @property
    def end(self) -> int:
        return self.record + self.count

    @property
    def kept(self) -> int:
        return self.count if self.chosen is None else int(np.count_nonzero(self.chosen))

    def from_triggers(self) -> NDArray[np.intp]:
        """The rows that are kept, without the history before each event's trigger."""
        assert self.triggers is not None
        rows = np.arange(self.record, self.end) >= self.triggers
        return np.flatnonzero(rows if self.chosen is None else rows & self.chosen)

    def hold(self) -> None:
        if self.memory is not None:
            self.memory.hold()

    def release(self) -> None:
        if self.memory is not None:
            self.memory.release()

    def between(self, start: int, end: int) -> "Piece":
        """A view of the records from `start` up to `end`, which must be its own."""
        if end - start == self.count:
            return replace(self)
        rows = slice(start - self.record, end - self.record)
        parts = [None if part is None else part[rows] for part in self.parts]
        return replace(self, record=start, count=end - start, parts=parts)


def time_ns(block: Block, record: int) -> float:
    """When a record was complete. For the record before the block, that is when the block began."""
    if record == block.record + block.count - 1:
        return block.complete_ns
    return block.begin_ns if record < block.record else int(block.times_ns()[record - block.record])


def times_ns(block: Block, start: int, end: int) -> NDArray[np.float64]:
    return block.times_ns()[start - block.record : end - block.record].astype(np.float64)


def position(span: Span, block: Block, record: int) -> float:
    """Where a record is, on the scale on which `reach` measures this span."""
    return time_ns(block, record) if span.unit == "s" else record


def positions(span: Span, block: Block, start: int, end: int) -> NDArray[np.float64]:
    return times_ns(block, start, end) if span.unit == "s" else np.arange(start, end, dtype=np.float64)


def reach(span: Span) -> float:
    return (span.amount + span.slack_s) * 1e9 + _ROUNDING_NS if span.unit == "s" else span.amount
