"""Requests about a running workload's tables and state, and the engine's replies."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from numpy.typing import NDArray

from qmon.model.camera import CameraControls
from qmon.model.messages import RunEvent, RunRequest

CAPTURED_RECORDS = 16  # unless the user says
MAX_CAPTURED_RECORDS = 1_000_000


@dataclass(frozen=True, slots=True)
class ResetState(RunRequest):
    """Averages and filters begin again with the next record."""

    takes_time: ClassVar[bool] = True


@dataclass(frozen=True, slots=True)
class ReplaceTable(RunRequest):
    takes_time: ClassVar[bool] = True
    name: str
    file: str | None  # on the station's computer; with no file and no values, the table has its default
    values: NDArray[Any] | None = None


@dataclass(frozen=True, slots=True)
class CaptureTable(RunRequest):
    """Fill a table with the mean of the next good records."""

    takes_time: ClassVar[bool] = True
    name: str
    records: int


@dataclass(frozen=True, slots=True)
class FetchTable(RunRequest):
    """`TableValues` comes before its `Done`."""

    takes_time: ClassVar[bool] = True
    name: str


@dataclass(frozen=True, slots=True)
class TableValues(RunEvent):
    name: str
    values: NDArray[Any]


@dataclass(frozen=True, slots=True)
class TableStatus(RunEvent):
    """Sent at the start, and whenever it changes."""

    origins: dict[str, str]  # by table: where its values came from, in words; empty for its default
    capturing: str | None = None  # the table that a capture is gathering records for
    percent: int = 0  # of that capture's records


@dataclass(frozen=True, slots=True)
class ResultsChanged(RunEvent):
    """The processing changed at this record. Sent before that record's result is collected."""

    record: int
    reason: str


@dataclass(frozen=True, slots=True)
class CameraChanged(RunEvent):
    """The records from `earliest` up to `certain` may have the old exposure and gain or the new."""

    controls: CameraControls
    earliest: int
    certain: int


@dataclass(frozen=True, slots=True)
class StateRestarted(RunEvent):
    """Filters began again at these records, each the first after a gap."""

    records: tuple[int, ...]


class RunListener(ABC):
    """A sink that is also a RunListener receives every `RunRequest`, and the engine's events about results."""

    @abstractmethod
    def hear(self, message: RunRequest | RunEvent) -> None:
        """Called on the scheduling thread, so it must not block. Unknown messages are ignored."""
