"""The interface between a save and the file formats."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path

from qmon.results.formats.disk import DiskFile
from qmon.results.formats.rows import Notes, Rows


class ResultFile(ABC):
    """A results file in one format, with any files beside it. Its methods run on the writing thread.

    They order their writes so that the file is valid between any two, since the process may be killed at any time.
    """

    path: Path
    rows: int = 0  # the number of complete results in the file

    @property
    @abstractmethod
    def disk_files(self) -> list[DiskFile]:
        """The open files. The first holds the results."""

    @abstractmethod
    def rows_within(self, nbytes: int) -> int:
        """How many more rows the file can take and stay within this size."""

    @abstractmethod
    def write(self, rows: Rows) -> None:
        """Appends all the rows, or raises OSError and keeps none. Only a pipe may have taken some."""

    @abstractmethod
    def close(self, end: int, notes: Notes, losses: Mapping[str, int]) -> None:
        """Puts everything on the disk. Called after a failure too. From the last row up to `end` is a gap."""
