"""Standard input and named pipes, always as binary."""

import contextlib
import io
import os
import select
import sys
import time
from pathlib import Path

from qmon.model.errors import BadInput, Failure
from qmon.model.samples import Bytes
from qmon.model.settings import Settings
from qmon.model.source import SourceInfo
from qmon.sources.assembler import SILENCE_S, StreamAssembler, check_header
from qmon.sources.describe import describe

_PIPE_BYTES = 1 << 20

if sys.platform == "win32":
    import _winapi
    import msvcrt

    def _prepare(descriptor: int) -> None:
        msvcrt.setmode(descriptor, os.O_BINARY)

    def _readable(descriptor: int) -> bool:
        """Windows cannot select on a pipe."""
        end_s = time.monotonic() + SILENCE_S
        with contextlib.suppress(OSError):  # closed, or a file: either way a read returns at once
            while not _winapi.PeekNamedPipe(msvcrt.get_osfhandle(descriptor))[0]:
                if time.monotonic() > end_s:
                    return False
                time.sleep(0.001)
        return True

else:
    import fcntl

    def _prepare(descriptor: int) -> None:
        with contextlib.suppress(OSError, AttributeError):  # only Linux can, and only for a pipe
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def _readable(descriptor: int) -> bool:
        return bool(select.select([descriptor], [], [], SILENCE_S)[0])


class Pipe(StreamAssembler):
    def __init__(self, info: SourceInfo, file: io.FileIO | None, outlives_writer: bool = False) -> None:
        super().__init__(info)
        self._outlives_writer = outlives_writer
        self._writer_began = 0  # the position of the present writer's first byte
        self._attach(file)

    def _attach(self, file: io.FileIO | None) -> None:
        self._file = file
        if file is not None:
            _prepare(file.fileno())

    def receive(self, into: Bytes) -> int:
        if self.queue:
            return self.pour(into.data)
        assert self._file is not None
        try:
            count = self._file.readinto(into.data) if _readable(self._file.fileno()) else None
        except BrokenPipeError:  # how Windows ends a pipe
            count = 0
        except OSError as error:
            raise Failure(f"Cannot read {self.info.name}: {error.strerror}. Check the sender.") from None
        if count:
            if not self.position and into[: min(4, count)].tobytes() == b"RIFF":
                self.tell(f"{self.info.name} starts with a WAV header, which is played as samples. Send it as -t raw.")
            self.position += count
        elif count == 0:
            self._writer_left()
        return count or 0

    def _writer_left(self) -> None:
        if not self._outlives_writer:
            raise EOFError
        if self.position > self._writer_began:
            self.put_break()
            self._writer_began = self.position
        time.sleep(SILENCE_S)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


def open_source(settings: Settings) -> Pipe:
    check_header(settings, "A pipe", "none")
    if settings.source == "-":
        if os.isatty(0):
            raise BadInput(
                "Standard input is a terminal. Pipe samples in, as in: rtl_sdr - | qmon --source - --dtype cu8"
            )
        return Pipe(describe(settings, "LIVE", "standard input"), io.FileIO(0, closefd=False))
    path = Path(settings.source).expanduser()
    # Opening must not wait for a writer, or Stop would not work until one came.
    file = io.FileIO(os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0)))
    return Pipe(describe(settings, "LIVE", path.name), file, outlives_writer=settings.loop)
