"""The ring of buffers and its ledger. It reads no clock: callers tell it what happens, in the order of time."""

from collections import deque
from dataclasses import dataclass

from qmon.model.samples import Bytes
from qmon.model.trace import CARD_STOPPED, NONE, Outcome


@dataclass(slots=True)
class Ledger:
    """Counts of records."""

    produced: int = 0
    processed: int = 0
    dropped: int = 0
    overwritten: int = 0
    aborted: int = 0
    in_flight: int = 0

    @property
    def lost(self) -> int:
        return self.dropped + self.overwritten + self.aborted

    @property
    def balanced(self) -> bool:
        return self.produced == self.processed + self.lost + self.in_flight

    def abort(self) -> None:
        self.aborted += self.in_flight
        self.in_flight = 0


@dataclass(slots=True, eq=False)
class Fill:
    """One use of one buffer: `count` records from `record` on."""

    record: int
    count: int
    begin_ns: int
    complete_ns: int
    deadline_ns: int = NONE
    buffer: int = NONE
    data: Bytes | None = None
    chained: bool = False
    spoiled_ns: int = NONE
    holed: tuple[int, ...] = ()  # its records in which silence stands for data lost upstream


class Ring:
    def __init__(self, buffers: int) -> None:
        self.ledger = Ledger()
        self.losses: list[tuple[int, ...]] = []  # rows of trace.LOSS, for the caller to collect
        self.abandoned: list[Fill] = []  # spoiled before they had a chain, for the caller to collect
        self.produced_at_ns = 0  # when the last record that the ledger counts was complete
        self.writing: Fill | None = None
        self.waiting: deque[Fill] = deque()  # complete, and not yet handed to the host
        self.resize(buffers)

    def resize(self, buffers: int) -> None:
        """Start again with this many buffers. The ring must be empty."""
        self.buffers = buffers
        self.occupied = 0
        self._fills: list[Fill | None] = [None] * buffers
        self._chained = [False] * buffers
        self._head = 0
        self._lapped = False

    @property
    def has_room(self) -> bool:
        return self._fills[self._head] is None

    def begin(self, fill: Fill, now_ns: int) -> None:
        """The instrument starts to write into the next buffer, and spoils whatever that still holds."""
        if (victim := self._fills[self._head]) is not None:
            if self.waiting and self.waiting[0] is victim:
                self.waiting.popleft()
            self.spoil(victim, now_ns)
            self._lapped = True
        fill.buffer = self._head
        self._fills[self._head] = self.writing = fill
        self._head = (self._head + 1) % self.buffers
        self.occupied += 1

    def complete(self, fill: Fill) -> None:
        self.writing, self.produced_at_ns = None, fill.complete_ns
        self.ledger.produced += fill.count
        self.ledger.in_flight += fill.count
        self.waiting.append(fill)

    def withdraw(self, fill: Fill) -> None:
        """Take back the fill being written, none of whose records was complete."""
        fill.count = 0
        self.writing = None
        self._head = fill.buffer
        self._vacate(fill)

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
        holder = CARD_STOPPED if planned else fill.record if (fill := self._fills[self._head]) else NONE
        self.losses.append((record, count, self._head, holder, outcome, start_ns, end_ns))

    def arm(self) -> Fill | None:
        """The fill being written, if its chain can be enqueued ahead of it now."""
        fill = self.writing
        if fill is None or self.waiting or self._chained[fill.buffer]:
            return None
        fill.chained = self._chained[fill.buffer] = True
        return fill

    def next_ready(self, now_ns: int) -> Fill | None:
        """The next complete fill for the host to start, if its buffer has no other chain in flight."""
        if not self.waiting:
            return None
        while self._lapped and len(self.waiting) > 1:
            self.spoil(self.waiting.popleft(), now_ns)
        fill = self.waiting[0]
        if self._chained[fill.buffer] and not fill.chained:
            return None
        self._lapped = False
        fill.chained = self._chained[fill.buffer] = True
        return self.waiting.popleft()

    def take(self, fill: Fill) -> bool:
        """The host has taken the result of this fill's chain. Returns whether that result is good."""
        self._chained[fill.buffer] = False
        if fill.spoiled_ns != NONE or not fill.count:
            return False
        self._vacate(fill)
        self.ledger.in_flight -= fill.count
        self.ledger.processed += fill.count
        return True

    def is_chained(self, buffer: int) -> bool:
        return self._chained[buffer]

    def _vacate(self, fill: Fill) -> None:
        self._fills[fill.buffer] = None
        self.occupied -= 1

    def spoil(self, fill: Fill, now_ns: int) -> None:
        fill.spoiled_ns = now_ns
        self._vacate(fill)
        self.ledger.in_flight -= fill.count
        self.ledger.overwritten += fill.count
        self.losses.append((fill.record, fill.count, fill.buffer, fill.record, Outcome.OVERWRITTEN, now_ns, now_ns))
        if not fill.chained:
            self.abandoned.append(fill)
