"""Writing results from a bounded queue, so that the engine never waits for a disk unseen."""

from abc import ABC, abstractmethod
from collections import deque
from pathlib import Path
from threading import Event, Thread

from qmon.model.errors import Failure
from qmon.model.source import Result
from qmon.storage.files import write_failure

_QUEUE_BYTES = 64 << 20
_QUEUE_RESULTS = 16384
_GATHER_S = 0.02


class ResultFile(ABC):
    """One format. Its methods run on the writing thread and may raise OSError."""

    path: Path

    @abstractmethod
    def write(self, results: list[Result]) -> None:
        """Append these. After a failure, the file must still hold whole records only."""

    @abstractmethod
    def close(self, produced: int) -> None:
        """Called after a failure too. The records from the last one written up to `produced` are a gap."""


class QueuedWriter:
    def __init__(self, file: ResultFile) -> None:
        self._file = file
        self._queue: deque[Result] = deque()
        self._put_bytes = self._written_bytes = 0
        self._produced: int | None = None
        self._error: Failure | None = None
        self._wake = Event()
        self._thread = Thread(target=self._serve, name="qmon output", daemon=True)
        self._thread.start()

    def has_room(self) -> bool:
        if self._error is not None:
            raise self._error
        return self._put_bytes - self._written_bytes < _QUEUE_BYTES and len(self._queue) < _QUEUE_RESULTS

    def put(self, result: Result) -> None:
        self._put_bytes += result.data.nbytes
        self._queue.append(result)
        if self._put_bytes - self._written_bytes > _QUEUE_BYTES // 16:
            self._wake.set()

    def close(self, produced: int) -> None:
        self._produced = produced
        self._wake.set()
        self._thread.join()
        if self._error is not None:
            raise self._error

    def _serve(self) -> None:
        while self._produced is None or (self._queue and self._error is None):
            self._wake.wait(_GATHER_S)
            self._wake.clear()
            while self._queue and self._error is None:
                results, nbytes = [], 0
                while self._queue and nbytes < _QUEUE_BYTES // 16:
                    results.append(self._queue.popleft())
                    nbytes += results[-1].data.nbytes
                try:
                    self._file.write(results)
                except OSError as error:
                    self._error = write_failure(self._file.path, error)
                self._written_bytes += nbytes
        try:
            self._file.close(self._produced)
        except OSError as error:
            self._error = self._error or write_failure(self._file.path, error)
