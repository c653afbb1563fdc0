"""The interface between `Writer` and the file formats."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from qmon.results.formats.disk import Buffers
from qmon.results.sink import ResultBlock

PAGE_BYTES = 4096  # a write within one page of a file is atomic, even if the process is killed


@dataclass(frozen=True, slots=True)
class Mark:
    """An annotation about a range of records, stored with the results."""

    kind: Literal["lost", "holed", "unwritten", "changed", "restarted"]
    record: int
    count: int = 0
    reason: str = ""


class ResultFile(ABC):
    """A results file in one format. Its methods run on the writing thread and may raise OSError.

    They order their writes so that the file is valid between any two, since the process may be killed at any time.
    """

    path: Path
    rows: int = 0  # the number of complete results in the file

    @abstractmethod
    def write(self, results: Sequence[ResultBlock], marks: Sequence[Mark]) -> None:
        """Appends results, and the marks up to their last record. After a failure, `rows` counts those written."""

    @abstractmethod
    def check(self) -> None:
        """Raises Vanished if another program has deleted, moved, replaced or truncated the file."""

    def abandon(self) -> None:  # noqa: B027
        """Called from another thread: a `write` that waits for a reader should give up."""

    @abstractmethod
    def close(self, produced: int, marks: Sequence[Mark]) -> None:
        """Called after a failure too. The records from the last one written up to `produced` are a gap."""


def side_by_side(results: Sequence[ResultBlock], parts: range) -> Buffers:
    """One row per record, with the given parts concatenated. Copies only for several parts of several records."""
    if len(parts) == 1:
        return [result.parts[parts.start] for result in results]
    buffers = []
    for result in results:
        chosen = result.parts[parts.start : parts.stop]
        buffers += chosen if result.block.count == 1 else [np.concatenate(chosen, axis=1)]
    return buffers
