"""How much room a disk has left for results."""

import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

_RESERVE_BYTES = 64 << 20  # for the ends of all files, the recording's among them
_RESERVE_SHARE = 1 / 8  # of a very small disk
_READ_S = 1.0


class DiskFull(OSError):
    """Only the reserve is left."""


class DiskSpace:
    """The free space beside a file. The writing thread updates it, since asking can block on a network disk."""

    def __init__(self, path: Path, clock: Callable[[], float] = time.monotonic) -> None:
        self._folder = path.resolve().parent
        self.name = str(next(one for one in (self._folder, *self._folder.parents) if os.path.ismount(one)))
        self._clock = clock
        self._read()

    def _read(self) -> None:
        usage = shutil.disk_usage(self._folder)
        self.is_known = usage.total > 0  # some network file systems give no figures
        self.free_bytes = max(0, usage.free - int(min(_RESERVE_BYTES, usage.total * _RESERVE_SHARE)))
        self._read_bytes = self.free_bytes
        self._read_s = self._clock()

    def update(self, wanted_bytes: int = 0) -> None:
        """Asks the system once a second, and more often as the room runs out."""
        if self._clock() - self._read_s >= _READ_S or self.free_bytes - wanted_bytes < self._read_bytes / 2:
            self._read()

    def take(self, nbytes: int) -> None:
        self.free_bytes = max(0, self.free_bytes - nbytes)
