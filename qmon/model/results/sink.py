"""What the engine needs from whatever takes its results."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from qmon.model.messages import Report, Setup
from qmon.model.ring.buffers import Block
from qmon.model.samples import Bytes


@dataclass(slots=True, eq=False)
class ResultBlock:
    """The results of one block, in the very memory that they were downloaded into.

    That memory is lent from a pool, and is used again once its last user has released it. A sink that needs it after
    `put` has returned calls `hold` first. While the pool is empty no chain starts.
    """

    block: Block  # its `data`, the input, is valid only during `put`
    parts: list[Bytes]  # for each download of the workload: a row of bytes for each record
    position: int = 0  # in the pool
    users: list[None] = field(default_factory=lambda: [None])  # a list, so that any thread can count with no lock
    taken_ns: int = 0  # when the host took it, on the clock of the block's times
    reused_below: list[int] = field(default_factory=lambda: [0])  # the pool's own: earlier positions are lent again

    @property
    def is_intact(self) -> bool:
        """A reader that must never hold up the pool copies without a hold, and asks this afterwards."""
        return self.position >= self.reused_below[0]

    def hold(self) -> None:
        self.users.append(None)

    def release(self) -> None:
        self.users.pop()


class Sink(ABC):
    """Takes the good results in record order. The scheduling thread calls it, so only `close` may wait."""

    @abstractmethod
    def put(self, result: ResultBlock) -> None: ...

    def change(self, setup: Setup) -> None:  # noqa: B027
        """The settings have changed."""

    def check(self) -> None:  # noqa: B027
        """Raises Failure if the run cannot go on."""

    def add_to(self, report: Report) -> Report:
        """The report with what this sink has to tell. The last one is made after `close`."""
        return report

    def close(self, produced: int) -> None:  # noqa: B027
        """Finish what is left. Raises Failure if anything could not be written."""
