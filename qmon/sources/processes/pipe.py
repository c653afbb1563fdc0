"""Standard input and named pipes, always as binary."""

import io
import os
import re
import sys
import time
from functools import partial
from pathlib import Path

from qmon.model.errors import BadInput, Failure
from qmon.model.messages import Notice
from qmon.model.notices import NoticeKind
from qmon.model.samples import Bytes
from qmon.model.settings import Settings
from qmon.model.source_kinds import names_a_windows_pipe
from qmon.sources.assembler import RAW, RAW_REMEDY, StreamAssembler, check_header
from qmon.sources.describe import describe
from qmon.sources.interface.stream import SILENCE_S
from qmon.sources.processes import system_pipes

_LARGE_READ_BYTES = 1 << 16  # after a read this large, more data is probably waiting
_FILE_STARTS = {rb"(RIFF|RF64)....WAVE": "a WAV", rb"\x93NUMPY": "a NumPy", rb"\x89HDF\r\n": "an HDF5"}


class Pipe(StreamAssembler):
    """Reads an open pipe. If it `outlives_writer`, the end of one writer's data is a break and not the stream's end."""

    def __init__(self, settings: Settings, name: str, file: io.FileIO | None, outlives_writer: bool = False) -> None:
        super().__init__(describe(settings, "LIVE", name))
        self._is_raw = settings.header == RAW
        self._outlives_writer = outlives_writer
        self._writer_began = 0  # the position of the present writer's first byte
        self._marked_position = 0
        self._may_have_backlog = file is not None
        if file is not None:  # before the pipe is enlarged
            self.stale_bytes = system_pipes.blocking_bytes(file.fileno())
        self._attach(file)

    def _attach(self, file: io.FileIO | None) -> None:
        self._file = file
        self._never_blocks = file is not None and system_pipes.prepare(file.fileno())
        self._is_flowing = False  # then the next read is tried without first waiting for data

    def receive(self, into: Bytes) -> int:
        if self.queue:
            return self.pour(into.data)
        assert self._file is not None
        if self._may_have_backlog:
            self._may_have_backlog = False
            self.stale_bytes = max(self.stale_bytes, system_pipes.blocking_bytes(self._file.fileno()))
        try:
            count = self._file.readinto(into.data) if self._is_flowing else None
            if count is None and self.wait_until(partial(system_pipes.wait_until_readable, self._file.fileno())):
                count = self._file.readinto(into.data)
        except OSError as error:
            if not system_pipes.is_disconnected(self._file.fileno()):
                raise Failure(f"Cannot read {self.info.name}: {error.strerror}. Check the sender.") from None
            count = 0
        self._is_flowing = self._never_blocks and (count or 0) >= min(len(into), _LARGE_READ_BYTES)
        if count:
            if not (self.position or self._is_raw):
                self._refuse_header(into[: min(count, 12)].tobytes())
            self.position += count
            return count
        self._marked_position = min(self._marked_position, self.position)  # another reader may have taken the rest
        if count == 0:
            self._writer_left()
        return 0

    def _refuse_header(self, start: bytes) -> None:
        for pattern, kind in _FILE_STARTS.items():
            if re.match(pattern, start, re.DOTALL):
                raise BadInput(
                    f"{self.info.name} starts with {kind} header. Send raw samples (sox and arecord: -t raw), "
                    f"or name the file as the source. {RAW_REMEDY}"
                )

    def mark(self) -> None:
        self._marked_position = self.position
        if self._file is not None and not self._file.closed:
            self._marked_position += system_pipes.waiting_bytes(self._file.fileno())

    def position_after_mark(self) -> int:
        return self._marked_position

    def _writer_left(self) -> None:
        if not self._outlives_writer:
            raise EOFError
        if self.position > self._writer_began:
            self.put_break()
            self._writer_began = self.position
        time.sleep(SILENCE_S)

    def close(self) -> None:
        if self._file is not None and not self._file.closed:
            if self._never_blocks:  # the next program to read standard input shares this flag
                os.set_blocking(self._file.fileno(), True)
            self._file.close()


class WindowsNamedPipe(Pipe):
    """The client of a pipe that the sending program creates. Such a pipe exists only while that program serves it."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, settings.source, None, outlives_writer=settings.loop)

    def receive(self, into: Bytes) -> int:
        # Connect on the first read. Each connection uses the pipe up, and a source may be opened only to check it.
        if self._file is None and not self.queue and not self._connect():
            time.sleep(SILENCE_S)
            return 0
        return super().receive(into)

    def _connect(self) -> bool:
        name = self.info.name
        try:
            self._attach(io.FileIO(system_pipes.connect(name)))
        except FileNotFoundError:
            self.tell(Notice.of(NoticeKind.WAITING, awaited=f"a program to create the pipe {name}"))
        except BlockingIOError:
            self.tell(f"The pipe {name} is busy. qmon waits until it accepts another reader.")
        except OSError as error:
            raise Failure(
                f"Cannot open the pipe {name}: {error.strerror}. Check that it is an outbound or duplex pipe, "
                "and that this user may read it."
            ) from None
        return self._file is not None

    def _writer_left(self) -> None:
        self.close()
        super()._writer_left()
        self._attach(None)


def open_source(settings: Settings) -> Pipe:
    check_header(settings, "A pipe", "none")
    if settings.source == "-":
        if os.isatty(0):
            raise BadInput(
                "Standard input is a terminal. Pipe samples in, as in: rtl_sdr - | qmon --source - --dtype cu8"
            )
        return Pipe(settings, "standard input", io.FileIO(0, closefd=False))
    if names_a_windows_pipe(settings.source):
        if sys.platform != "win32":
            raise BadInput(f"{settings.source[:200]} is a Windows pipe. On this system, create a pipe with mkfifo.")
        return WindowsNamedPipe(settings)
    path = Path(settings.source).expanduser()
    file = io.FileIO(system_pipes.connect(str(path)))
    return Pipe(settings, path.name, file, outlives_writer=settings.loop)
