"""What the engine needs from a source of bytes that sets its own pace."""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable

from qmon.model.counts import PacketCounts
from qmon.model.samples import Bytes
from qmon.model.stamps import Stamps, Values
from qmon.sources.interface.byte_order import swap
from qmon.sources.interface.source import LiveSource

SILENCE_S = 0.05  # the longest that `receive` waits
LASTING_BYTES = 32 << 20
_SLICE_S = 0.002


class Stream(LiveSource):
    """A byte stream whose sender sets the pace. Only one thread calls `receive`."""

    can_be_held = True  # whether the sender waits when nothing is read
    lost_upstream: int | None = None  # packets or messages that never arrived, according to sequence numbers
    packets: PacketCounts | None = None
    stale_bytes = 0  # what waited before reading began, if that was enough to have blocked the sender
    max_hole_bytes = 8 << 20  # the longest gap that is filled with silence; set by the engine
    record_bytes = 1  # the engine sets it, so that a gap too long to fill can be shortened by whole records
    memory_lasts = False  # set by the engine: whether what `receive` stores stays in place for `LASTING_BYTES` more
    is_wanted = False  # set by the engine, from any thread, so that `receive` does not wait long

    def __init__(self) -> None:
        super().__init__()
        # The (start, end) stream offsets of gaps that were filled with silence, in increasing order. An empty range
        # marks a gap that was not filled. A hole is added before `receive` returns its first byte.
        self.holes: deque[tuple[int, int]] = deque()
        self.stamps: deque[Stamps] = deque()  # in increasing order, and added like holes

    @abstractmethod
    def receive(self, into: Bytes) -> int:
        """Store what has arrived and return its length. Return 0 after a 50 ms timeout; raise EOFError at the end."""

    @abstractmethod
    def mark(self) -> None:
        """Notes what has reached this computer by now, including what waits in the system's or a library's buffers."""

    @abstractmethod
    def position_after_mark(self) -> int | None:
        """A stream offset from which on everything came after the mark. None until `receive` has got far enough."""

    @property
    def latency_ns(self) -> int:
        """How long after it began a record may still be on its way to those buffers."""
        return 0

    def swap_bytes(self, samples: Bytes) -> None:
        """Converts between the order in which `receive` stores them and qmon's own, in place."""
        if self.info.is_big_endian:
            swap(samples, self.info.format.component.itemsize)

    def pad(self, tail: Bytes) -> None:
        """Fills it with silence, as `receive` would store that."""
        self.info.format.pad(tail)
        self.swap_bytes(tail)

    def leave_memory(self) -> None:
        """The memory into which `receive` has stored is about to be freed."""

    def finish(self) -> None:
        """Count packets still held for reordering as discarded. Called after the last `receive`, by the same thread."""

    def stamp(self, position: int, unit_bytes: int, numbers: Values, times_ns: Values | None = None) -> None:
        """Keeps the instrument's numbers for consecutive units of the stream, if a record begins among them."""
        if -position % self.record_bytes < unit_bytes * len(numbers):
            self.stamps.append(Stamps(position, unit_bytes, numbers, times_ns))

    def wait_until(self, is_ready: Callable[[float], bool]) -> bool:
        """Waits for data in short slices. `is_ready` waits for at most the seconds that it is given."""
        for _ in range(round(SILENCE_S / _SLICE_S)):
            if is_ready(_SLICE_S):
                return True
            if self.is_wanted:
                break
        return False
