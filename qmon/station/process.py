"""The process of a window's station. It can start before the settings are known, and load while the window does."""

import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from qmon.ipc.console import is_terminal
from qmon.ipc.spawn import STATION_FLAG, spawn
from qmon.model.errors import Failure
from qmon.model.heap import FEW_ARENAS
from qmon.station.link import local


class StationProcess:
    """A detached station process, which opens no device or source until its settings arrive through `pipe`."""

    def __init__(self, name: str | None = None, reads_terminal: bool = False) -> None:
        self.name = local.check_name(name or local.new_name())
        self._log = local.log_path(self.name)
        self.pipe, theirs = multiprocessing.Pipe()
        # If the station held the terminal's streams, a shell pipeline would wait for it after the window has closed.
        keeps_input = sys.stdin is not None and (reads_terminal or not is_terminal(sys.stdin))
        with theirs, self._log.open("ab") as output:
            self.process = spawn(
                STATION_FLAG,
                theirs.fileno(),
                detached=True,
                stdin=None if keeps_input else subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=FEW_ARENAS | os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )

    def discard(self) -> None:
        """Kills a station process that never received its settings."""
        if sys.platform == "win32":
            self.process.kill()  # the engine process exits when its pipe closes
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
    """Starts a station process in advance, for `station_process` to return."""
    if sys.stdin and sys.stdout and sys.stderr:  # or the pipe would get a closed stream's file descriptor
        with suppress(Failure, OSError):  # the error is reported later, if a station is needed
            _spares.append(StationProcess())
    try:
        yield
    finally:
        discard_spare()


def discard_spare() -> None:
    while _spares:
        _spares.pop().discard()


def station_process(name: str | None, reads_input: bool) -> StationProcess:
    reads_terminal = reads_input and is_terminal(sys.stdin)
    if _spares and not name and not reads_terminal:
        return _spares.pop()
    discard_spare()
    return StationProcess(name, reads_terminal)
