"""Writing results from a bounded queue, so that the engine never waits for a disk unseen."""

import errno
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from pathlib import Path
from threading import Event, Thread

import numpy as np

from qmon.model.errors import Failure
from qmon.model.samples import Bytes
from qmon.model.sink import ResultBlock, Sink
from qmon.storage.files import write_failure

_QUEUE_BYTES = 64 << 20
_GATHER_S = 0.02
FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _nbytes(result: ResultBlock) -> int:
    return sum(part.nbytes for part in result.parts)


def rows_of(result: ResultBlock) -> Bytes:
    """A row for each record, with its downloads side by side."""
    return result.parts[0] if len(result.parts) == 1 else np.concatenate(result.parts, axis=1)


class ResultFile(ABC):
    """One format. Its methods run on the writing thread and may raise OSError."""

    path: Path

    @abstractmethod
    def write(self, results: list[ResultBlock]) -> None:
        """Append these. A full disk must leave the file as it was."""

    @abstractmethod
    def close(self, produced: int) -> None:
        """Called after a failure too. The records from the last one written up to `produced` are a gap."""


class QueuedWriter(Sink):
    """While it closes, it tells every `tell_s` what it waits for, since the engine is silent then."""

    def __init__(self, file: ResultFile, tell: Callable[[str], None], tell_s: float) -> None:
        self._file, self._tell, self._tell_s = file, tell, tell_s
        self._queue: deque[ResultBlock] = deque()
        self._put_bytes = self._written_bytes = 0
        self._produced: int | None = None
        self._error: Failure | None = None
        self._wake = Event()
        self._thread = Thread(target=self._serve, name="qmon output", daemon=True)
        self._thread.start()

    def check(self) -> None:
        if self._error is not None:
            raise self._error

    def put(self, result: ResultBlock) -> None:
        result.hold()
        self._put_bytes += _nbytes(result)
        self._queue.append(result)
        if self._put_bytes - self._written_bytes > _QUEUE_BYTES // 16:
            self._wake.set()

    def close(self, produced: int) -> None:
        self._produced = produced
        self._wake.set()
        self._thread.join(self._tell_s)
        while self._thread.is_alive():
            left_mib = (self._put_bytes - self._written_bytes) / 2**20
            self._tell(f"The disk is slow: {left_mib:.1f} MiB of results are still to be written to {self._file.path}.")
            self._thread.join(self._tell_s)
        if self._error is not None:
            raise self._error

    def _write(self, results: list[ResultBlock]) -> None:
        try:
            self._file.write(results)
        except OSError as error:
            if len(results) == 1 or error.errno not in FULL:
                raise
            self._write(results[: len(results) // 2])  # keep what does fit
            self._write(results[len(results) // 2 :])

    def _serve(self) -> None:
        while self._produced is None or (self._queue and self._error is None):
            self._wake.wait(_GATHER_S)
            self._wake.clear()
            while self._queue and self._error is None:
                results, nbytes = [], 0
                while self._queue and nbytes < _QUEUE_BYTES // 16:
                    results.append(self._queue.popleft())
                    nbytes += _nbytes(results[-1])
                try:
                    self._write(results)
                except OSError as error:
                    self._error = write_failure(self._file.path, error)
                self._written_bytes += nbytes
                for result in results:
                    result.release()
        try:
            self._file.close(self._produced)
        except OSError as error:
            self._error = self._error or write_failure(self._file.path, error)
