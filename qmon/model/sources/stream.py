"""What the engine needs from a source of bytes that sets its own pace."""

from abc import abstractmethod
from collections import deque
from dataclasses import dataclass

from qmon.model.samples import Bytes
from qmon.model.sources.source import Source


@dataclass(frozen=True, slots=True)
class PacketCounts:
    received: int = 0  # each of them is in a record, or discarded
    discarded: int = 0
    socket_dropped: int | None = None  # by this host, for want of room in the socket's buffer
    unplaced: int = 0  # of the discarded, those whose samples are lost: not repeats, or packets from before the run

    @property
    def lost(self) -> int:
        """Loss that this host saw for itself. `lost_upstream` may count the same packets."""
        return (self.socket_dropped or 0) + self.unplaced


class Stream(Source):
    """Bytes that arrive when their sender likes. One thread calls `receive`, and nothing else does."""

    can_be_held = True  # whether the sender waits when nothing is read
    lost_upstream: int | None = None  # packets or messages that the sender's numbering shows never arrived
    packets: PacketCounts | None = None
    max_hole_bytes = 8 << 20  # the most silence that may be stored at once; the engine sets it
    record_bytes = 1  # the engine sets it, so that a gap too long to fill can be shortened by whole records

    def __init__(self) -> None:
        # Where silence stands for missing data, or (with no length) where data is missing: rising positions among
        # all the bytes that `receive` has stored. Each is added before the call that stores its first byte returns.
        self.holes: deque[tuple[int, int]] = deque()

    @abstractmethod
    def receive(self, into: Bytes) -> int:
        """Store what has arrived and return its length. Return 0 after 50 ms of silence; raise EOFError at the end."""

    def finish(self) -> None:
        """Count what is still held back as discarded. Called after the last `receive`, by the same thread."""
