"""The standard output of a program that qmon starts, stops and restarts."""

import io
import os
import sys
import time
from threading import Thread

from qmon.model.errors import BadInput, Failure
from qmon.model.messages import Notice
from qmon.model.notices import NoticeKind
from qmon.model.samples import Bytes
from qmon.model.settings import Settings
from qmon.sources.assembler import check_header
from qmon.sources.interface.stream import SILENCE_S
from qmon.sources.processes import system_pipes
from qmon.sources.processes.pipe import Pipe
from qmon.sources.processes.process_tree import ProcessTree

_RESTART_S = 0.25  # the minimum interval between restarts
_RECOVERED_S = 5  # a failure after the command has worked for this long is a new outage, and is reported again
_KEPT_ERROR_BYTES = 4096


class _StderrReader(Thread):
    """Keeps reading a program's standard error, which would otherwise fill up and block it."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(name="qmon command", daemon=True)
        self._file, self._tail = io.FileIO(descriptor), b""
        self.start()

    def run(self) -> None:
        with self._file:
            while data := self._file.read(1 << 16):
                self._tail = (self._tail + data)[-_KEPT_ERROR_BYTES:]

    def line(self) -> str:
        self.join(1)
        text = self._tail.decode("oem" if sys.platform == "win32" else "utf-8", errors="replace")
        lines = text.replace(",\r\n", ", ").strip().splitlines()  # cmd.exe wraps its "not recognized" error
        return "".join(filter(str.isprintable, lines[-1])).strip()[:300] if lines else ""


def _describe_status(status: int) -> str:
    if status < 0:
        return f"signal {-status}"
    # Windows documents the codes of crashes and missing DLLs in hexadecimal.
    return f"exit status 0x{status:08X}" if status >> 31 else f"exit status {status}"


class Command(Pipe):
    def __init__(self, settings: Settings, command: str) -> None:
        super().__init__(settings, command, None, outlives_writer=settings.loop)
        self._command = command
        self._tree: ProcessTree | None = None
        self._start_s = 0.0
        self._outage = 0

    def receive(self, into: Bytes) -> int:
        # Start the command on the first read. If it started earlier, its instrument would overflow during the build.
        if self._tree is None:
            if time.monotonic() < self._start_s:
                time.sleep(SILENCE_S)
                return 0
            self._start()
        return super().receive(into)

    def _start(self) -> None:
        (samples, stdout), (errors, stderr) = system_pipes.large_pipe(), os.pipe()
        self._attach(io.FileIO(samples))
        self._errors, self._start_s = _StderrReader(errors), time.monotonic() + _RESTART_S
        try:
            self._tree = ProcessTree(self._command, stdout, stderr)
        except OSError as error:
            raise Failure(f"Cannot start the command: {error.strerror}. Check that it runs in a terminal.") from None
        finally:
            os.close(stdout)
            os.close(stderr)

    def _writer_left(self) -> None:
        assert self._tree is not None
        if (status := self._tree.status()) is None:
            time.sleep(0.005)
            return
        self.close()
        wrote_nothing = self.position == self._writer_began
        said = f': "{line}"' if (status or wrote_nothing) and (line := self._errors.line()) else ""
        if status:
            cause = _describe_status(status)
            if not (self.position and self._outlives_writer):  # a command that never worked is probably mistyped
                raise Failure(f"The command failed with {cause}{said}. Check that it runs in a terminal.")
            self._outage += not wrote_nothing and time.monotonic() > self._start_s + _RECOVERED_S
            self.tell(Notice.of(NoticeKind.COMMAND_FAILED, cause=f"{cause}{said}"), f"{cause} {self._outage}")
        elif wrote_nothing:
            self.tell(f"The command ended with no data{said}. It must write its samples to standard output.", "no data")
        super()._writer_left()

    def close(self) -> None:
        super().close()  # first, or a program that is blocked in a write might never see the signal
        if (tree := self._tree) is not None:
            self._tree = None
            tree.stop()


def open_source(settings: Settings) -> Command:
    check_header(settings, "A command's output", "none")
    if not (command := settings.source.removeprefix("cmd:").strip()):
        raise BadInput('The source names no command. Give one like "cmd:rtl_sdr -s 2048000 -".')
    return Command(settings, command)
