"""What the engine needs from a ring in shared memory that another program fills."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qmon.model.errors import Failure
from qmon.model.samples import Bytes
from qmon.sources.interface.source import LiveSource


@dataclass(frozen=True, slots=True)
class Span:
    """Records that are consecutive in both the stream and memory, and any drops or gap just before them."""

    position: int  # the number of records published before them; the first is in slot `position % slots`
    claimed_ns: NDArray[np.int64]  # `time.perf_counter_ns` for each record; empty if the span holds only drops
    published_ns: NDArray[np.int64]
    dropped: int = 0  # by the writer, because the ring was full
    after_gap: bool = False  # the stream was interrupted for another reason, such as a restart of the writer
    gap_is_excused: bool = False  # the gap is only drops from before qmon attached, which do not count as loss

    @property
    def count(self) -> int:
        return len(self.published_ns)


class RingReplaced(Failure):
    """The writer restarted with a different ring. The records read from the old ring are valid."""


class SharedRing(LiveSource):
    """Lends the writer's slots to the engine. One thread takes and releases them, both in ring order."""

    records: Bytes  # all slots, one after another; it starts on a page, and is padded to whole pages
    slots: int

    @abstractmethod
    def start(self) -> int:
        """Skips stale records and starts counting drops. Returns the position of the first record."""

    @abstractmethod
    def take(self) -> list[Span]:
        """What has been published or dropped since the last call, without waiting.

        After the last record it raises EOFError or RingReplaced. It raises Failure at once if the ring is damaged.
        """

    @abstractmethod
    def release(self, position: int) -> None:
        """Return the slots of all records before this position to the writer."""

    @abstractmethod
    def mark_reported(self, position: int, dropped: int) -> None:
        """The run has reported the records before this position, and that many drops.

        If it is killed, the next run counts the rest.
        """
