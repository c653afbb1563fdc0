"""What a writer needs from a format."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from qmon.model.results.sink import ResultBlock
from qmon.results.formats.disk import Buffers

PAGE_BYTES = 4096  # a kill cannot divide a write that lies within one page of a file


@dataclass(frozen=True, slots=True)
class Mark:
    """Something that a file says about some records."""

    kind: Literal["lost", "holed", "unwritten", "changed", "restarted"]
    record: int
    count: int = 0
    reason: str = ""


class ResultFile(ABC):
    """One format. Its methods run on the writing thread and may raise OSError.

    They write in such an order that the file is right between any two writes, since a kill can come there.
    """

    path: Path
    rows: int = 0  # the whole results that it holds

    @abstractmethod
    def write(self, results: Sequence[ResultBlock], marks: Sequence[Mark]) -> None:
        """Append these, with the marks up to their last record. After a failure, `rows` says how far it came."""

    @abstractmethod
    def check(self) -> None:
        """Raises Vanished if another program has taken the file away."""

    def abandon(self) -> None:  # noqa: B027
        """Called from another thread: a `write` that waits for a reader should give up."""

    @abstractmethod
    def close(self, produced: int, marks: Sequence[Mark]) -> None:
        """Called after a failure too. The records from the last one written up to `produced` are a gap."""


def side_by_side(results: Sequence[ResultBlock], parts: range) -> Buffers:
    """A row for each record, of these parts one after another. Only several parts of several records are copied."""
    if len(parts) == 1:
        return [result.parts[parts.start] for result in results]
    buffers = []
    for result in results:
        chosen = result.parts[parts.start : parts.stop]
        buffers += chosen if result.block.count == 1 else [np.concatenate(chosen, axis=1)]
    return buffers
