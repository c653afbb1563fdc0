"""The process of a window's station. It can start before its settings are known, to load alongside the window."""

import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from qmon.model.errors import Failure
from qmon.station.engine.spawn import STATION_FLAG, spawn
from qmon.station.link import local


class StationProcess:
    """It opens no device and no source until its settings come through `pipe`."""

    def __init__(self, name: str | None = None, reads_terminal: bool = False) -> None:
        self.name = local.check_name(name or local.new_name())
        self._log = local.log_path(self.name)
        self.pipe, theirs = multiprocessing.Pipe()
        # It holds none of the terminal's streams, or a pipeline would wait for it after the window has closed.
        keeps_input = sys.stdin is not None and (reads_terminal or not sys.stdin.isatty())
        with theirs, self._log.open("ab") as output:
            self.process = spawn(
                STATION_FLAG,
                theirs.fileno(),
                detached=True,
                stdin=None if keeps_input else subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )

    def discard(self) -> None:
        """For one that never got its settings."""
        if sys.platform == "win32":
            self.process.kill()  # its engine ends with its pipe
        else:
            with suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.pipe.close()
        with suppress(OSError):
            self._log.unlink()


_spares: list[StationProcess] = []


@contextmanager
def spare_station() -> Iterator[None]:
    """Starts a process for `station_process` to hand out."""
    if sys.stdin and sys.stdout and sys.stderr:  # or its pipe would take the number of a closed stream
        with suppress(Failure, OSError):  # said when a station is really wanted
            _spares.append(StationProcess())
    try:
        yield
    finally:
        discard_spare()


def discard_spare() -> None:
    while _spares:
        _spares.pop().discard()


def station_process(name: str | None, reads_input: bool) -> StationProcess:
    reads_terminal = reads_input and sys.stdin is not None and sys.stdin.isatty()
    if _spares and not name and not reads_terminal:
        return _spares.pop()
    discard_spare()
    return StationProcess(name, reads_terminal)
