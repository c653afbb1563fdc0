"""What the engine needs from a ring in shared memory that another program fills."""

from abc import abstractmethod
from collections import deque
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qmon.model.errors import Failure
from qmon.model.samples import Bytes
from qmon.model.sources.source import Source


@dataclass(frozen=True, slots=True)
class Span:
    """Records that follow one another in the stream and in memory, and what is missing just before them."""

    position: int  # how many records the ring held before them; the first is in slot `position % slots`
    claimed_ns: NDArray[np.int64]  # for each record, by `time.perf_counter_ns`; empty for drops with nothing after them
    published_ns: NDArray[np.int64]
    dropped: int = 0  # by the writer, because the ring was full
    after_gap: bool = False  # the stream broke off for some other reason, such as a restart of the writer
    gap_is_excused: bool = False  # only by drops from before qmon came, which are no loss

    @property
    def count(self) -> int:
        return len(self.published_ns)


class RingReplaced(Failure):
    """The writer came back with another ring. What the old one held is sound."""


class SharedRing(Source):
    """The writer's slots are lent to the engine in order, and it gives them back in order. One thread does both."""

    records: Bytes  # all slots, one after another; it starts on a page, and is padded to whole pages
    slots: int

    def __init__(self) -> None:
        self._notices: deque[str] = deque()

    def tell(self, text: str) -> None:
        self._notices.append(text)

    def news(self) -> list[str]:
        return [self._notices.popleft() for _ in range(len(self._notices))]

    @abstractmethod
    def start(self) -> int:
        """Drops count from now on. Returns the position of the first record."""

    @abstractmethod
    def take(self) -> list[Span]:
        """What has been published or dropped since the last call, without waiting.

        After the last record it raises EOFError or RingReplaced. It raises Failure at once if the ring is damaged.
        """

    @abstractmethod
    def release(self, position: int) -> None:
        """The writer may have the slots of all records before this position again."""
