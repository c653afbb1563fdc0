"""What the engine needs from a source of records and from a writer of results."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal, Protocol

from qmon.model.samples import Bytes, SampleFormat


@dataclass(frozen=True, slots=True)
class SourceInfo:
    kind: Literal["SIMULATED", "REPLAY", "LIVE"]
    name: str
    format: SampleFormat
    sample_rate: float | None
    frames: int | None = None  # of a file
    notices: tuple[str, ...] = ()


class Source(ABC):
    info: SourceInfo

    def close(self) -> None:  # noqa: B027
        """Let go of files and sockets."""


class Pattern(Source):
    """An endless stream that repeats, so that it can be uploaded from one pool with no copy for each record."""

    @abstractmethod
    def period(self) -> Bytes: ...


class Replay(Source):
    """A stream that can be read at any place."""

    @abstractmethod
    def read(self, frame: int, into: Bytes) -> None:
        """Fill `into` with whole frames from that one on. The caller stays within `info.frames`."""


class Stream(Source):
    """Bytes that arrive when their sender likes."""

    @abstractmethod
    def receive(self, into: Bytes) -> int:
        """Store what has arrived and return its length. Return 0 after a short silence; raise EOFError at the end."""


class ResultWriter(Protocol):
    def has_room(self) -> bool:
        """Whether `put` may be called. Raises Failure once writing has failed."""

    def put(self, record: int, count: int, data: Bytes) -> None:
        """Take over `data`, the results of `count` records from `record` on, without waiting for the disk."""

    def close(self, produced: int) -> None:
        """Write what is left. Raises Failure if anything could not be written."""
