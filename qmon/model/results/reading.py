"""How a script reads a run's results as they come: its requests, and the engine's deliveries."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from qmon.model.arrays import ArrayInfo
from qmon.model.messages import Private, RunEvent, RunRequest

MAX_READERS = 16
_ALIGNMENT = 64


@dataclass(frozen=True, slots=True)
class ReaderRequest(RunRequest):
    reader: str  # a name that the client has made up


@dataclass(frozen=True, slots=True)
class OpenReader(ReaderRequest):
    """Sets aside memory for one client. An `Opened` comes before its `Done`."""

    takes_time: ClassVar[bool] = True
    is_shared: bool  # the client can map the engine's memory; otherwise results travel in the deliveries


@dataclass(frozen=True, slots=True)
class Read(ReaderRequest):
    """Delivers the records that begin from now on. Its `Done` follows the last `Delivery`."""

    takes_time: ClassVar[bool] = True
    records: int | None = None  # None for all
    reset: bool = False  # state begins again exactly at the first


@dataclass(frozen=True, slots=True)
class Release(ReaderRequest):
    """The client has finished with these deliveries, so their memory can be used again."""

    offsets: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class CloseReader(ReaderRequest):
    """The station sends it when the client's link ends."""


@dataclass(frozen=True, slots=True)
class Play(RunRequest):
    """Starts a file that was waiting for a script. It does nothing to any other run."""

    takes_time: ClassVar[bool] = True


@dataclass(frozen=True, slots=True)
class ReadBegins(RunEvent):
    """From the engine to its sinks, before this record's result is collected."""

    read: Read
    record: int


@dataclass(frozen=True, slots=True)
class Opened(Private):
    memory: str | None  # the file to map, if the memory is shared


@dataclass(frozen=True, slots=True)
class Delivery(Private):
    """Accounts for the records from `since` up to `until`. Those of them that it does not hold are missing."""

    since: int
    until: int
    records: int = 0  # that it holds
    offset: int = 0  # in the reader's memory
    data: NDArray[np.uint8] = field(default_factory=lambda: np.empty(0, np.uint8))  # if the memory is not shared
    results: tuple[ArrayInfo, ...] | None = None  # if they differ from the previous delivery's
    incomplete: tuple[int, ...] = ()  # records with a gap in or just before their input
    skipped: int = 0  # missing only because this reader had no room for them


def delivery_sizes(results: tuple[ArrayInfo, ...], records: int) -> list[int]:
    """The bytes that a delivery sets aside for its records' numbers, their times, and each result."""
    sizes = [8 * records, 8 * records, *(info.nbytes * records for info in results)]
    return [size + -size % _ALIGNMENT for size in sizes]


def delivery_arrays(memory: NDArray[np.uint8], results: tuple[ArrayInfo, ...], records: int) -> list[NDArray[Any]]:
    """The same arrays, as views of the delivery's memory."""
    forms = [("int64", ()), ("float64", ()), *((info.dtype, info.shape) for info in results)]
    arrays = []
    offset = 0
    for (dtype, shape), size in zip(forms, delivery_sizes(results, records), strict=True):
        arrays.append(np.ndarray((records, *shape), dtype, memory, offset))
        offset += size
    return arrays
