"""What the engine needs from a source of bytes that sets its own pace."""

from abc import abstractmethod
from collections import deque

from qmon.model.counts import PacketCounts
from qmon.model.samples import Bytes
from qmon.sources.interface.source import LiveSource


class Stream(LiveSource):
    """A byte stream whose sender sets the pace. Only one thread calls `receive`."""

    can_be_held = True  # whether the sender waits when nothing is read
    lost_upstream: int | None = None  # packets or messages that never arrived, according to sequence numbers
    packets: PacketCounts | None = None
    max_hole_bytes = 8 << 20  # the longest gap that is filled with silence; set by the engine
    record_bytes = 1  # the engine sets it, so that a gap too long to fill can be shortened by whole records

    def __init__(self) -> None:
        super().__init__()
        # The (start, end) stream offsets of gaps that were filled with silence, in increasing order. An empty range
        # marks a gap that was not filled. A hole is added before `receive` returns its first byte.
        self.holes: deque[tuple[int, int]] = deque()

    @abstractmethod
    def receive(self, into: Bytes) -> int:
        """Store what has arrived and return its length. Return 0 after a 50 ms timeout; raise EOFError at the end."""

    def finish(self) -> None:
        """Count packets still held for reordering as discarded. Called after the last `receive`, by the same thread."""
