"""Chrome traces from cliloader, the PyTorch profiler and qmon itself, as rows. What a trace lacks stays NONE."""

import re
from array import array
from collections.abc import Hashable, Iterable
from dataclasses import astuple, dataclass
from decimal import Decimal
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from qmon.model.errors import BadInput
from qmon.model.messages import ExternalTraceInfo, Report
from qmon.model.program.calls import activity_of, kind_of
from qmon.model.program.info import MAX_THREADS, Program, QueueTraits, StageTraits
from qmon.model.trace import COMMAND, FILL, LOSS, NONE, SPAN, Rows, Stage, StageKind, Times, to_rows
from qmon.model.units import counted
from qmon.programs.traces.chrome_file import TraceFile
from qmon.storage.traces.exported import ACTIVITIES, OUTCOMES, VERSION, About

MAX_STAGES = 4000
MAX_QUEUES = 1000
_MAX_NAME = 300
_LATEST_NS = 1 << 61
_LAST_DATE_S = 1e10
_REMEMBERED_CALLS = 100_000
_STEPS = {" (Queued)": 0, " (Submitted)": 1, " (Execution)": 2}
_BYTES = re.compile(r"\( (\d{1,18}) bytes \)|;? (\d{1,18}) bytes(?= \))")
_QUEUE_LABEL = re.compile(r"(IOQ|OOQ) \S+ (.+?)(?: \(CL_DEVICE_TYPE\w*\))?")
_TORCH_COMMANDS = {"kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset"}
_TORCH_CALLS = ("runtime", "_driver")  # as in cuda_runtime, xpu_driver and privateuse1_runtime
_OWN = {"qmon.command": COMMAND, "qmon.fill": FILL, "qmon.span": SPAN, "qmon.loss": LOSS}

_Count = Annotated[int, msgspec.Meta(ge=NONE, le=_LATEST_NS)]
_Number = Annotated[int, msgspec.Meta(ge=NONE, le=(1 << 63) - 1)]


class _Event(msgspec.Struct, gc=False):
    """Times are Decimal, as a float would lose a date's nanoseconds. `tid` is raw, to keep 3.10 apart from 3.1."""

    ph: str = ""
    name: str = ""
    cat: str = ""
    tid: msgspec.Raw = msgspec.Raw(b"0")
    ts: Decimal | None = None
    dur: Decimal | None = None
    args: msgspec.Raw = msgspec.Raw(b"{}")


class _Arguments(msgspec.Struct, gc=False):
    name: str = ""
    id: _Number = NONE
    correlation: _Number = NONE
    bytes: _Count = NONE
    device: int | str = 0
    stream: int | str | None = None  # ROCm gives a host call its stream's address
    sycl_queue: int | str | None = msgspec.field(default=None, name="sycl queue")


_event, _arguments = msgspec.json.Decoder(_Event).decode, msgspec.json.Decoder(_Arguments, strict=False).decode
_own_fields = msgspec.json.Decoder(dict[str, Annotated[int, msgspec.Meta(ge=-_LATEST_NS, le=_LATEST_NS)]]).decode


@dataclass(frozen=True, slots=True)
class Piece:
    """Only the report's rows are filled in."""

    observed: ExternalTraceInfo
    rows: Report
    notices: tuple[str, ...]


@lru_cache(256)
def _is_gpu_category(category: str) -> bool:
    return category.lower() in _TORCH_COMMANDS or category.lower().endswith(_TORCH_CALLS)


@lru_cache(256)
def _thread(tid: bytes) -> str:
    """Normalises a `tid` that another tool may have re-saved. Only a kernel's name keeps its quotes."""
    if re.fullmatch(rb'"?-?\d{1,20}(\.\d{1,20})?([eE][-+]?\d\d?)?"?', tid):
        return re.sub(r"\.0+$", "", format(Decimal(tid.strip(b'"').decode()), "f"))
    return tid.decode()


def _check_program(program: Program) -> None:
    counts = [*astuple(program.pace), program.missed or 0, program.pinned_bytes_per_s or 0]
    for loop in program.loops:
        counts += loop.records, loop.device_ns, loop.start_ns, *astuple(loop.pace)
    if not all(0 <= count <= _LATEST_NS for count in counts):
        raise ValueError("a count is out of range")
    if not all(0 <= stage.thread <= MAX_THREADS for stage in program.stages):
        raise ValueError("a thread is out of range")
    if (stated := program.acquisition) and not (stated.period_ns > 0 and 0 < stated.deadline_ns <= _LATEST_NS):
        raise ValueError("the deadline is out of range")


class ChromeTrace:
    """Converts a trace file's events into rows, piece by piece, for `ForeignTrace`."""

    def __init__(self, path: Path) -> None:
        self._file, self._name = TraceFile(path), path.name
        self.about: About | None = None  # of qmon's own export
        self._stages: dict[tuple[str, StageKind, int], int] = {}  # by name, kind and thread
        self._threads: dict[str, int] = {}
        self._known_names: dict[str, tuple[int, int]] = {}  # cliloader's, with stage and bytes
        self._queues: dict[Hashable, int] = {}
        self._queue_names: list[str] = []
        self._queue_traits: list[QueueTraits] = []
        self._call_names: dict[tuple[str, int], int] = {}  # by function and thread
        self._functions: dict[int, str] = {}  # by stage, the call that enqueued it
        self._devices: dict[str, None] = {}
        self._values = {dtype: array("q") for dtype in _OWN.values()}
        self._command_ids, self._span_ids = array("q"), array("q")
        self._calls = np.empty((0, 4), np.int64)  # number, start, end and name of those whose command may yet come
        self._steps: dict[str, list[int]] = {}  # when a command that has yet to run was queued and submitted
        self._origin_ns: int | None = None
        self._cliloader = self._torch = False
        self.names_queues = True
        self._notices: dict[str, bool] = {}  # and whether each has been reported
        self._unreadable = 0

    @property
    def ended(self) -> bool:
        return self._file.ended

    def present(self) -> Piece:
        """All that is in the file now."""
        events = self._file.present()
        first = next(events, None)  # this also parses the document around the events
        if own := self._file.document.other_data.get("qmon"):
            self._read_about(own)
        piece = self._piece(chain([] if first is None else [first], events))
        if not self.about and not len(piece.rows.commands):
            if self._unreadable and self.ended and (self._cliloader or self._torch):
                raise BadInput(f"No device command in {self._name} could be read. Trace the program again.")
            if self._cliloader and self.ended:
                raise BadInput(f"{self._name} has no device commands. Give cliloader --chrome-device-timeline.")
            if not self._cliloader and (first is not None or self.ended):
                raise BadInput(
                    f"{self._name} has no device commands from cliloader or the PyTorch profiler. "
                    "Check that it is the right file, and that the profiler's activities include the GPU."
                )
        return piece

    def more(self) -> Piece | None:
        """Some of what has been appended since, or None if the file has not grown."""
        return None if (events := self._file.more()) is None else self._piece(events)

    def _read_about(self, raw: msgspec.Raw) -> None:
        try:
            if (version := msgspec.json.decode(raw, type=dict[str, object]).get("version")) != VERSION:
                raise BadInput(f"{self._name} has format version {version}; this qmon reads {VERSION}. Upgrade qmon.")
            about = msgspec.json.decode(raw, type=About)
            times_ns = [about.start_ns, about.end_ns, *chain(*about.missing), *(entry[0] for entry in about.log)]
            if not all(0 <= one <= _LATEST_NS for one in times_ns) or not 0 <= (about.wall_time_s or 0) < _LAST_DATE_S:
                raise ValueError("a time is out of range")
            if any(not 0 <= at < len(about.stages) for stage in about.stages for at in stage.after):
                raise ValueError("a stage follows one that does not exist")
            if about.program:
                _check_program(about.program)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{self._name} is damaged ({error}). Export it again.") from None
        self.about, self._origin_ns = about, 0

    def _piece(self, events: Iterable[bytes | msgspec.Raw]) -> Piece:
        unreadable = self._unreadable
        for raw in events:
            try:
                self._add(_event(str(raw, errors="replace")))
            except (ValueError, ArithmeticError, RecursionError):
                self._unreadable += 1
        if self._unreadable > unreadable:
            self._notices[f"Left out of {self._name} as unreadable: {counted(self._unreadable, 'event')}."] = False
        rows = self._rows()
        notices = tuple(text for text, told in self._notices.items() if not told)
        self._notices = dict.fromkeys(self._notices, True)
        return Piece(self._observed(), rows, notices)

    def _observed(self) -> ExternalTraceInfo:
        if about := self.about:
            return ExternalTraceInfo(
                self._name,
                about.stages,
                about.queues,
                about.device,
                about.wall_time_s,
                about.reports_overruns,
                about.program or Program(),
            )
        # Only PyTorch's timestamps are dates, and not all its versions state their base time.
        date_s = (min(_LATEST_NS, max(0, self._file.document.base_time_nanoseconds)) + (self._origin_ns or 0)) / 1e9
        traits = (
            StageTraits(
                self._functions.get(number, ""),
                thread,
                pageable="Pageable" in name or (False if "Pinned" in name else None),
            )
            for (name, _, thread), number in self._stages.items()
        )
        return ExternalTraceInfo(
            self._name,
            tuple(Stage(name[:_MAX_NAME], kind) for name, kind, _ in self._stages),
            tuple(self._queue_names),
            ", ".join(self._devices) or None,
            date_s if self._torch and date_s > 1e9 else None,
            program=Program(tuple(traits), tuple(self._queue_traits)),
        )

    def _add(self, event: _Event) -> None:
        if event.ph == "M":
            self._add_label(event)
        elif event.ph == "X" and (self.about or not event.cat or _is_gpu_category(event.cat)):
            if event.ts is None or event.dur is None or max(event.ts.adjusted(), event.dur.adjusted()) > 18:
                raise ValueError
            start_ns = round(event.ts * 1000)
            if not 0 <= start_ns <= (end_ns := start_ns + round(event.dur * 1000)) <= _LATEST_NS:
                raise ValueError
            if self.about:
                self._add_own(event, self.about, start_ns, end_ns)
            elif event.cat:
                self._add_torch(event, start_ns, end_ns)
            elif self._cliloader:
                self._add_cliloader(event, start_ns, end_ns)

    def _add_label(self, event: _Event) -> None:
        if event.name == "clintercept_start_time":
            self._cliloader = True
        elif event.name == "thread_name" and (label := _QUEUE_LABEL.fullmatch(_arguments(event.args).name[:_MAX_NAME])):
            number = _thread(bytes(event.tid)).removeprefix("-").partition(".")[0]
            self._queue(f"Queue {number}", label[2], label[1] == "OOQ")
            self._devices[label[2]] = None

    def _queue(self, name: str, device: str = "", out_of_order: bool = False) -> int:
        if name not in self._queues:
            if len(self._queues) == MAX_QUEUES:
                raise BadInput(f"{self._name} has more than the limit of {MAX_QUEUES:,} queues. Trace a shorter time.")
            self._queues[name] = len(self._queues)
            self._queue_names.append(name[:_MAX_NAME] + " (out of order)" * out_of_order)
            self._queue_traits.append(QueueTraits(device))  # treated as in-order, since the trace has no wait lists
        return self._queues[name]

    def _stage(self, name: str, kind: StageKind, thread: int = 0) -> int:
        if (name, kind, thread) not in self._stages and len(self._stages) >= MAX_STAGES:
            self._notices.setdefault(f"Commands past the first {MAX_STAGES:,} different names share a name.", False)
            name = f"another {kind} command"
            thread = 0
        return self._stages.setdefault((name, kind, thread), len(self._stages))

    def _add_command(self, number: int, queue: int, stage: int, nbytes: int, *times_ns: int) -> None:
        self._values[COMMAND].extend((NONE, NONE, queue, stage, nbytes, NONE, NONE, *times_ns))
        self._command_ids.append(number)

    def _add_call(self, number: int, event: _Event, start_ns: int, end_ns: int) -> None:
        """Until `_match` runs, the span's stage is an index into `_call_names`."""
        function = (
            re.split(r"[ (]", event.name, maxsplit=1)[0] if len(self._call_names) < MAX_STAGES else "another call"
        )
        tid = _thread(bytes(event.tid))
        if len(self._threads) < MAX_THREADS:
            self._threads.setdefault(tid, len(self._threads))
        thread = self._threads.get(tid, MAX_THREADS)
        place = self._call_names.setdefault((function, thread), len(self._call_names))
        self._values[SPAN].extend((NONE, NONE, NONE, place, activity_of(function), start_ns, end_ns))
        self._span_ids.append(number)

    def _add_cliloader(self, event: _Event, start_ns: int, end_ns: int) -> None:
        """A host thread is a whole number, a queue is N.1 or -N, and a command in stages is COUNT.N."""
        thread, name, number = _thread(bytes(event.tid)), event.name, _arguments(event.args).id
        if thread.isdigit():
            if not name.startswith("("):  # cliloader's own overhead
                self._add_call(number, event, start_ns, end_ns)
            return
        earlier_ns = [NONE, NONE]
        if (step := _STEPS.get(suffix := name[name.rfind(" (") :])) is not None:
            name, queue = name.removesuffix(suffix), thread.partition(".")[2]
            if step < 2:
                self._steps.setdefault(f"{thread} {number}", earlier_ns)[step] = start_ns
                return
            earlier_ns = self._steps.pop(f"{thread} {number}", earlier_ns)
        else:
            queue = thread.removeprefix("-").partition(".")[0]
        if name not in self._known_names:
            if len(self._known_names) > _REMEMBERED_CALLS:
                self._known_names.clear()
            plain, size = _BYTES.sub("", name), _BYTES.search(name)
            stage = self._stage(plain, kind_of(plain, not plain.startswith("clEnqueue")))
            self._known_names[name] = stage, int(size[1] or size[2]) if size else NONE
        if thread.startswith('"'):
            self.names_queues = False
            text = f"{self._name} does not say which queue ran a command. Give cliloader --chrome-device-timeline."
            self._notices.setdefault(text, False)
        lane = self._queue("Unknown queue" if thread.startswith('"') else f"Queue {int(queue)}")
        self._add_command(number, lane, *self._known_names[name], *earlier_ns, start_ns, end_ns)

    def _add_torch(self, event: _Event, start_ns: int, end_ns: int) -> None:
        if not end_ns:  # how the profiler writes a command whose timestamps it did not get
            raise ValueError
        arguments, self._torch = _arguments(event.args), True
        if (category := event.cat.lower()) not in _TORCH_COMMANDS:
            self._add_call(arguments.correlation, event, start_ns, end_ns)
            return
        stream = arguments.sycl_queue if arguments.stream is None else arguments.stream
        if stream is None:  # the profiler draws each stream as a thread
            stream = _thread(bytes(event.tid)).strip('"').removeprefix("stream ")
        if (name := f"GPU {arguments.device} stream {stream}") not in self._queues:
            for device in self._file.document.device_properties:
                if device.get("id") == arguments.device and "name" in device:
                    self._devices[str(device["name"])[:_MAX_NAME]] = None
        stage = self._stage(event.name, kind_of(event.name, category == "kernel"))
        queue = self._queue(name, f"GPU {arguments.device}")
        self._add_command(arguments.correlation, queue, stage, arguments.bytes, NONE, NONE, start_ns, end_ns)

    def _add_own(self, event: _Event, about: About, start_ns: int, end_ns: int) -> None:
        if (dtype := _OWN.get(event.cat)) is None:
            return
        names = dtype.names or ()
        row = dict.fromkeys(names, NONE) | _own_fields(event.args) | {"start": start_ns, "end": end_ns}
        if dtype is COMMAND:
            valid = 0 <= row["queue"] < min(len(about.queues), 1 << 15) and 0 <= row["stage"] < len(about.stages)
        elif dtype is SPAN:
            valid = row["activity"] in ACTIVITIES and NONE <= row["stage"] < len(about.stages)
        else:
            valid = row["outcome"] in OUTCOMES and row["count"] >= 0
        if not valid:
            raise ValueError
        self._values[dtype].extend([row[name] for name in names])

    def _rows(self) -> Report:
        commands, fills, spans, losses = (to_rows(values, dtype) for dtype, values in self._values.items())
        self._values = {dtype: array("q") for dtype in self._values}
        if not self.about:
            spans = self._match(commands, spans)
            stamps = [commands[name] for name in ("call_start", "call_end", "queued", "submitted", "start", "end")]
            stamps += spans["start"], spans["end"]
            earliest_ns = min(int(times.min(initial=_LATEST_NS, where=times != NONE)) for times in stamps)
            if self._origin_ns is None and (len(commands) or len(spans)):
                self._origin_ns = earliest_ns
            if earliest_ns < (origin_ns := self._origin_ns or 0):
                text = "Some events began before the first that was read, and are cut off at 0. Open the file again."
                self._notices.setdefault(text, False)
            for times in stamps:
                times[:] = np.where(times == NONE, NONE, np.maximum(0, times - origin_ns))
        return Report(commands=commands, fills=fills, spans=spans, losses=losses)

    def _called_stages(self, stages: Times, calls: Times) -> Times:
        """The stages of these commands, now that the function and the thread that enqueued each are known."""
        pairs, alike = np.unique(stages.astype(np.int64) << 32 | calls, return_inverse=True)
        keys, names = list(self._stages), list(self._call_names)
        called = []
        for pair in pairs.tolist():
            name, kind, _ = keys[pair >> 32]
            function, thread = names[pair & 0xFFFFFFFF]
            called.append(self._stage(name, kind, thread))
            self._functions[called[-1]] = function
        return np.array(called, np.int64)[alike]

    def _match(self, commands: Rows, spans: Rows) -> Rows:
        """Matches each command to the call with the same id. Returns the calls that enqueued none of these commands."""
        wanted, offered = np.array(self._command_ids, np.int64), np.array(self._span_ids, np.int64)
        self._command_ids, self._span_ids = array("q"), array("q")
        calls, names = np.column_stack([offered, spans["start"], spans["end"], spans["stage"]]), list(self._call_names)
        calls = np.vstack([self._calls, calls[offered != NONE]])
        if len(calls):
            # Where calls share a number, the last one counts.
            ordered = calls[np.argsort(calls[:, 0], kind="stable")]
            found = ordered[np.searchsorted(ordered[:, 0], wanted, "right") - 1]
            matched = found[:, 0] == wanted
            commands["call_start"][matched], commands["call_end"][matched] = found[matched, 1], found[matched, 2]
            commands["stage"][matched] = self._called_stages(commands["stage"][matched], found[matched, 3])
            spans = spans[~(np.isin(offered, wanted[matched]) & np.isin(spans["start"], found[matched, 1]))]
        self._calls = calls[~np.isin(calls[:, 0], wanted)][-_REMEMBERED_CALLS:]
        places, alike = np.unique(spans["stage"], return_inverse=True)
        spans["stage"] = np.array([self._stage(names[at][0], "other", names[at][1]) for at in places], np.int64)[alike]
        return spans
