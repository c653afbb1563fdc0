"""How much room a disk has left for results."""

import os
import shutil
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

_RESERVE_BYTES = 64 << 20  # for the ends of all files, the recording's among them
_RESERVE_SHARE = 1 / 8  # of a very small disk
_READ_S = 1.0
_FALL_STEP_S = 60
_FALL_STEPS = 5  # so that copying a file there is no trend


class DiskFull(OSError):
    """Only the reserve is left."""


class DiskSpace:
    """The free space beside a file. The writing thread updates it, since asking can block on a network disk."""

    def __init__(self, path: Path, clock: Callable[[], float] = time.monotonic) -> None:
        self._folder = path.resolve().parent
        self.name = str(next(one for one in (self._folder, *self._folder.parents) if os.path.ismount(one)))
        self._clock = clock
        self.fall_bytes_per_s = 0.0  # at least this much was used in each of the last minutes, by any program
        self._falls: deque[float] = deque(maxlen=_FALL_STEPS)
        self._step_began: tuple[float, int] | None = None  # the time and the free bytes
        self._read()

    def _read(self) -> None:
        usage = shutil.disk_usage(self._folder)
        self.is_known = usage.total > 0  # some network file systems give no figures
        self.free_bytes = max(0, usage.free - int(min(_RESERVE_BYTES, usage.total * _RESERVE_SHARE)))
        self._read_bytes = self.free_bytes
        self._read_s = self._clock()
        self._follow_fall(self._read_s, usage.free)

    def _follow_fall(self, now_s: float, free_bytes: int) -> None:
        if self._step_began:
            began_s, began_bytes = self._step_began
            if now_s - began_s < _FALL_STEP_S:
                return
            self._falls.append((began_bytes - free_bytes) / (now_s - began_s))
        self._step_began = now_s, free_bytes
        if len(self._falls) == _FALL_STEPS:
            self.fall_bytes_per_s = max(0.0, min(self._falls))

    def update(self, wanted_bytes: int = 0) -> None:
        """Asks the system once a second, and more often as the room runs out."""
        if self._clock() - self._read_s >= _READ_S or self.free_bytes - wanted_bytes < self._read_bytes / 2:
            self._read()

    def take(self, nbytes: int) -> None:
        self.free_bytes = max(0, self.free_bytes - nbytes)
