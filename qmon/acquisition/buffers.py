"""The ring of buffers. It reads no clock: callers report events in chronological order."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qmon.model.counts import Ledger
from qmon.model.samples import Bytes
from qmon.model.stamps import Stamps
from qmon.model.trace import CARD_STOPPED, NONE, Outcome, Times


@dataclass(slots=True, eq=False)
class Block:
    """Consecutive records that go through the device as one chain of commands.

    An instrument puts it into the ring, its producer lends it the memory that holds the records, and the scheduler
    uploads from that memory and gives the block back once the result is collected.
    """

    record: int  # the first
    count: int
    begin_ns: int
    complete_ns: int  # of its last record
    deadline_ns: int = NONE  # from then until its first buffer is needed again
    position: int = NONE  # in a live source's arena
    data: Bytes | None = None
    holed: tuple[int, ...] = ()  # the records in which data lost upstream was replaced by silence
    after_gap: bool = False  # in a played file, whose records are numbered on across it
    buffer: int = NONE  # the first
    width: int = 1  # in buffers: one, or one for each record under an automatic batch
    chained: bool = False
    spoiled_ns: int = NONE
    stamps: tuple[Stamps, ...] = ()  # for `stamps_by_record`; they may cover other records too
    padded_bytes: int = 0  # of silence at the end of its last record, because the stream ended or was stopped there
    # Where its records are not evenly spaced: for each part, their number and when each, or all, were complete.
    arrived: list[tuple[int, Times | int]] | None = None

    def times_ns(self) -> Times:
        """When each record was complete. Where the source does not say, they are spread evenly over the block."""
        if self.arrived:
            times_ns = np.empty(sum(count for count, _ in self.arrived), np.int64)
            first = 0
            for count, complete_ns in self.arrived:
                times_ns[first : first + count] = complete_ns
                first += count
            return times_ns[: self.count]
        ends = np.arange(1, self.count + 1, dtype=np.int64)
        return self.complete_ns - ((self.complete_ns - self.begin_ns) * (1 - ends / self.count)).astype(np.int64)


class Ring:
    """Which buffers hold which blocks. Instruments fill it, and the scheduler or a prediction empties it.

    With a fixed batch a block takes one buffer, from `begin` to `complete`. With an automatic batch each record takes
    one, and `append` gathers the records that wait into blocks of up to `chain_records`.
    """

    def __init__(self, buffers: int, chain_records: int = 0) -> None:
        self.ledger = Ledger()
        self.losses: list[tuple[int, ...]] = []  # rows of trace.LOSS, for the caller to collect
        self.abandoned: list[Block] = []  # spoiled before they had a chain, for the caller to collect
        self.produced_at_ns = 0  # when the last record that the ledger counts was complete
        self.writing: Block | None = None
        self.waiting: deque[Block] = deque()  # complete, and not yet handed to the host
        self.resize(buffers, chain_records)

    def resize(self, buffers: int, chain_records: int = 0) -> None:
        """Start again with this many buffers. The ring must be empty."""
        self.buffers = buffers
        self.chain_records = chain_records  # 0 for a fixed batch
        self.occupied = 0
        self.room = buffers  # free buffers in a row, from the next one on
        self._held: deque[Block] = deque()  # the oldest first
        self._evicted: list[Block] = []  # spoiled or withdrawn, with their chains still in flight
        self._head = 0
        self._lapped = False

    def begin(self, block: Block) -> None:
        """The instrument starts to write into the next buffer, which must be free."""
        block.buffer = self._head
        self.writing = block
        self._held.append(block)
        self._head = (self._head + 1) % self.buffers
        self.occupied += 1
        self.room -= 1

    def complete(self, block: Block) -> None:
        self.writing = None
        self.waiting.append(block)
        self.produced_at_ns = block.complete_ns
        self.ledger.produced += block.count
        self.ledger.in_flight += block.count

    def append(self, record: int, count: int, begin_ns: int, joins: bool = True) -> Block:
        """Put complete records into free buffers, one each, and return the block that now ends with them.

        The block may take fewer than `count` records. The last waiting block is extended if the record numbers are
        consecutive and `joins` says that the memory is contiguous. The caller sets its times with `finish_append`.
        """
        block = self.waiting[-1] if joins and self._head and self.waiting else None
        if block is None or block.record + block.count != record or block.count == self.chain_records:
            block = Block(record, 0, begin_ns, begin_ns, buffer=self._head, width=0)
            self._held.append(block)
            self.waiting.append(block)
        count = min(count, self.room, self.chain_records - block.count, self.buffers - self._head)
        block.count = block.width = block.count + count
        self._head = (self._head + count) % self.buffers
        self.occupied += count
        self.room -= count
        self.ledger.produced += count
        self.ledger.in_flight += count
        return block

    def finish_append(self, block: Block, complete_ns: int, deadline_ns: int) -> None:
        block.complete_ns = self.produced_at_ns = complete_ns
        block.deadline_ns = deadline_ns

    def withdraw(self, block: Block) -> None:
        """Removes the block being written, when none of its records is complete."""
        block.count = 0
        self.writing = None
        self._head = block.buffer
        if block.chained:
            self._evicted.append(block)
        self._vacate(block)

    def overwrite_oldest(self, now_ns: int) -> None:
        """Makes room in a full ring, as under the `overwrite` policy."""
        victim = self._held[0]
        if self.waiting and self.waiting[0] is victim:
            self.waiting.popleft()
        self.spoil(victim, now_ns)
        self._lapped = True

    def lose(
        self, record: int, count: int, start_ns: int, end_ns: int, outcome: Outcome, planned: bool = False
    ) -> None:
        """Count records that never stayed in a buffer."""
        self.ledger.produced += count
        self.produced_at_ns = end_ns
        if outcome == Outcome.DROPPED:
            self.ledger.dropped += count
        else:
            self.ledger.overwritten += count
        holder = CARD_STOPPED if planned else NONE if self.room else self._held[0].record
        self.losses.append((record, count, self._head, holder, outcome, start_ns, end_ns))

    def arm(self, has_data: Callable[[Block], bool]) -> Block | None:
        """The block being written, if its chain can be enqueued ahead of it now."""
        block = self.writing
        if block is None or self.waiting or self.is_chained(block) or not has_data(block):
            return None
        block.chained = True
        return block

    def next_ready(self, now_ns: int, has_data: Callable[[Block], bool] | None = None) -> Block | None:
        """The next complete block for the host to start, if its buffers have no other chain in flight."""
        if not self.waiting:
            return None
        while self._lapped and len(self.waiting) > 1:
            self.spoil(self.waiting.popleft(), now_ns)
        block = self.waiting[0]
        if not block.chained:
            if (self._evicted and self.is_chained(block)) or (has_data is not None and not has_data(block)):
                return None
            block.chained = True
        self._lapped = False
        return self.waiting.popleft()

    def take(self, block: Block) -> bool:
        """Frees the block's buffers once the host has collected its result. Returns whether the result is valid."""
        if block.spoiled_ns != NONE or not block.count:
            self._evicted.remove(block)
            return False
        self._vacate(block)
        self.ledger.in_flight -= block.count
        self.ledger.processed += block.count
        return True

    def is_chained(self, block: Block) -> bool:
        """Whether a chain in flight uses any of its buffers."""
        first = block.buffer
        end = block.buffer + block.width
        return block.chained or any(one.buffer < end and first < one.buffer + one.width for one in self._evicted)

    def spoil(self, block: Block, now_ns: int) -> None:
        block.spoiled_ns = now_ns
        self._vacate(block)
        self.ledger.in_flight -= block.count
        self.ledger.overwritten += block.count
        self.losses.append((block.record, block.count, block.buffer, block.record, Outcome.OVERWRITTEN, now_ns, now_ns))
        (self._evicted if block.chained else self.abandoned).append(block)

    def _vacate(self, block: Block) -> None:
        held = self._held
        held.remove(block)
        self.occupied -= block.width
        self.room = (held[0].buffer - self._head) % self.buffers if held else self.buffers
