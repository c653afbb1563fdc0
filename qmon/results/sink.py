"""The interface between the engine and the consumers of its results."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from numpy.typing import NDArray

from qmon.acquisition.buffers import Block
from qmon.model.messages import Report, Setup, Totals
from qmon.model.samples import Bytes


@dataclass(slots=True, eq=False)
class ResultBlock:
    """The results of one block, in the memory that they were downloaded into.

    The memory comes from a pool, which reuses it after the last `release`. A sink that needs the memory after `put` has
    returned must call `hold` first. No chain starts while the pool is empty.
    """

    block: Block  # its `data`, the input, is valid only during `put`
    parts: list[Bytes]  # for each download of the workload: a row of bytes for each record
    position: int = 0  # in the pool
    users: list[None] = field(default_factory=lambda: [None])  # a reference count; append and pop need no lock
    taken_ns: int = 0  # when the host collected the result, on the same clock as the block's times
    # Shared with the pool: lower positions have been reused.
    reused_below: list[int] = field(default_factory=lambda: [0])
    nonfinite: Sequence[int] = ()  # the records that have values which an average left out, or a NaN power
    lacks_input: int = 0  # after a host stage: the bytes at the end of each input record that `data` leaves out
    out_of_range: Sequence[tuple[int, int]] = ()  # each record and channel whose power float32 cannot hold

    @property
    def is_intact(self) -> bool:
        """False once the memory has been reused. A reader that copies without a `hold` checks this afterwards."""
        return self.position >= self.reused_below[0]

    def hold(self) -> None:
        self.users.append(None)

    def release(self) -> None:
        self.users.pop()


class UsedTable(Protocol):
    @property
    def values(self) -> NDArray[Any]: ...

    @property
    def origin(self) -> str: ...


@dataclass(frozen=True, slots=True)
class Provenance:
    """What a results file must say about the processing, and a `Setup` does not hold."""

    workload: str = ""  # the text of its file
    tables: Mapping[str, UsedTable] = field(default_factory=dict)  # those that do not have their defaults


class Gate(ABC):
    """A sink that is also a Gate can make chains wait for room that is not the result pool's."""

    holds_the_ring = False  # if not, it is never asked

    @abstractmethod
    def has_room(self, blocks: int) -> bool:
        """Whether it could take this many more blocks."""


class Sink(ABC):
    """Consumes the good results in record order. The scheduling thread calls it, so only `close` may block."""

    @property
    def input_bytes(self) -> int:
        """How much of each input record it reads. Only that much is kept while a host stage works."""
        return 0

    @abstractmethod
    def put(self, result: ResultBlock) -> None: ...

    def describe(self, provenance: Provenance) -> None:  # noqa: B027
        """Called just before each `change`."""

    def change(self, setup: Setup) -> None:  # noqa: B027
        """The settings have changed."""

    def check(self) -> None:  # noqa: B027
        """Raises Failure if the run cannot go on."""

    def add_to(self, report: Report) -> Report:
        """Returns the report with this sink's data added. The last report is made after `close`."""
        return report

    def close(self, totals: Totals) -> None:  # noqa: B027
        """Finishes pending work. Raises Failure if anything could not be written."""
