"""What the engine needs from a ring in shared memory that another program fills."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qmon.model.samples import Bytes
from qmon.model.source import Source


@dataclass(frozen=True, slots=True)
class Span:
    """Records that follow one another in the stream and in memory, and what is missing just before them."""

    position: int  # how many records the ring held before them; the first is in slot `position % slots`
    claimed_ns: NDArray[np.int64]  # for each record, by `time.perf_counter_ns`; empty for drops with nothing after them
    published_ns: NDArray[np.int64]
    dropped: int = 0  # by the writer, because the ring was full
    after_gap: bool = False  # the stream broke off for some other reason, such as a restart of the writer

    @property
    def count(self) -> int:
        return len(self.published_ns)


class SharedRing(Source):
    """The writer's slots are lent to the engine in order, and it gives them back in order. One thread does both."""

    records: Bytes  # all slots, one after another; it starts on a page, and is padded to whole pages
    slots: int
    record_bytes: int

    @abstractmethod
    def start(self) -> int:
        """Drops count from now on. Returns the position of the first record."""

    @abstractmethod
    def take(self) -> list[Span]:
        """What has been published or dropped since the last call, without waiting.

        After the last record it raises EOFError, or Failure if the writer came back with another format.
        It raises Failure at once if the ring is damaged.
        """

    @abstractmethod
    def release(self, position: int) -> None:
        """The writer may have the slots of all records before this position again."""
