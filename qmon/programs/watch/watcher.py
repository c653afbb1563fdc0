"""Running a program with the layer in it, and recording what the layer reports."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from qmon.model.crash_log import unexpected
from qmon.model.errors import BadInput, Failure, QmonError
from qmon.model.messages import ExternalTraceInfo, Notice, Report
from qmon.model.program.info import Acquisition, Program
from qmon.model.trace import COMMAND, NEVER, SPAN, join
from qmon.model.units import counted
from qmon.programs.reports import why_no_cycle
from qmon.programs.watch.catalogue import Catalogue
from qmon.programs.watch.channel import CallChannel
from qmon.programs.watch.cupti import notice_of, why_unwatched, with_cuda_layer
from qmon.programs.watch.loaders import loaders_in_use, portable_path, why_nothing_was_seen, with_layer
from qmon.programs.watch.process import Process
from qmon.programs.writer import ProgramWriter
from qmon.storage.recording.writer import RecordingWriter

_POLL_S = 0.05
_MAX_DELAY_NS = 1_000_000_000  # how long later commands wait for an unfinished one before they are recorded
_SILENCE_NS = 10_000_000_000
_STARTING_S = 5.0  # how long a child that outlives the program may take to start using the device
_WINDOWS_ERRORS = 1 << 31  # exit statuses from here on are known in hexadecimal, such as 0xC0000005
_MEMORY = Path("/dev/shm")
_MIN_FREE_BYTES = 128 << 20


def _how_to_start(program: str) -> str:
    first_word, _, arguments = program.partition(" ")
    if Path(program).is_file() and program.endswith(".py") and not shutil.which(program):
        return f"Put its interpreter first, as in `qmon watch -- python {program}`."
    if os.name == "posix" and "/" not in program and shutil.which(f"./{program}"):
        return f"For the one in this folder, write ./{program}."
    if arguments and shutil.which(first_word):
        return "Leave out the quotes around the command."
    return "Check the command after --."


class CannotStart(BadInput):
    """Its exit status is the one that a shell would give."""

    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(f"Cannot run {program}: {error.strerror}. {_how_to_start(program)}")
        self.exit_status = 127 if error.errno == errno.ENOENT else 126


def _running(process_id: int) -> bool:
    try:
        return bool(psutil.Process(process_id).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def _left_running(folder: Path, since_s: float) -> list[int]:
    """The processes that the program left running. Once it has ended, only their environment identifies them."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.create_time() >= since_s and process.environ().get("QMON_WATCH_FOLDER") == str(folder):
                found.append(process.pid)
    return found


def _new_folder() -> Path:
    """A folder for the channels. Its name has this process's id, so that a later qmon can clean up after a kill."""
    has_memory = sys.platform == "linux" and os.access(_MEMORY, os.W_OK)
    has_room = has_memory and shutil.disk_usage(_MEMORY).free > _MIN_FREE_BYTES
    parent = _MEMORY if has_room else Path(tempfile.gettempdir())
    for old in parent.glob("qmon-watch-*-*"):
        if (owner := old.name.split("-")[2]).isdecimal() and not psutil.pid_exists(int(owner)):
            shutil.rmtree(old, ignore_errors=True)
    return portable_path(Path(tempfile.mkdtemp(prefix=f"qmon-watch-{os.getpid()}-", dir=parent)))


def _pinned_bytes_per_s(program: Program) -> float | None:
    """Measures pinned bandwidth if the advice needs it. Call this after the program ends, so as not to disturb it."""
    devices = {queue.device.partition(" #")[0] for queue in program.queues if not queue.is_cpu}
    if len(devices) != 1 or not any(stage.pageable for stage in program.stages):
        return None
    from qmon.engine.probes.pinned import pinned_bytes_per_s

    return pinned_bytes_per_s(devices.pop())


def _ending(status: int) -> str:
    if status >= _WINDOWS_ERRORS:
        return f"the program exited with status 0x{status:08X}"
    if status >= 0:
        return f"the program exited with status {status}"
    return f"the program was ended by signal {-status} ({signal.strsignal(-status)})"


class Watcher:
    """Runs and records another program: call `start`, then `follow`. A later failure in qmon never stops it."""

    def __init__(
        self,
        command: Sequence[str],
        path: Path,
        limit_bytes: int,
        tell: Callable[[str], None],
        acquisition: Acquisition | None = None,
        loader: Path | None = None,
        cycle: str | None = None,
        times_all: bool = False,
    ) -> None:
        if sys.platform == "darwin":
            raise Failure("OpenCL on macOS has no layers, so qmon watch cannot work here. Use qmon.tracer.")
        if (program := shutil.which(command[0])) is None:
            code = errno.EACCES if os.sep in command[0] and Path(command[0]).exists() else errno.ENOENT
            raise CannotStart(command[0], OSError(code, os.strerror(code)))
        self.program: subprocess.Popen[bytes] | None = None
        self.waits_for_children = True  # that use a device, once the program itself has ended
        # Windows would look beside qmon's own python.exe before PATH, and would not find a .bat or .cmd file.
        self._command, self._say = [program, *command[1:]] if sys.platform == "win32" else command, tell
        self._environment = with_cuda_layer(with_layer(dict(os.environ), program, loader))
        if times_all:
            self._environment["QMON_WATCH_TIME_ALL"] = "1"
        self._file = program
        self._cycle = cycle
        name = Path(command[0]).name.encode(errors="replace").decode()
        info = ExternalTraceInfo(name, (), (), None, time.time(), program=Program(acquisition=acquisition, missed=0))
        self._epoch_ns = time.perf_counter_ns()
        self._writer: ProgramWriter | None = ProgramWriter(RecordingWriter(path, limit_bytes), info, True, cycle)
        self._folder = _new_folder()
        self._catalogue = Catalogue()
        self._processes: dict[Path, Process | None] = {}  # None once it has ended
        self._loaders: set[Path] = set()
        self._missed_by_ended = self._untimed = self._probe_ns = 0
        self._wait_until_s: float | None = None
        self._has_explained = False
        self._has_commands = False
        self._notified: set[str] = set()

    @property
    def recorded(self) -> bool:
        """False once the recording has failed."""
        return self._writer is not None

    def start(self, **streams: Any) -> None:
        environment = self._environment | {"QMON_WATCH_FOLDER": str(self._folder)}
        try:
            self.program = subprocess.Popen(self._command, env=environment, close_fds=False, **streams)
        except OSError as error:
            raise CannotStart(self._command[0], error) from None

    def follow(self) -> int:
        """Records until the program has ended, and its children that use a device have too. Returns its exit status."""
        assert self.program
        polled_s = time.monotonic()
        try:
            while self._writer and (self.program.poll() is None or self._has_children(self._writer)):
                time.sleep(max(0.0, polled_s + _POLL_S - time.monotonic()))
                polled_s = time.monotonic()
                self._poll(self._writer)
            if writer := self._writer:
                self._poll(writer, last=True)
                speed = _pinned_bytes_per_s(writer.info.program)
                writer.info = replace(writer.info, program=replace(writer.info.program, pinned_bytes_per_s=speed))
                writer.finish(_ending(self.program.returncode))
        except Exception as error:
            reason = error if isinstance(error, QmonError) else unexpected("qmon watch", error)
            self._say(f"Recording has stopped, but the program is still running. {reason}")
            self.close()
            self._writer = None
        finally:
            self.close()
        return int(self.program.wait())

    def _has_children(self, writer: ProgramWriter) -> bool:
        """Whether to wait for children. A launcher may exit before its child creates a queue, or leave a daemon."""
        if not self.waits_for_children:
            return False
        if any(self._processes.values()):
            self._wait_until_s = None
            return True
        if not (left := _left_running(self._folder, psutil.Process().create_time())):
            return False
        self._wait_until_s = self._wait_until_s or time.monotonic() + _STARTING_S
        if time.monotonic() < self._wait_until_s:
            return True
        self._notify(
            writer,
            f"The program left process {left[0]} running, which has not used a device and is no longer watched. "
            "If that is the one to watch, start it in the foreground.",
        )
        return False

    def close(self) -> None:
        if self._writer:
            self._writer.recording.abandon()
        self._catalogue.sites.close()
        self._processes.clear()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _notify(self, writer: ProgramWriter, text: str) -> None:
        if text not in self._notified:
            self._notified.add(text)
            writer.recording.add_event(Notice(text))
            self._say(text)

    def _poll(self, writer: ProgramWriter, last: bool = False) -> None:
        now_ns = time.perf_counter_ns() - self._epoch_ns
        for path in sorted(set(self._folder.glob("*.calls")) - set(self._processes)):
            with suppress(FileNotFoundError, PermissionError):  # a virus scanner may have it open; retry next time
                if channel := CallChannel.open(path):
                    self._processes[path] = Process(channel, self._catalogue, self._epoch_ns)
                    channel.remove()  # so that its memory is freed even if qmon is killed
        processes = [process for process in self._processes.values() if process]
        ended = [process for process in processes if last or not self._runs(process.id)]
        settled_ns = {process: process.read() for process in processes} | dict.fromkeys(ended, NEVER)
        until_ns = max(min([now_ns, *settled_ns.values()]), now_ns - _MAX_DELAY_NS)
        taken = [process.take(NEVER if process in ended else until_ns) for process in processes]
        rows = Report(
            commands=join([np.empty(0, COMMAND), *(commands for commands, _ in taken)]),
            spans=join([np.empty(0, SPAN), *(spans for _, spans in taken)]),
        )
        dropped = sum(one.channel.counter("dropped") + one.unplaced for one in processes)
        complete = self._missed_by_ended + dropped <= (writer.info.program.missed or 0)
        for process in processes:
            for notice in process.notices(ended=process in ended):
                self._notify(writer, notice)
        for process in ended:
            dropped -= process.channel.counter("dropped") + process.unplaced
            self._retire(process)
        program = replace(writer.info.program, missed=self._missed_by_ended + dropped)
        writer.info = self._catalogue.describe(replace(writer.info, program=program), last)
        for process in processes:
            for gap_ns in process.gaps_ns:
                writer.reports.add_gap(*gap_ns)
        now_ns = max(now_ns, int(rows.spans["end"].max(initial=0)), int(rows.commands["end"].max(initial=0)))
        writer.add(rows, now_ns, NEVER if last else until_ns, complete)
        if not complete:
            self._notify(
                writer, "qmon fell behind the program, and missed some of its calls. The summary says how many."
            )
        cuda_notices = [notice_of(note, self._environment) for note in self._notes("cuda")]
        for notice in filter(None, cuda_notices):
            self._notify(writer, notice)
        if self._processes:
            self._explain_what_is_lacking(writer, last)
        elif not any(cuda_notices):
            self._explain_silence(writer, now_ns, last)

    def _notes(self, suffix: str) -> list[str]:
        """What a layer has left in each process's note."""
        return [path.read_text(errors="replace") for path in self._folder.glob(f"*.{suffix}")]

    def _runs(self, process_id: int) -> bool:
        return self.program.poll() is None if self.program and self.program.pid == process_id else _running(process_id)

    def _retire(self, process: Process) -> None:
        channel = process.channel
        self._missed_by_ended += channel.counter("seen") - channel.received + process.unplaced
        self._untimed += process.untimed
        self._has_commands |= process.has_commands
        self._catalogue.free(process.queues)
        self._processes[channel.path] = None

    def _explain_silence(self, writer: ProgramWriter, now_ns: int, last: bool) -> None:
        assert self.program
        if now_ns >= self._probe_ns:  # reading a process's memory maps slows it, so back off
            self._probe_ns = now_ns + min(now_ns // 2, _SILENCE_NS)
            self._loaders |= loaders_in_use(self.program.pid)
        if last and any(self._folder.glob("*.calls")):
            self._notify(writer, f"Nothing was seen: the layer could not write its file in {self._folder.parent}.")
        elif last or (now_ns > _SILENCE_NS and not self._has_explained):
            self._has_explained = True
            notes = self._notes("note")
            why = why_nothing_was_seen(self._file, self.program.returncode, notes, self._loaders, self._environment)
            if self._notes("cuda") and not notes:
                why = "The program set CUDA up but gave it no work."
            why = f"{why_unwatched(self._environment)} {why}".lstrip()
            if sys.platform != "linux":
                why += " qmon watches CUDA on Linux only."
            self._notify(writer, f"{'Nothing was seen.' if last else 'Nothing has been seen yet.'} {why}")

    def _explain_what_is_lacking(self, writer: ProgramWriter, last: bool) -> None:
        for call in writer.info.program.unseen:
            self._notify(writer, f"The work of {call} is unseen, so the device may be busy where it looks idle.")
        if not last:
            return
        if self._untimed:
            failed = f"{counted(self._untimed, 'command')} failed or got no timestamps from the driver."
            self._notify(writer, f"{failed} Only their calls are shown.")
        elif not self._has_commands:
            api = "CUDA" if self._notes("cuda") else "OpenCL"
            self._notify(writer, f"Nothing was seen: the program used {api}, but none of its commands finished.")
        if self._cycle and (problem := why_no_cycle(self._cycle, writer.info.stages)):
            self._notify(writer, f"{problem} qmon chose the cycle itself.")
