"""A trace as Chrome trace JSON, for Perfetto. The arguments hold every field, so qmon can open it again."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, BinaryIO

import msgspec

from qmon.model.messages import Report
from qmon.model.text import as_valid
from qmon.model.trace import HOST_LANE, NONE, Activity, Rows
from qmon.storage.traces.exported import MISSING, OUTCOMES, About, span_name

_DEVICE, _HOST, _RING = 1, 2, 3
_PROCESSES = {_DEVICE: "Device", _HOST: "Host", _RING: "Ring"}
_encode = msgspec.json.Encoder().encode

Slice = tuple[int, int, int, str, str, str, dict[str, Any]]  # start, end, process, lane, category, name, arguments


def _microseconds(time_ns: int) -> msgspec.Raw:
    """Written from integers, since a float's rounding can make neighbours overlap."""
    return msgspec.Raw(b"%d.%03d" % divmod(time_ns, 1000))


def _fields(rows: Rows) -> Iterator[tuple[int, int, dict[str, Any]]]:
    names = rows.dtype.names or ()
    for row in rows.tolist():
        known = {name: value for name, value in zip(names, row, strict=True) if value != NONE}
        yield known.pop("start", NONE), known.pop("end", NONE), known


def _slices(report: Report, about: About) -> Iterator[Slice]:
    for start, end, row in _fields(report.commands):
        name = about.stages[row["stage"]].name
        yield start, end, _DEVICE, about.queues[row["queue"]], "qmon.command", name, row
        if "call_start" in row and "call_end" in row:
            record = {"record": row["record"]} if "record" in row else {}
            yield row["call_start"], row["call_end"], _HOST, "Host", "qmon.call", f"enqueue {name}", record
    for start, end, row in _fields(report.spans):
        lane = "Host" if row["activity"] in HOST_LANE else "Waiting"
        if row["activity"] == Activity.HOST_STAGE:
            lane = f"Host stage {row['stage']}, worker {row['queue']}"
        yield start, end, _HOST, lane, "qmon.span", span_name(about, row["activity"], row.get("stage", NONE)), row
    for start, end, row in _fields(report.fills):
        yield start, end, _RING, "Buffers", "qmon.fill", OUTCOMES[row["outcome"]], row
    for start, end, row in _fields(report.losses):
        yield start, end, _RING, "Overruns", "qmon.loss", OUTCOMES[row["outcome"]], row


class _Tracks:
    """Perfetto drops a slice that overlaps another on its track, so a lane has as many tracks as it needs."""

    def __init__(self) -> None:
        self.names: list[tuple[int, str, int]] = []  # process, lane, and the track's number in the lane
        self._free: dict[tuple[int, str], list[tuple[int, int]]] = defaultdict(list)  # heaps of time and track
        self._counts: Counter[tuple[int, str]] = Counter()

    def place(self, process: int, lane: str, start_ns: int, end_ns: int) -> int:
        free = self._free[process, lane]
        if free and free[0][0] <= start_ns:
            track = heapq.heappop(free)[1]
        else:
            self._counts[process, lane] += 1
            self.names.append((process, lane, self._counts[process, lane]))
            track = len(_PROCESSES) + len(self.names)  # Perfetto takes tid == pid for a main thread
        heapq.heappush(free, (max(end_ns, start_ns + 1), track))
        return track

    def labels(self) -> Iterator[dict[str, Any]]:
        for process, name in _PROCESSES.items():
            yield {"ph": "M", "name": "process_name", "pid": process, "tid": process, "args": {"name": name}}
        for track, (process, lane, number) in enumerate(self.names, len(_PROCESSES) + 1):
            name = lane if number == 1 else f"{lane} ({number})"
            yield {"ph": "M", "name": "thread_name", "pid": process, "tid": track, "args": {"name": name}}


def _events(reports: Iterable[Report], about: About) -> Iterator[dict[str, Any]]:
    tracks = _Tracks()

    def placed(slices: Iterable[Slice]) -> Iterator[dict[str, Any]]:
        for start, end, process, lane, category, name, arguments in sorted(slices, key=lambda one: one[0]):
            start = max(0, start)  # Perfetto drops negative times, and a device timestamp can be just before 0
            yield {
                "ph": "X",
                "cat": category,
                "name": name,
                "pid": process,
                "tid": tracks.place(process, lane, start, end),
                "ts": _microseconds(start),
                "dur": _microseconds(max(0, end - start)),
                "args": arguments,
            }

    yield from placed((start, end, _DEVICE, "No detail", "qmon.missing", MISSING, {}) for start, end in about.missing)
    for time_ns, kind, text in about.log:
        yield {"ph": "i", "s": "p", "cat": f"qmon.{kind}", "name": text, "pid": _RING, "ts": _microseconds(time_ns)}
    for report in reports:
        yield from placed(_slices(report, about))
    yield from tracks.labels()


def write_chrome(file: BinaryIO, reports: Iterable[Report], about: About) -> None:
    log = tuple((time_ns, kind, as_valid(text)) for time_ns, kind, text in about.log)
    about = replace(about, title=as_valid(about.title), log=log)
    file.write(b'{"traceEvents":[')
    for count, event in enumerate(_events(reports, about)):
        file.write((b",\n" if count else b"\n") + _encode(event))
    file.write(b'\n],"displayTimeUnit":"ns","otherData":{"qmon":%s}}\n' % _encode(about))
