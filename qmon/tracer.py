"""Watch your own pyopencl program in qmon: hand its events to a `Tracer`, and run `qmon open` on the file."""

import atexit
import logging
import os
import sys
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import replace
from operator import index
from pathlib import Path
from threading import Event, Lock, Thread
from time import perf_counter_ns
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import pyopencl as cl

from qmon.model.errors import BadInput, QmonError
from qmon.model.messages import ExternalTraceInfo, Notice, Report
from qmon.model.program.info import Acquisition, Program, QueueTraits
from qmon.model.timing.timestamp_check import Reading, TimestampCheck, check_timestamps
from qmon.model.trace import COMMAND, LOSS, NEVER, NONE, Outcome, Rows, Stage, StageKind, to_rows
from qmon.model.units import counted
from qmon.programs.clock import PassiveClock
from qmon.programs.writer import ProgramWriter
from qmon.storage.recording.writer import RecordingWriter, claim_recording

__all__ = ["Tracer"]

_POLL_S = 0.05
_YIELD_EVENTS = 64  # release the interpreter lock to the program after this many events
_DRAIN_S = 1
_CLOSE_S = 10
_CHECK_TIMEOUT_S = 1  # for each command of the timestamp check
_COARSEST_TIMER_NS = 20_000_000
_MAX_DELAY_NS = 1_000_000_000
_NOTICE_INTERVAL_NS = 10_000_000_000
_MAX_OVERRUNS = 4096  # per poll; further overruns are merged into the last
_MAX_STAGES, _MAX_QUEUES, _MAX_NAME = 1000, 256, 200

_TIMESTAMPS = tuple(getattr(cl.profiling_info, name) for name in ("QUEUED", "SUBMIT", "START", "END"))
_COMMANDS: dict[StageKind, tuple[str, ...]] = {
    "upload": ("WRITE_BUFFER", "WRITE_BUFFER_RECT", "WRITE_IMAGE"),
    "kernel": ("NDRANGE_KERNEL", "TASK", "NATIVE_KERNEL"),
    "download": ("READ_BUFFER", "READ_BUFFER_RECT", "READ_IMAGE"),
}
_KINDS = {getattr(cl.command_type, name): kind for kind, names in _COMMANDS.items() for name in names}
_FULL = "the tracer was full. Raise max_pending."
_NO_TIMESTAMPS = "no timestamps. Create each queue with PROFILING_ENABLE, and leave out user events."
_UNTRUSTED = "the driver's timestamps cannot be trusted."
_FAILED = "the command failed on the device."
_UNUSABLE = "add() needs a pyopencl event, and whole numbers for record, buffer and nbytes."
_TOO_MANY = f"there are more than {_MAX_QUEUES} queues or {_MAX_STAGES} names."

E = TypeVar("E")
_AddedEvent = tuple[Any, Any, Any, Any, Any, int]
_log = logging.getLogger("qmon")


def _acquisition(period_s: float | None, buffers: int | None) -> Acquisition | None:
    if period_s is None and buffers is None:
        return None
    if period_s is None or buffers is None or not (1e-7 <= period_s <= 3600 and 2 <= index(buffers) <= 1 << 20):
        raise BadInput("A deadline needs both period_s, from 1e-7 to 3600, and buffers, from 2 to 2**20.")
    return Acquisition(round(period_s * 1e9), index(buffers))


def _check_timestamps(queue: Any, memory: Any) -> TimestampCheck:
    """Times a few 4-byte fills. Raises TimeoutError if the program's work delays one too long."""
    pattern, resolution_ns = np.zeros(1, np.uint32), min(queue.device.profiling_timer_resolution, _COARSEST_TIMER_NS)

    def read() -> Reading:
        before_ns = perf_counter_ns()
        event = cl.enqueue_fill_buffer(queue, memory, pattern, 0, 4)
        after_ns = perf_counter_ns()
        queue.flush()
        while event.command_execution_status > 0:
            if perf_counter_ns() - after_ns > _CHECK_TIMEOUT_S * 1e9:
                raise TimeoutError
            time.sleep(0.001)
        queued, _, start, end = map(event.get_profiling_info, _TIMESTAMPS)
        return Reading(queued, before_ns - resolution_ns, after_ns, start, end, perf_counter_ns())

    return check_timestamps(read)


class Tracer:
    """Writes a recording of the events passed to `add`. It never raises: errors are logged, and kept in `error`.

    An existing file is replaced only with `force`. At most `max_pending` unfinished events are held. Past `limit_bytes`
    the file keeps its summaries and the detail around overruns, and discards other old detail. With the instrument's
    `period_s` and the ring's `buffers`, the recording has a deadline and headroom.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        force: bool = False,
        max_pending: int = 65_536,
        limit_bytes: int = 4 << 30,
        reports_overruns: bool = False,
        period_s: float | None = None,
        buffers: int | None = None,
    ) -> None:
        self.error: str | None = None
        self.refused = 0  # events that were left out because the tracer was full
        self._added: deque[_AddedEvent] = deque()
        self._pending: list[_AddedEvent] = []
        self._overruns: list[list[int]] = []
        self._room = 0  # for `_added`; the background thread keeps it up to date
        self._lock, self._closing = Lock(), Event()
        self._epoch_ns, self._pid = perf_counter_ns(), os.getpid()
        self._thread: Thread | None = None
        try:
            self._max_pending = max(1, index(max_pending))
            program = Program(acquisition=_acquisition(period_s, buffers))
            writer = RecordingWriter(claim_recording(os.fspath(path), force), max(1 << 20, index(limit_bytes)))
            self._trace = TraceWriter(writer, reports_overruns, program)
            self._thread = Thread(target=self._run, name="qmon tracer", daemon=True)
            self._room = self._max_pending
            self._thread.start()
        except Exception as error:
            self._thread = None
            self._disable(error)
        else:
            atexit.register(self.close)

    def add(
        self, event: E, name: str | None = None, *, record: int = NONE, buffer: int = NONE, nbytes: int = NONE
    ) -> E:
        """Trace a command's event, from any thread. Returns the event. `name` labels its stage."""
        if len(self._added) < self._room:
            self._added.append((event, name, record, buffer, nbytes, perf_counter_ns()))
        else:  # no older event is evicted, since releasing an unfinished event blocks until it completes
            with self._lock:
                self.refused += 1
        return event

    def overrun(self, count: int = 1, *, record: int = NONE, buffer: int = NONE) -> None:
        """Report that the program has just lost this many records, from `record` on."""
        now_ns = perf_counter_ns() - self._epoch_ns
        try:
            row = [*np.array([index(record), index(count)], np.int64).tolist(), int(np.int16(index(buffer)))]
        except (TypeError, OverflowError):
            _log.warning("qmon ignored an overrun: its count, record and buffer must be whole numbers.")
            return
        if count > 0:
            with self._lock:
                if len(self._overruns) < _MAX_OVERRUNS:
                    self._overruns.append([*row, NONE, Outcome.DROPPED, now_ns, now_ns])
                else:
                    self._overruns[-1][1] += row[1]
                    self._overruns[-1][-1] = now_ns

    def close(self) -> None:
        """Finish the file, waiting up to a second for running commands. Also called when the program exits."""
        if self._thread and os.getpid() == self._pid:  # a forked child has no such thread
            self._closing.set()
            self._thread.join(_CLOSE_S)
            # Otherwise the exit hook keeps the unfinished events alive, since releasing them would block.
            if not (self._pending or self._added):
                atexit.unregister(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _disable(self, error: Exception) -> None:
        self._room = 0
        self.error = str(error).replace("--force", "force=True") if isinstance(error, QmonError) else repr(error)
        _log.warning("qmon is not tracing. %s", self.error)

    def _run(self) -> None:
        trace = self._trace
        try:
            while not self._closing.wait(_POLL_S):
                self._poll()
            self._max_pending = self._room = 0
            end_s = time.monotonic() + _DRAIN_S
            self._poll()
            while self._pending and time.monotonic() < end_s:
                time.sleep(_POLL_S / 5)
                self._poll()
            self._poll(last=True)
            trace.finish(len(self._pending))
        except Exception as error:
            self._disable(error)
            trace.writer.recording.abandon()
            while self._collect_finished(lambda _: None) and not self._closing.wait(_POLL_S):
                pass

    def _collect_finished(self, take: Callable[[_AddedEvent], None]) -> bool:
        """Passes the finished events to `take` and releases them. Returns whether any are unfinished."""
        events = self._pending
        self._room = max(0, min(self._room, self._max_pending - len(events) - len(self._added)))
        events += [self._added.popleft() for _ in range(len(self._added))]
        left = []
        for count, added in enumerate(events, 1):
            try:
                status = added[0].get_info(cl.event_info.COMMAND_EXECUTION_STATUS)
            except (AttributeError, TypeError, cl.Error):
                self._trace.left_out[_UNUSABLE] += 1
            else:
                if status > 0:
                    left.append(added)
                elif status < 0:
                    self._trace.left_out[_FAILED] += 1
                else:
                    take(added)
            if not count % _YIELD_EVENTS:
                time.sleep(0)
        self._pending = left
        self._room = 0 if self.error else max(0, self._max_pending - len(left))
        return bool(left)

    def _poll(self, last: bool = False) -> None:
        settled_ns = perf_counter_ns()
        self._collect_finished(self._trace.take)
        with self._lock:
            overruns, self._overruns, refused = self._overruns, [], self.refused
        now_ns = perf_counter_ns()
        if self._pending:  # a command that never finishes must not hold the later ones back
            settled_ns = max(self._pending[0][-1], now_ns - _MAX_DELAY_NS)
        settled_ns = NEVER if last else settled_ns
        self._trace.report(self._epoch_ns, now_ns, settled_ns, to_rows(overruns, LOSS), refused)


class _Device(NamedTuple):
    name: str
    clock: PassiveClock | None  # None if its timestamps cannot be trusted
    rows: list[tuple[int, ...]]  # of commands that are still in the device's time


class TraceWriter:
    """Turns finished events into a recording, on the tracer's own thread."""

    def __init__(self, writer: RecordingWriter, reports_overruns: bool, program: Program) -> None:
        self.left_out: Counter[str] = Counter()
        self._reported: Counter[str] = Counter()
        name = Path(sys.argv[0] if sys.argv else "").name.encode(errors="replace").decode()
        info = ExternalTraceInfo(name or "python", (), (), None, time.time(), reports_overruns, program)
        self.writer = ProgramWriter(writer, info, patient=False)
        self._stages: dict[tuple[str | None, int], int] = {}
        # By address: the queue's number, the queue itself (so that its address is not reused), and its device.
        self._queues: dict[int, tuple[int, Any, int]] = {}
        self._devices: dict[int, _Device] = {}
        # Releasing a queue or a buffer can wait for the device, and would hold the interpreter lock meanwhile.
        self._kept: list[Any] = []
        self._next_notice_ns = 0

    def take(self, added: _AddedEvent) -> None:
        event, name, record, buffer, nbytes, added_ns = added
        try:
            record, buffer, nbytes = index(record), index(buffer), index(nbytes)
            if not (abs(record) < 1 << 63 and abs(nbytes) < 1 << 63 and abs(buffer) < 1 << 15):
                raise TypeError
            queued, submitted, start, end = map(event.get_profiling_info, _TIMESTAMPS)
            if not 0 < start <= end < 1 << 63:
                self.left_out[_NO_TIMESTAMPS] += 1
                return
            queue, _, device = self._queue(event.get_info(cl.event_info.COMMAND_QUEUE))
            stage = self._stage(name, event.get_info(cl.event_info.COMMAND_TYPE))
        except cl.Error:
            self.left_out[_NO_TIMESTAMPS] += 1
        except OverflowError:
            self.left_out[_TOO_MANY] += 1
        except (TypeError, AttributeError):
            self.left_out[_UNUSABLE] += 1
        else:
            if self._devices[device].clock:
                row = (record, buffer, queue, stage, nbytes, added_ns, NONE, queued, submitted, start, end)
                self._devices[device].rows.append(row)
            else:
                self.left_out[_UNTRUSTED] += 1

    def _checked_clock(self, context: Any, device: Any) -> PassiveClock | None:
        driver = f"{device.platform.name.strip()} {device.driver_version.strip()}"
        try:
            queue = cl.CommandQueue(context, device, properties=cl.command_queue_properties.PROFILING_ENABLE)
            memory = cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
            self._kept += queue, memory
            check = _check_timestamps(queue, memory)
        except (TimeoutError, cl.Error):
            self._warn(f"The timestamps of the driver {driver} could not be checked, and are taken as nanoseconds.")
            return PassiveClock()
        if check.fault:
            self._warn(
                f"The timestamps of the driver {driver} cannot be trusted: {check.fault}. Its commands are left out, "
                "and only overruns are recorded. Update the driver or choose another device."
            )
            return None
        if notice := check.notice(driver):
            self._warn(notice)
        return PassiveClock(check.tick_ns)

    def _warn(self, text: str) -> None:
        self.writer.recording.add_event(Notice(text))
        _log.warning("qmon: %s", text)

    def _queue(self, queue: Any) -> tuple[int, Any, int]:
        if (known := self._queues.get(queue.int_ptr)) is None:
            if (number := len(self._queues)) >= _MAX_QUEUES:
                raise OverflowError
            device = queue.device
            if device.int_ptr not in self._devices:
                clock = self._checked_clock(queue.context, device)
                self._devices[device.int_ptr] = _Device(device.name.strip(), clock, [])
            known = self._queues[queue.int_ptr] = number, queue, device.int_ptr
            names = ", ".join(name for name, _, _ in self._devices.values())
            info, is_cpu = self.writer.info, bool(device.type & cl.device_type.CPU)
            # Without the wait lists, nothing tells what an out-of-order queue could have run at once.
            traits = QueueTraits(device.name.strip(), False, device.max_compute_units, is_cpu)
            program = replace(info.program, queues=(*info.program.queues, traits))
            self._describe(queues=(*info.queues, f"Queue {number}"), device=names, program=program)
        return known

    def _stage(self, name: object, command: int) -> int:
        key = None if name is None else str(name)[:_MAX_NAME], command
        if (number := self._stages.get(key)) is None:
            if (number := len(self._stages)) >= _MAX_STAGES:
                raise OverflowError
            self._stages[key], kind = number, _KINDS.get(command, "other")
            usual = cl.command_type.to_string(command, "command %d").lower() if kind == "other" else kind
            stage = Stage((key[0] or usual).encode(errors="replace").decode(), kind)
            self._describe(stages=(*self.writer.info.stages, stage))
        return number

    def _commands(self, epoch_ns: int) -> Rows:
        grids = [np.empty((0, len(COMMAND.names or ())), np.int64)]
        for _, clock, rows in self._devices.values():
            if clock and rows:
                grids.append(grid := np.array(rows, np.int64))
                rows.clear()
                grid[:, -4:] = clock.to_host(grid[:, -4:], grid[:, 5] - epoch_ns)
                grid[:, 5] = NONE  # the time of `add` is not the time of the enqueue call
        return to_rows(np.concatenate(grids), COMMAND)

    def report(self, epoch_ns: int, now_ns: int, settled_ns: int, losses: Rows, refused: int) -> None:
        now_ns, settled_ns = now_ns - epoch_ns, NEVER if settled_ns == NEVER else settled_ns - epoch_ns
        if len(losses):
            self._describe(reports_overruns=True)
        complete = refused <= self.left_out[_FULL]
        self.left_out[_FULL] = refused
        if +self.left_out != self._reported and now_ns >= self._next_notice_ns:
            self._next_notice_ns = now_ns + _NOTICE_INTERVAL_NS
            self._report_left_out()
        self.writer.add(Report(commands=self._commands(epoch_ns), losses=losses), now_ns, settled_ns, complete)

    def _describe(self, **changes: Any) -> None:
        self.writer.info = replace(self.writer.info, **changes)

    def _report_left_out(self) -> None:
        for reason in self.left_out - self._reported:
            text = f"{counted(self.left_out[reason], 'event')} left out so far: {reason}"
            self.writer.recording.add_event(Notice(text))
            if not self._reported[reason]:
                _log.warning("qmon: %s", text)
        self._reported = +self.left_out

    def finish(self, unfinished: int) -> None:
        self.left_out["the command had not finished when the tracer closed."] = unfinished
        self._report_left_out()
        self.writer.finish("tracer closed")
