"""When a save ends by itself: after a number of records, or a length of time."""

import numpy as np

from qmon.acquisition.buffers import Block
from qmon.model.results.spans import Span
from qmon.results.saving.piece import Piece, reach, time_ns, times_ns

_LATE_NS = 1_000_000_000  # how long past its end a save waits for records that were complete in time


class Limit:
    """A duration counts from the beginning of the first record, or from the request if no record comes."""

    def __init__(self, records: int | None, duration_s: float | None) -> None:
        self.wanted = records
        self._counted = 0
        self._duration_ns = reach(Span(duration_s, "s")) if duration_s else None
        self._asked_ns: int | None = None
        self._end_ns: float | None = None
        self._is_late = False

    @property
    def records_left(self) -> int | None:
        return None if self.wanted is None else self.wanted - self._counted

    @property
    def is_full(self) -> bool:
        return self._counted == self.wanted

    @property
    def is_reached(self) -> bool:
        return self._is_late or self._counted == self.wanted

    def extend(self, records: int) -> None:
        if self.wanted is not None:
            self.wanted += records

    def count(self, records: int) -> None:
        self._counted += records

    def within(self, block: Block, counts_all: bool) -> int:
        """How many of the block's records the save is to consider. With `counts_all`, each of them will count."""
        count = block.count
        if self._duration_ns is not None:
            if self._end_ns is None:
                self._end_ns = block.begin_ns + self._duration_ns
            if time_ns(block, block.record + count - 1) > self._end_ns:
                self._is_late = True
                count = int(np.searchsorted(times_ns(block, block.record, block.record + count), self._end_ns, "right"))
        return min(count, self.wanted - self._counted) if counts_all and self.wanted else count

    def cut(self, piece: Piece) -> Piece | None:
        """A piece of events, up to the last record that there is room for. Their histories come on top of the limit."""
        left = self.records_left
        if left is None:
            return piece
        if not left:
            return None
        counted = piece.from_triggers()[:left]
        part = piece
        if len(counted) == left:
            count = int(counted[-1]) + 1
            part = piece.between(piece.record, piece.record + count)
            if piece.chosen is not None:
                part.chosen = piece.chosen[:count]
                part.triggers = np.asarray(piece.triggers)[:count]
        if part.parts:
            self.extend(part.kept - len(counted))
        return part

    def seconds_left(self, now_ns: int) -> float | None:
        if self._duration_ns is None:
            return None
        if self._asked_ns is None:
            self._asked_ns = now_ns
        end_ns = self._asked_ns + self._duration_ns if self._end_ns is None else self._end_ns
        return (end_ns - now_ns) / 1e9

    def has_run_out(self, now_ns: int, in_flight: int) -> bool:
        """Whether the time is up although no record has said so, as when the source is silent."""
        left_s = self.seconds_left(now_ns)
        return left_s is not None and left_s * 1e9 < -_LATE_NS and in_flight <= 1
