"""What the engine needs from a source of records and from a writer of results."""

import traceback
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from qmon.model.errors import Failure, QmonError
from qmon.model.samples import Bytes, SampleFormat


@dataclass(frozen=True, slots=True)
class SourceInfo:
    kind: Literal["SIMULATED", "REPLAY", "LIVE"]
    name: str
    format: SampleFormat
    sample_rate: float | None
    frames: int | None = None  # of a file
    notices: tuple[str, ...] = ()
    centre_frequency: float | None = None
    peer: bool = False  # it writes into device memory itself, so the host never sees its data


def runs_code(source: str) -> bool:
    return source.startswith(("cmd:", "py:"))


def names_a_file(source: str) -> bool:
    return not (source in ("sim", "-") or "://" in source or source.startswith("sim:") or runs_code(source))


class Source(ABC):
    info: SourceInfo

    def news(self) -> list[str]:
        """What the operator should hear of, each thing once. Called from another thread than the one that reads."""
        return []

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
    """Bytes that arrive when their sender likes. One thread calls `receive`, and nothing else does."""

    can_be_held = True  # whether the sender waits when nothing is read
    lost_upstream: int | None = None  # packets or messages that the sender's numbering shows never arrived

    def __init__(self) -> None:
        # Where silence stands for missing data, or (with no length) where data is missing: rising positions among
        # all the bytes that `receive` has stored. Each is added before the call that stores its first byte returns.
        self.holes: deque[tuple[int, int]] = deque()

    @abstractmethod
    def receive(self, into: Bytes) -> int:
        """Store what has arrived and return its length. Return 0 after 50 ms of silence; raise EOFError at the end."""


class CardSource(Source):
    """A plug-in's `qmon.plugin.Card`, which the engine drives."""

    def __init__(self, name: str, card: Any) -> None:
        self.name, self.card = name, card
        self.notices: deque[str] = deque()

    def news(self) -> list[str]:
        return [self.notices.popleft() for _ in range(len(self.notices))]

    def close(self) -> None:
        try:
            self.card.close()
        except (Exception, SystemExit) as error:
            if not isinstance(error.__context__, QmonError):  # the first failure counts
                raise card_failure(self.name, error) from None


def card_failure(name: str, error: BaseException) -> Failure:
    """A plug-in's exception, with the place that raised it in place of a traceback."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    text = " ".join(str(error).split()).rstrip(".")[:1000]
    return Failure(f"The plug-in {name} failed with {type(error).__name__}: {text}{place}. Check it and its card.")


@dataclass(frozen=True, slots=True)
class Result:
    """The good results of one buffer."""

    record: int
    data: Bytes  # a row for each record
    begin_ns: int
    complete_ns: int
    holed: tuple[int, ...] = ()


class ResultWriter(Protocol):
    def has_room(self) -> bool:
        """Whether `put` may be called. Raises Failure once writing has failed."""

    def put(self, result: Result) -> None:
        """Take over a result without waiting for the disk."""

    def close(self, produced: int) -> None:
        """Write what is left. Raises Failure if anything could not be written."""
