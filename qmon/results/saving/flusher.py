"""Putting what has been written on the disk, steadily and while writing goes on."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Condition, Lock, Thread

from qmon.results.formats.file import ResultFile

_INTERVAL_S = 1.0
_START_BYTES = 32 << 20  # with this much in the system's cache, it does not wait for the interval
_MAX_BYTES = 512 << 20  # with this much, or this far behind, writing waits
_MAX_BEHIND_S = 2.0
_POLL_S = 0.05


class Flusher:
    """A thread that syncs the current file, and keeps the writer from getting far ahead of the disk."""

    def __init__(self) -> None:
        self.error: OSError | None = None
        self.synced_rows = 0  # of the current file
        self._file: ResultFile | None = None
        self._syncing = Lock()
        self._changed = Condition()
        self._began_s: float | None = None  # the sync that is under way
        self._is_closed = False
        self._thread = Thread(target=self._serve, name="qmon sync", daemon=True)
        self._thread.start()

    def watch(self, file: ResultFile) -> None:
        self.synced_rows = 0
        self._file = file

    @contextmanager
    def unwatched(self) -> Iterator[None]:
        """The file may be closed within this."""
        with self._syncing:
            self._file = None
            yield

    def _unsynced_bytes(self) -> int:
        file = self._file
        return sum(one.written_bytes - one.synced_bytes for one in file.disk_files if one.is_regular) if file else 0

    def _is_behind(self) -> bool:
        began_s = self._began_s
        is_late = began_s is not None and time.monotonic() - began_s > _MAX_BEHIND_S
        return is_late or self._unsynced_bytes() > _MAX_BYTES

    def keep_pace(self, given_up: Callable[[], bool]) -> None:
        """Call this before each write. Raises the error of a sync that failed."""
        if self._unsynced_bytes() >= _START_BYTES or self._is_behind():
            with self._changed:
                self._changed.notify_all()
                while self._is_behind() and not (self.error or given_up()):
                    self._changed.wait(_POLL_S)
        if self.error:
            raise self.error

    def _serve(self) -> None:
        while not (self._is_closed or self.error):
            with self._changed:
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._is_closed or self._unsynced_bytes() >= _START_BYTES, _INTERVAL_S)
            with self._syncing:
                if self._file is not None:
                    self._sync(self._file)

    def _sync(self, file: ResultFile) -> None:
        self._began_s = time.monotonic()
        rows = file.rows
        try:
            for one in file.disk_files:
                one.sync()
            self.synced_rows = rows
        except OSError as error:
            self.error = error
        self._began_s = None

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self._thread.join()
